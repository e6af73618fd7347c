// Package keys takes kcp's keys, cluster|namespace/name, apart without
// allocating. Unlike kcp's own function it accepts names that contain a bar,
// as those of RBAC objects may.
package keys

import "strings"

// Cluster returns the cluster of a key, or "" if it has none.
func Cluster(key string) string {
	cluster, _ := cut(key, '|')
	return cluster
}

// Split returns the parts of a key. Those it lacks are empty.
func Split(key string) (cluster, namespace, name string) {
	cluster, rest := cut(key, '|')
	namespace, name = cut(rest, '/')
	return cluster, namespace, name
}

// Join is the reverse of Split, in one allocation.
func Join(cluster, namespace, name string) string {
	var bar, slash string
	if cluster != "" {
		bar = "|"
	}
	if namespace != "" {
		slash = "/"
	}
	return cluster + bar + namespace + slash + name
}

func cut(s string, separator byte) (before, after string) {
	if i := strings.IndexByte(s, separator); i > 0 {
		return s[:i], s[i+1:]
	}
	return "", s
}
