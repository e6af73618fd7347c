package main

import (
	"net/http"
	"net/http/httptest"
	"slices"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
)

// This file is the server for a whole provider: the export's workspace with its endpoint slice, and the shards.

const sliceResource = "apiexportendpointslices"

// served is what discovery lists.
var served = []metav1.APIResource{
	{Version: "v1", Name: secrets.Resource, Kind: "Secret", Namespaced: true},
	{Group: widgets.Group, Version: widgets.Version, Name: widgets.Resource, Kind: "Widget", Namespaced: true},
	{Group: "apis.kcp.io", Version: "v1alpha2", Name: "apibindings", Kind: "APIBinding"},
	{Group: "apis.kcp.io", Version: "v1alpha1", Name: sliceResource, Kind: "APIExportEndpointSlice"},
}

func groupVersionOf(r metav1.APIResource) string {
	return schema.GroupVersion{Group: r.Group, Version: r.Version}.String()
}

func serveProvider(data dataset) (at address) {
	slice := &apisv1alpha1.APIExportEndpointSlice{
		TypeMeta:   metav1.TypeMeta{APIVersion: apisv1alpha1.SchemeGroupVersion.String(), Kind: "APIExportEndpointSlice"},
		ObjectMeta: metav1.ObjectMeta{Name: exportName, UID: "slice", ResourceVersion: "1"},
	}
	var all []*tenantShard
	for n := range data.Shards {
		sh, prefix := newTenantShard(data, n), exportPath+"/clusters/{cluster}"
		routes := discoveryAt(prefix)
		routes.HandleFunc("GET "+prefix+"/api/v1/{resource}", sh.read)
		routes.HandleFunc("GET "+prefix+"/apis/{group}/{version}/{resource}", sh.read)
		routes.HandleFunc(prefix+"/apis/{group}/{version}/namespaces/default/widgets/{name}/status", sh.writeStatus)
		url := at.listen(asJSON(routes)) + exportPath
		all, slice.Status.APIExportEndpoints = append(all, sh), append(slice.Status.APIExportEndpoints, apisv1alpha1.APIExportEndpoint{URL: url})
	}
	prefix := "/clusters/" + exportCluster
	routes := discoveryAt(prefix)
	routes.HandleFunc("GET "+prefix+"/apis/apis.kcp.io/v1alpha1/"+sliceResource, func(w http.ResponseWriter, r *http.Request) { serveSlice(w, r, slice) })
	at.Provider = at.listen(asJSON(routes)) + prefix

	control := http.NewServeMux()
	for path, do := range map[string]func(*tenantShard){"POST /reset": (*tenantShard).reset, "POST /change": (*tenantShard).changeAllSpecs} {
		control.HandleFunc(path, func(http.ResponseWriter, *http.Request) {
			for _, sh := range all {
				do(sh)
			}
		})
	}
	at.Control = httptest.NewServer(control).URL
	return at
}

func asJSON(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", runtime.ContentTypeJSON)
		next.ServeHTTP(w, r)
	})
}

func serveSlice(w http.ResponseWriter, r *http.Request, slice runtime.Object) {
	if !r.URL.Query().Has("watch") {
		writeList(w, 1, mustJSON(slice))
		return
	}
	s := &stream{ResponseWriter: w, request: r, bookmark: bookmarkOf(sliceResource)}
	if s.wantsSnapshot() {
		s.send(jsonFrame(watch.Added, mustJSON(slice)))
	}
	s.send(s.opening(1))
	<-r.Context().Done()
}

// discoveryAt serves discovery in the form that a virtual workspace does, with a request for each version.
func discoveryAt(prefix string) *http.ServeMux {
	routes, groups := http.NewServeMux(), new(metav1.APIGroupList)
	serve := func(path string, obj runtime.Object) {
		routes.HandleFunc("GET "+prefix+path, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(mustJSON(obj)) })
	}
	for _, r := range served {
		r.Verbs = []string{"get", "list", "watch", "patch", "update"}
		list := &metav1.APIResourceList{GroupVersion: groupVersionOf(r), APIResources: []metav1.APIResource{r}}
		if r.Group == "" {
			serve("/api/v1", list)
			continue
		}
		serve("/apis/"+list.GroupVersion, list)
		version := metav1.GroupVersionForDiscovery{GroupVersion: list.GroupVersion, Version: r.Version}
		if at := slices.IndexFunc(groups.Groups, func(g metav1.APIGroup) bool { return g.Name == r.Group }); at >= 0 {
			groups.Groups[at].Versions = append(groups.Groups[at].Versions, version)
		} else {
			groups.Groups = append(groups.Groups, metav1.APIGroup{Name: r.Group, Versions: []metav1.GroupVersionForDiscovery{version}, PreferredVersion: version})
		}
	}
	serve("/api", &metav1.APIVersions{Versions: []string{"v1"}})
	serve("/apis", groups)
	return routes
}
