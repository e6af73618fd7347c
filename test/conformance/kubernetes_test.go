package conformance

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/test/internal/await"
)

// collection is the widgets of an empty namespace.
type collection struct {
	client
	url string
}

func testKubernetes(t *testing.T, config *rest.Config, base string, addNamespace func(*testing.T, string)) {
	config = rest.CopyConfig(config)
	config.Host = base
	t.Run("discovery", func(t *testing.T) { testDiscovery(t, config) })
	for _, test := range []struct {
		name string
		run  func(collection)
	}{
		{"create", testCreate},
		{"spec and status", testSpecAndStatus},
		{"patch", testPatch},
		{"apply", testApply},
		{"dry run", testDryRun},
		{"delete a collection", testDeleteCollection},
		{"finalizers", testFinalizers},
		{"refused writes", testRefusedWrites},
		{"pages", testPages},
		{"selectors", testSelectors},
		{"refused queries", testRefusedQueries},
		{"metadata only", testMetadataOnly},
		{"WatchList", testWatchList},
		{"resume", testResume},
		{"in and out of a selector", testWatchedSelector},
		{"versions out of reach", testVersionsOutOfReach},
	} {
		t.Run(test.name, func(t *testing.T) {
			namespace := "ns-" + rand.String(8)
			addNamespace(t, namespace)
			test.run(collection{newClient(t, config), base + "/apis/demo.example/v1/namespaces/" + namespace + "/widgets"})
		})
	}
}

// widget returns JSON with these fields of the metadata.
func widget(metadata string) string {
	return `{"apiVersion":"demo.example/v1","kind":"Widget","metadata":{` + metadata + `},"spec":{"size":1},"status":{"given":true}}`
}

func (c collection) create(name string) answer {
	c.Helper()
	return c.ok(c.do(http.MethodPost, c.url, widget(`"name":"`+name+`"`)))
}

func (c collection) merge(name, patch string) answer {
	c.Helper()
	return c.ok(c.patch(c.url+"/"+name, mergePatch, patch))
}

func (c collection) delete(name string) answer {
	c.Helper()
	return c.ok(c.do(http.MethodDelete, c.url+"/"+name, ""))
}

func (c collection) version() string {
	c.Helper()
	return c.ok(c.get(c.url)).GetResourceVersion()
}

func testDiscovery(t *testing.T, config *rest.Config) {
	client := discovery.NewDiscoveryClientForConfigOrDie(config)
	await.Equal(t, "discovery", []string{"widgets Widget true", "widgets/status Widget true"}, func() (got []string) {
		list, err := client.ServerResourcesForGroupVersion("demo.example/v1")
		if err != nil {
			return []string{err.Error()}
		}
		for _, r := range list.APIResources {
			got = append(got, fmt.Sprint(r.Name, " ", r.Kind, " ", r.Namespaced))
		}
		return slices.Sorted(slices.Values(got))
	})
}

func testCreate(c collection) {
	got := c.do(http.MethodPost, c.url, widget(`"generateName":"made-","uid":"chosen","generation":7`))
	c.answers("create", got, "201")
	if name := got.GetName(); !strings.HasPrefix(name, "made-") || len(name) != len("made-")+5 || len(got.GetUID()) != 36 || got.GetCreationTimestamp().Time.IsZero() {
		c.Errorf("the server did not fill in the metadata: %s", got.body)
	}
	equal(c, "generation", got.GetGeneration(), 1)
	equal(c, "status", field(got.Unstructured, "status"), "")
	equal(c, "stored", c.get(c.url+"/"+got.GetName()).Object, got.Object)

	gone := c.delete(got.GetName())
	equal(c, "answer to a delete", gone.GetKind()+" "+field(gone.Unstructured, "status"), "Status Success")
	equal(c, "its UID", field(gone.Unstructured, "details", "uid"), string(got.GetUID()))
	if c.create(got.GetName()).GetUID() == got.GetUID() {
		c.Error("an object made anew has the old UID")
	}
}

func summary(a answer) string {
	return fmt.Sprintf("%s generation=%d spec=%s status=%s", a.outcome(), a.GetGeneration(), field(a.Unstructured, "spec"), field(a.Unstructured, "status"))
}

func testSpecAndStatus(c collection) {
	got := c.create("x")
	got.Object["spec"], got.Object["status"] = map[string]any{"size": 2}, map[string]any{"seen": 2}
	got = c.put(c.url+"/x", got.Unstructured)
	equal(c, "update", summary(got), "200 generation=2 spec=map[size:2] status=")

	got.Object["spec"], got.Object["status"] = map[string]any{"size": 3}, map[string]any{"seen": 3}
	got.SetLabels(map[string]string{"by": "status"})
	got = c.put(c.url+"/x/status", got.Unstructured)
	equal(c, "status update", summary(got), "200 generation=2 spec=map[size:2] status=map[seen:3]")
	equal(c, "labels after it", got.GetLabels(), nil)

	got.SetLabels(map[string]string{"color": "red"})
	got = c.put(c.url+"/x", got.Unstructured)
	equal(c, "metadata update", summary(got), "200 generation=2 spec=map[size:2] status=map[seen:3]")
	equal(c, "version after no change", c.put(c.url+"/x", got.Unstructured).GetResourceVersion(), got.GetResourceVersion())
}

func testPatch(c collection) {
	c.create("x")
	equal(c, "merge", summary(c.merge("x", `{"spec":{"size":null,"color":"red"},"status":{"seen":1}}`)), "200 generation=2 spec=map[color:red] status=")
	equal(c, "status", summary(c.merge("x/status", `{"spec":null,"status":{"seen":1}}`)), "200 generation=2 spec=map[color:red] status=map[seen:1]")
	got := c.patch(c.url+"/x", jsonPatch, `[{"op":"test","path":"/spec/color","value":"red"},{"op":"add","path":"/spec/size","value":9007199254740993}]`)
	equal(c, "JSON patch", summary(got), "200 generation=3 spec=map[color:red size:9007199254740993] status=map[seen:1]")
}

func testFinalizers(c collection) {
	s := c.watch(c.url + watchFrom + c.version())
	c.ok(c.do(http.MethodPost, c.url, widget(`"name":"x","finalizers":["demo.example/keep"]`)))
	kept := c.delete("x")
	if kept.GetDeletionTimestamp() == nil || kept.GetGeneration() != 2 {
		c.Errorf("want a deletionTimestamp and generation 2: %s", kept.body)
	}
	equal(c, "version after a second delete", c.delete("x").GetResourceVersion(), kept.GetResourceVersion())
	c.answers("a new finalizer", c.patch(c.url+"/x", mergePatch, `{"metadata":{"finalizers":["demo.example/late"]}}`), "422 Invalid")
	c.merge("x", `{"metadata":{"finalizers":null}}`)
	c.answers("get", c.get(c.url+"/x"), "404 NotFound")
	last := s.expect("ADDED x", "MODIFIED x", "DELETED x")[2]
	equal(c, "finalizers in the delete", last.GetFinalizers(), []string{"demo.example/keep"})
}

func testRefusedWrites(c collection) {
	old := `"resourceVersion":"` + c.create("x").GetResourceVersion() + `"`
	current := c.merge("x", `{"spec":{"size":2}}`).GetResourceVersion()
	now := `"resourceVersion":"` + current + `"`
	for _, test := range []struct{ what, method, path, body, want string }{
		{"create twice", "POST", "", widget(`"name":"x"`), "409 AlreadyExists"},
		{"create with no name", "POST", "", widget(``), "422 Invalid"},
		{"create with a slash in the name", "POST", "", widget(`"name":"a/b"`), "422 Invalid"},
		{"create with a version", "POST", "", widget(`"name":"y",` + now), "500"},
		{"create in another namespace", "POST", "", widget(`"name":"y","namespace":"other"`), "400 BadRequest"},
		{"create of half an object", "POST", "", `{"kind":`, "400 BadRequest"},
		{"update from an old version", "PUT", "/x", widget(`"name":"x",` + old), "409 Conflict"},
		{"status from an old version", "PUT", "/x/status", widget(`"name":"x",` + old), "409 Conflict"},
		{"update with no version", "PUT", "/x", widget(`"name":"x"`), "422 Invalid"},
		{"update with another UID", "PUT", "/x", widget(`"name":"x","uid":"other",` + now), "409 Conflict"},
		{"update with another name", "PUT", "/x", widget(`"name":"y",` + now), "400 BadRequest"},
		{"update of nothing", "PUT", "/y", widget(`"name":"y",` + now), "404 NotFound"},
		{"delete of nothing", "DELETE", "/y", "", "404 NotFound"},
		{"delete of an old version", "DELETE", "/x", `{"preconditions":{` + old + `}}`, "409 Conflict"},
		{"delete of another UID", "DELETE", "/x", `{"preconditions":{"uid":"other"}}`, "409 Conflict"},
	} {
		c.answers(test.what, c.do(test.method, c.url+test.path, test.body), test.want)
	}
	c.answers("patch from an old version", c.patch(c.url+"/x", mergePatch, `{"metadata":{`+old+`}}`), "409 Conflict")
	c.answers("patch of nothing", c.patch(c.url+"/y", mergePatch, `{}`), "404 NotFound")
	c.answers("patch whose test fails", c.patch(c.url+"/x", jsonPatch, `[{"op":"test","path":"/spec/size","value":9}]`), "422 Invalid")
	c.answers("strategic patch", c.patch(c.url+"/x", "application/strategic-merge-patch+json", `{}`), "415 UnsupportedMediaType")
	equal(c, "version after all that", c.get(c.url+"/x").GetResourceVersion(), current)
}

func testPages(c collection) {
	for _, name := range []string{"c", "a", "d", "b"} {
		c.create(name)
	}
	first := c.ok(c.get(c.url + "?limit=3"))
	equal(c, "kind", first.GetKind(), "WidgetList")
	equal(c, "first page", first.names(), []string{"a", "b", "c"})
	c.delete("d")
	c.create("e")
	second := c.ok(c.get(c.url + "?limit=3&continue=" + url.QueryEscape(first.GetContinue())))
	equal(c, "second page", second.names(), []string{"d"})
	equal(c, "its version", second.GetResourceVersion(), first.GetResourceVersion())
	equal(c, "its token", second.GetContinue(), "")
	equal(c, "exact list", c.get(c.url+"?resourceVersionMatch=Exact&resourceVersion="+first.GetResourceVersion()).names(), []string{"a", "b", "c", "d"})
}

func testSelectors(c collection) {
	c.create("plain")
	for _, color := range []string{"blue", "red"} {
		c.ok(c.do(http.MethodPost, c.url, widget(`"name":"`+color+`","labels":{"color":"`+color+`"}`)))
	}
	for query, want := range map[string][]string{
		"labelSelector=color%3Dred":            {"red"},
		"labelSelector=color!%3Dred":           {"blue", "plain"},
		"labelSelector=color+in+(red,blue)":    {"blue", "red"},
		"labelSelector=!color":                 {"plain"},
		"fieldSelector=metadata.name%3Dblue":   {"blue"},
		"fieldSelector=metadata.name!%3Dblue":  {"plain", "red"},
		"fieldSelector=metadata.name%3Dabsent": nil,
	} {
		equal(c, query, c.ok(c.get(c.url+"?"+query)).names(), want)
	}
}

func testRefusedQueries(c collection) {
	for query, want := range map[string]string{
		"labelSelector=a+in":                "400 BadRequest",
		"fieldSelector=spec.size%3D1":       "400 BadRequest",
		"continue=nonsense&limit=1":         "400 BadRequest",
		"resourceVersionMatch=Exact":        "422 Invalid",
		"watch=true&sendInitialEvents=true": "422 Invalid",
	} {
		c.answers(query, c.get(c.url+"?"+query), want)
	}
}

func testMetadataOnly(c collection) {
	uid := c.create("x").GetUID()
	list := c.ok(c.metadataOnly("PartialObjectMetadataList").get(c.url))
	equal(c, "kind of the list", list.GetKind(), "PartialObjectMetadataList")
	equal(c, "names", list.names(), []string{"x"})
	partial := c.metadataOnly("PartialObjectMetadata")
	frames := partial.watch(c.url+watchList).expect("ADDED x", "END")
	for _, obj := range append(list.items(), partial.get(c.url+"/x").Unstructured, frames[0]) {
		equal(c, "object", []string{obj.GetAPIVersion(), obj.GetKind(), string(obj.GetUID()), field(obj, "spec")},
			[]string{metav1.SchemeGroupVersion.String(), "PartialObjectMetadata", string(uid), ""})
	}
	equal(c, "kind of the bookmark", frames[1].GetKind(), "PartialObjectMetadata")
}

func testWatchList(c collection) {
	c.watch(c.url + watchList).expect("END")
	c.create("x")
	s := c.watch(c.url + watchList)
	end := s.expect("ADDED x", "END")[1]
	equal(c, "kind of the bookmark", end.GetKind(), "Widget")
	c.merge("x", `{"spec":{"size":2}}`)
	s.expect("MODIFIED x")
	c.watch(c.url + watchFrom + end.GetResourceVersion()).expect("MODIFIED x")
}

func testResume(c collection) {
	c.create("x")
	listed := c.version()
	updated := c.merge("x", `{"spec":{"size":2}}`)
	c.delete("x")
	c.create("y")
	deleted := c.watch(c.url+watchFrom+listed).expect("MODIFIED x", "DELETED x", "ADDED y")[1]
	equal(c, "spec in the delete", field(deleted, "spec"), "map[size:2]")
	if deleted.GetResourceVersion() == updated.GetResourceVersion() {
		c.Error("the delete has no version of its own")
	}
	c.watch(c.url+watchFrom+deleted.GetResourceVersion()+"&timeoutSeconds=2").expect("ADDED y", "closed")
	// With no version, a watch starts with what there is.
	c.watch(c.url + "?watch=true").expect("ADDED y")
}

func testWatchedSelector(c collection) {
	c.create("x")
	s := c.watch(c.url + watchFrom + c.version() + "&labelSelector=color%3Dred")
	for size, color := range []string{"blue", "red", "red", "green", "blue", "red"} {
		c.merge("x", fmt.Sprintf(`{"metadata":{"labels":{"color":%q}},"spec":{"size":%d}}`, color, size))
	}
	left := s.expect("ADDED x", "MODIFIED x", "DELETED x", "ADDED x")[2]
	equal(c, "labels in the delete", left.GetLabels(), map[string]string{"color": "red"})
}

func testVersionsOutOfReach(c collection) {
	c.create("x")
	c.watch(c.url+watchFrom+"1").expect("ERROR 410 Expired", "closed")
	status := c.watch(c.url+watchList+"&resourceVersion="+future).expect("ERROR 504 Timeout", "closed")[0]
	if causes := field(status, "details", "causes"); !strings.Contains(causes, string(metav1.CauseTypeResourceVersionTooLarge)) {
		c.Errorf("got the causes %s", causes)
	}
	c.answers("a list from the future", c.get(c.url+"?resourceVersionMatch=NotOlderThan&resourceVersion="+future), "504 Timeout")
	s := c.watch(c.url + watchFrom + future + "&timeoutSeconds=1")
	c.create("y")
	s.expect("closed")
}
