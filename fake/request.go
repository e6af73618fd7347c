package fake

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// keptRequests bounds the record of requests.
const keptRequests = 50_000

// Request is the record of a request that reached the fake, whatever the response was. It has no headers, and so no
// credentials.
type Request struct {
	// Time is when it arrived.
	Time time.Time
	// Shard is the name of the shard that got it, or empty if the front-proxy
	// could not pass it on.
	Shard string
	// Export is the name of the export whose virtual workspace it was for, if any.
	Export string
	// Cluster is what followed /clusters/: a name, a path or "*".
	Cluster string
	// Verb is get, list, watch, create, update, patch, delete or deletecollection.
	// Discovery is a get with no Resource.
	Verb string
	// Resource is the resource, without the identity hash.
	Resource schema.GroupVersionResource
	// Identity is the identity hash: what followed the colon in the resource's path segment, if anything.
	Identity string
	// Namespace is the namespace in the path, if any.
	Namespace string
	// Name is the object's name in the path, if any.
	Name string
	// Subresource is what followed the name, if anything.
	Subresource string
	// Path is the URL's whole path, unescaped.
	Path string
	// Query is the URL's query.
	Query url.Values
}

// Requests returns the requests since the start or [KCP.ForgetRequests], oldest
// first. Only the last 50,000 are kept.
func (k *KCP) Requests() []Request {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Clone(k.requests)
}

// ForgetRequests empties the record of requests.
func (k *KCP) ForgetRequests() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.requests = nil
}

func (k *KCP) record(req Request) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.read.Insert(req.Resource.GroupResource())
	k.requests = append(k.requests, req)
	if len(k.requests) > keptRequests {
		k.requests = k.requests[1:]
	}
}

// request is a Request with the parts of the path that only routing needs.
type request struct {
	Request
	// provider is the cluster of the export, on a virtual workspace.
	provider string
	// rest is the path after the cluster.
	rest   []string
	waiter waiter
	// user is set once it is authenticated.
	user *user
}

var allVerbs = []string{"create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"}

func (r *request) isWatchList() bool {
	return r.Verb == "watch" && isTrue(r.Query.Get("sendInitialEvents"))
}

func isTrue(flag string) bool { return flag == "1" || strings.EqualFold(flag, "true") }

// parseRequest reads
//
//	[/services/apiexport/CLUSTER/EXPORT]/clusters/CLUSTER/{api|apis/GROUP}/VERSION
//	[/namespaces/NAMESPACE]/RESOURCE[:IDENTITY][/NAME[/SUBRESOURCE]]
//
// as far as the path goes. It can also begin with /services/STAGE/INITIALIZER.
func parseRequest(r *http.Request) *request {
	req := &request{Request: Request{Time: time.Now(), Path: r.URL.Path, Query: r.URL.Query()}}
	path := strings.Split(strings.Trim(r.URL.Path, "/"), "/")
	if len(path) >= 4 && path[0] == "services" && path[1] == "apiexport" {
		req.provider, req.Export, path = path[2], path[3], path[4:]
	}
	for _, stage := range stages {
		if len(path) >= 3 && path[0] == "services" && path[1] == stage.service {
			req.waiter, path = waiter{stage, path[2]}, path[3:]
		}
	}
	if len(path) >= 2 && path[0] == "clusters" {
		req.Cluster, path = path[1], path[2:]
	}
	req.rest = path
	switch {
	case len(path) > 2 && path[0] == "api":
		req.Resource.Version = path[1]
		req.parseResource(path[2:])
	case len(path) > 3 && path[0] == "apis":
		req.Resource.Group, req.Resource.Version = path[1], path[2]
		req.parseResource(path[3:])
	}
	req.Verb = req.verb(r.Method)
	return req
}

func (r *request) parseResource(path []string) {
	ofNamespace := r.Resource.Group == "" && len(path) == 3 && (path[2] == "status" || path[2] == "finalize")
	if len(path) > 2 && path[0] == "namespaces" && !ofNamespace {
		r.Namespace, path = path[1], path[2:]
	}
	r.Resource.Resource, r.Identity, _ = strings.Cut(path[0], ":")
	if len(path) > 1 {
		r.Name, r.Subresource = path[1], strings.Join(path[2:], "/")
	}
}

func (r *request) verb(method string) string {
	collection := r.Resource.Resource != "" && r.Name == ""
	switch {
	case method == http.MethodGet && collection && isTrue(r.Query.Get("watch")):
		return "watch"
	case method == http.MethodGet && collection:
		return "list"
	case method == http.MethodPost:
		return "create"
	case method == http.MethodPut:
		return "update"
	case method == http.MethodDelete && collection:
		return "deletecollection"
	}
	return strings.ToLower(method)
}
