// Package keys takes kcp's keys, cluster|namespace/name, apart without
// allocating. Unlike kcp's own function it accepts names that contain a bar,
// as those of RBAC objects may.
package keys

import (
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Of returns an object's key.
func Of(obj metav1.Object) string {
	return Join(logicalcluster.From(obj).String(), obj.GetNamespace(), obj.GetName())
}

// Cluster returns the cluster of a key, or "" if it has none.
func Cluster(key string) string {
	cluster, _ := cutCluster(key)
	return cluster
}

// Split returns the parts of a key. Those it lacks are empty.
func Split(key string) (cluster, namespace, name string) {
	cluster, rest := cutCluster(key)
	namespace, name = SplitLocal(rest)
	return cluster, namespace, name
}

// Local returns a key without its cluster.
func Local(key string) string {
	_, namespace, name := Split(key)
	return Join("", namespace, name)
}

// SplitLocal returns the parts of one of client-go's keys, which have no cluster.
func SplitLocal(key string) (namespace, name string) {
	if i := strings.IndexByte(key, '/'); i > 0 {
		return key[:i], key[i+1:]
	}
	return "", key
}

// Join is the reverse of Split, in one allocation. A name that has a bar, with no
// cluster and no namespace, gets one more in front to show where it begins.
func Join(cluster, namespace, name string) string {
	var bar, slash string
	if cluster != "" || namespace == "" && strings.Contains(name, "|") {
		bar = "|"
	}
	if namespace != "" {
		slash = "/"
	}
	return cluster + bar + namespace + slash + name
}

func cutCluster(key string) (cluster, rest string) {
	if i := strings.IndexByte(key, '|'); i >= 0 && strings.IndexByte(key[:i], '/') < 0 {
		return key[:i], key[i+1:]
	}
	return "", key
}
