package kcpurl

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Request is the decoded path of a request for a resource:
//
//	{prefix}/clusters/{cluster}/apis/{group}/{version}/namespaces/{ns}/{resource}:{identity}/{name}
type Request struct {
	// Resource has an empty group under /api.
	Resource schema.GroupVersionResource
	// Identity is empty if the resource has no suffix.
	Identity string

	prefix  []string // starts with the "" before the first slash
	cluster string
	scope   []string // "watch" and "namespaces/{ns}", if there
	rest    []string
}

// ParseRequest reports false for a path that names no resource, such as
// discovery's. A path with no cluster is understood only if it has no prefix.
func ParseRequest(path string) (Request, bool) {
	segments := strings.Split(path, "/")
	if segments[0] != "" {
		return Request{}, false
	}
	r := Request{prefix: segments[:1]}
	s := segments[1:]
	// "clusters" may also be part of the prefix, a resource or a name. The one
	// we want is the first with an API root two segments on.
	for i := 1; i+2 < len(segments); i++ {
		if segments[i] == "clusters" && segments[i+1] != "" && (segments[i+2] == "api" || segments[i+2] == "apis") {
			r.prefix, r.cluster, s = segments[:i], segments[i+1], segments[i+2:]
			break
		}
	}

	switch {
	case len(s) > 2 && s[0] == "api":
		r.Resource.Version, s = s[1], s[2:]
	case len(s) > 3 && s[0] == "apis" && s[1] != "":
		r.Resource.Group, r.Resource.Version, s = s[1], s[2], s[3:]
	default:
		return Request{}, false
	}

	n := 0
	if len(s) > 1 && s[0] == "watch" {
		n++
	}
	// status and finalize are subresources of the namespace itself.
	if len(s) > n+2 && s[n] == "namespaces" && !slices.Contains([]string{"", "status", "finalize"}, s[n+2]) {
		n += 2
	}
	var suffixed bool
	r.scope, r.rest = s[:n], s[n+1:]
	r.Resource.Resource, r.Identity, suffixed = strings.Cut(s[n], ":")
	if r.Resource.Version == "" || r.Resource.Resource == "" || suffixed && r.Identity == "" {
		return Request{}, false
	}
	return r, true
}

// String returns the path, not escaped.
func (r Request) String() string {
	s := slices.Clone(r.prefix)
	if r.cluster != "" {
		s = append(s, "clusters", r.cluster)
	}
	if r.Resource.Group == "" {
		s = append(s, "api", r.Resource.Version)
	} else {
		s = append(s, "apis", r.Resource.Group, r.Resource.Version)
	}
	resource := r.Resource.Resource
	if r.Identity != "" {
		resource += ":" + r.Identity
	}
	return strings.Join(slices.Concat(s, r.scope, []string{resource}, r.rest), "/")
}

// Object returns the parts that the path has. A request for a collection has no name.
func (r Request) Object() (namespace, name, subresource string) {
	if n := len(r.scope); n >= 2 {
		namespace = r.scope[n-1]
	}
	rest := append(slices.Clone(r.rest), "", "")
	return namespace, rest[0], rest[1]
}

// TakesIdentity reports whether r is a wildcard request to a shard or to the
// cache server. All else under /services/ is a virtual workspace, which
// answers 404 to an identity.
func (r Request) TakesIdentity() bool {
	if r.cluster != "*" {
		return false
	}
	prefix := r.prefix
	if n := len(prefix); n > 2 && prefix[n-2] == "shards" && prefix[n-3] == "cache" {
		prefix = prefix[:n-2]
	}
	n := len(prefix)
	if n > 2 && prefix[n-2] == "services" && prefix[n-1] == "cache" {
		return true
	}
	return !slices.Contains(prefix[:n-1], "services")
}

// CutCluster splits a path that starts with /clusters/{cluster}. The rest is
// empty or starts with a slash.
func CutCluster(path string) (cluster, rest string, found bool) {
	after, found := strings.CutPrefix(path, "/clusters/")
	cluster, _, _ = strings.Cut(after, "/")
	if !found || cluster == "" {
		return "", path, false
	}
	return cluster, after[len(cluster):], true
}
