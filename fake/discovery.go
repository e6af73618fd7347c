package fake

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
)

var serverVersion = version.Info{Major: "1", Minor: "36", GitVersion: "v1.36.0+kcp-fake"}

// serveUnscoped answers the few paths that belong to no workspace.
func serveUnscoped(w http.ResponseWriter, req *request) {
	switch req.Path {
	case "/version":
		writeJSON(w, http.StatusOK, serverVersion)
	case "/healthz", "/livez", "/readyz":
		_, _ = w.Write([]byte("ok"))
	default:
		writeError(w, failure(http.StatusNotFound,
			"the fake does not serve %q: paths start with /clusters/NAME, or on a shard with /services/apiexport/CLUSTER/EXPORT/clusters/NAME", req.Path))
	}
}

// serveDiscovery answers in the unaggregated form, which every client falls back to.
func (s *Shard) serveDiscovery(w http.ResponseWriter, r *http.Request, req *request) error {
	var apis []*api
	err := s.k.locked(func() error {
		v, scoped, err := s.scope(req)
		apis = slices.Clone(scoped)
		if err == nil && v.workspace == nil && v.virtual == nil && v.waiter.stage == nil {
			for _, e := range s.k.exports {
				for _, a := range servedVersions(e.apis) {
					if s.binds(e) && findAPI(apis, a.GVR) == nil {
						apis = append(apis, a)
					}
				}
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	if req.Verb != "get" {
		return failure(http.StatusMethodNotAllowed, "%q can only be read", req.Path)
	}
	groups := groupsOf(apis)
	switch path := strings.Join(req.rest, "/"); {
	case path == "version":
		writeJSON(w, http.StatusOK, serverVersion)
	case len(req.rest) > 0 && req.rest[0] == "openapi":
		return serveOpenAPI(w, r, apis, req.rest[1:])
	case path == "api":
		writeJSON(w, http.StatusOK, metav1.APIVersions{TypeMeta: metav1.TypeMeta{Kind: "APIVersions"}, Versions: []string{"v1"}})
	case path == "apis":
		writeJSON(w, http.StatusOK, metav1.APIGroupList{TypeMeta: discoveryType("APIGroupList"), Groups: groups})
	case path == "api/v1":
		writeJSON(w, http.StatusOK, resourcesOf(apis, schema.GroupVersion{Version: "v1"}, req.Export != ""))
	case len(req.rest) == 2 && req.rest[0] == "apis":
		i := slices.IndexFunc(groups, func(g metav1.APIGroup) bool { return g.Name == req.rest[1] })
		if i < 0 {
			return errNoPage
		}
		groups[i].TypeMeta = discoveryType("APIGroup")
		writeJSON(w, http.StatusOK, groups[i])
	case len(req.rest) == 3 && req.rest[0] == "apis":
		list := resourcesOf(apis, schema.GroupVersion{Group: req.rest[1], Version: req.rest[2]}, req.Export != "")
		if len(list.APIResources) == 0 {
			return errNoPage
		}
		writeJSON(w, http.StatusOK, list)
	default:
		return failure(http.StatusNotFound, "the fake does not serve %q", req.Path)
	}
	return nil
}

func discoveryType(kind string) metav1.TypeMeta { return metav1.TypeMeta{APIVersion: "v1", Kind: kind} }

// groupsOf lists the named groups. A group prefers its highest version, as Kubernetes orders them.
func groupsOf(apis []*api) []metav1.APIGroup {
	groups := []metav1.APIGroup{}
	for _, a := range apis {
		if a.GVR.Group == "" {
			continue
		}
		v := metav1.GroupVersionForDiscovery{GroupVersion: a.GVR.GroupVersion().String(), Version: a.GVR.Version}
		i := slices.IndexFunc(groups, func(g metav1.APIGroup) bool { return g.Name == a.GVR.Group })
		if i < 0 {
			i, groups = len(groups), append(groups, metav1.APIGroup{Name: a.GVR.Group})
		}
		if !slices.Contains(groups[i].Versions, v) {
			groups[i].Versions = append(groups[i].Versions, v)
		}
	}
	for i, g := range groups {
		slices.SortFunc(g.Versions, func(a, b metav1.GroupVersionForDiscovery) int {
			return version.CompareKubeAwareVersionStrings(b.Version, a.Version)
		})
		groups[i].PreferredVersion = g.Versions[0]
	}
	return groups
}

func resourcesOf(apis []*api, gv schema.GroupVersion, virtual bool) metav1.APIResourceList {
	list := metav1.APIResourceList{TypeMeta: discoveryType("APIResourceList"), GroupVersion: gv.String(), APIResources: []metav1.APIResource{}}
	for i, a := range apis {
		if a.GVR.GroupVersion() != gv || slices.Contains(apis[:i], a) {
			continue
		}
		resource := metav1.APIResource{
			Name: a.GVR.Resource, SingularName: cmp.Or(a.singular, strings.ToLower(a.Kind)), Kind: a.Kind, Namespaced: !a.ClusterScoped,
			Verbs: a.servedVerbs(), ShortNames: a.shortNames, Categories: a.categories,
		}
		if virtual && a.native { // kcp describes these anew for a virtual workspace, with no short names.
			resource.ShortNames = nil
		}
		list.APIResources = append(list.APIResources, resource)
		for _, name := range a.subresources(virtual) {
			subresource := metav1.APIResource{Name: a.GVR.Resource + "/" + name, Kind: a.Kind, Namespaced: !a.ClusterScoped, Verbs: subresourceVerbs}
			if name == "scale" {
				subresource.Group, subresource.Version, subresource.Kind = scaleAPI.GVR.Group, scaleAPI.GVR.Version, scaleAPI.Kind
			}
			list.APIResources = append(list.APIResources, subresource)
		}
	}
	return list
}
