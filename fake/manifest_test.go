package fake_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/text/encoding/unicode"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"github.com/shardwatch/shardwatch/fake"
)

const (
	exampleManifests = "../examples/controller/manifests"

	twoSettings = `# A comment comes first.
---
apiVersion: v1
kind: ConfigMap
metadata: {name: one}
data:
  text: |
    first
    zweite Größe
--- # A comment here too.
# This document has nothing else.
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: two}}
---
`
	oneAsJSON = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "one"}, "data": {"text": "first\nzweite Größe\n"}}`
	twoAsJSON = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "two"}}`
)

func files(namesAndTexts ...string) fstest.MapFS {
	all := fstest.MapFS{}
	for n := 0; n < len(namesAndTexts); n += 2 {
		all[namesAndTexts[n]] = &fstest.MapFile{Data: []byte(namesAndTexts[n+1])}
	}
	return all
}

func TestApplyReadsManifestsAsPeopleKeepThem(t *testing.T) {
	onWindows := strings.ReplaceAll(twoSettings, "\n", "\r\n")
	for name, given := range map[string]fstest.MapFS{
		"several documents": files("a.yaml", twoSettings),
		"Windows line ends": files("A.YML", onWindows),
		"old Mac line ends": files("a.yaml", strings.ReplaceAll(twoSettings, "\n", "\r")),
		"a byte order mark": files("a.yaml", "\uFEFF"+twoSettings),
		"UTF-16":            files("a.yaml", must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(onWindows))),
		"JSON":              files("a.json", oneAsJSON+"\n"+twoAsJSON),
		"a List":            files("a.json", `{"apiVersion": "v1", "kind": "List", "items": [`+oneAsJSON+","+twoAsJSON+"]}"),
		"other files": files("base/a.json", oneAsJSON, "more/b.json", twoAsJSON, "empty.yaml", "", "README.md", "# Read me",
			"kustomization.yaml", "resources: [base]", ".github/ci.yaml", "on: push"),
	} {
		t.Run(name, func(t *testing.T) {
			ws := fake.New(t).Workspace("root:team")
			ws.ApplyFS(given)
			ws.ApplyFS(given)
			equal(t, "ConfigMaps", len(ws.List(configMaps.GVR)), 2)
			equal(t, "text", field(ws.Get(configMaps.GVR, "default", "one"), "data", "text"), "first\nzweite Größe\n")
		})
	}
}

func TestApplyTakesManifestsInAnyOrder(t *testing.T) {
	ws := fake.New(t).Workspace("root:provider")
	ws.ApplyFS(files(
		"1.yaml", `{apiVersion: demo.example/v1, kind: Widget, metadata: {name: x, namespace: team}}`,
		"2.yaml", `{apiVersion: apis.kcp.io/v1alpha2, kind: APIBinding, metadata: {name: own}, spec: {reference: {export: {path: "root:provider", name: widgets}}}}`,
		"3.yaml", `{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: widgets},
  spec: {resources: [{group: demo.example, name: widgets, schema: v1.widgets.demo.example, storage: {crd: {}}}]}}`,
		"4.yaml", `{apiVersion: apis.kcp.io/v1alpha1, kind: APIResourceSchema, metadata: {name: v1.widgets.demo.example}, spec: {group: demo.example, scope: Namespaced,
  names: {kind: Widget, listKind: WidgetList, plural: widgets, singular: widget},
  versions: [{name: v1, served: true, storage: true, schema: {type: object, properties: {size: {type: integer, default: 3}}}}]}}`,
		"5.yaml", `{apiVersion: v1, kind: Namespace, metadata: {name: team}}`,
	))
	equal(t, "size", field(ws.Get(widgets.GVR, "team", "x"), "size"), "3")
}

func TestApplyNamesTheFileAndTheCause(t *testing.T) {
	for text, cause := range map[string]string{
		twoAsJSON + "\n{":                  "document 2",
		"a: b\n\tc: d":                     "line 2",
		"kind: ConfigMap\nkind: ConfigMap": `"kind" already set`,
		"{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: x}, spec: {permissionClaims: [{resource: secrets}]}}": "verbs: Required",
		"- a list":                          "not an object",
		"metadata: {name: x}":               "needs a kind",
		"{apiVersion: v1, kind: ConfigMep}": "no such kind",
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: x}, date: {}}":         "date",
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: X}}":                   "metadata.name",
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: a/b}}":                 "may not contain '/'",
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: x, namespace: other}}": `"other" not found`,
	} {
		folder := t.TempDir()
		path := filepath.Join(folder, "bad one.yaml")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		for _, given := range []string{path, folder} {
			failure := fmt.Sprint(fake.Run(func(t fake.TB) { fake.New(t).Workspace("root").Apply(given) }))
			contains(t, failure, path+":")
			contains(t, failure, cause)
		}
	}
	for given, cause := range map[string]string{"absent.yaml": "absent.yaml", t.TempDir(): "has no manifest"} {
		contains(t, fmt.Sprint(fake.Run(func(t fake.TB) { fake.New(t).Workspace("root").Apply(given) })), cause)
	}
}

// BenchmarkATest sets up a provider and a tenant, writes an object over HTTP, and stops.
func BenchmarkATest(b *testing.B) {
	for name, export := range map[string]func(*fake.KCP) *fake.Export{
		"no schema": func(k *fake.KCP) *fake.Export { return k.Export("root:provider", "widgets", widgets) },
		"real schema": func(k *fake.KCP) *fake.Export {
			k.Workspace("root:provider").Apply(exampleManifests)
			return k.Export("root:provider", "widgets")
		},
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				err := fake.Run(func(t fake.TB) {
					k, widget := fake.New(t), widgets.New("default", "x")
					ws := k.Workspace("root:alpha")
					ws.Bind(export(k))
					widget.Object["spec"] = map[string]any{"size": int64(1)}
					if _, err := dynamic.NewForConfigOrDie(ws.Config()).Resource(widgets.GVR).Namespace("default").Create(b.Context(), widget, metav1.CreateOptions{}); err != nil {
						t.Fatalf("%v", err)
					}
				})
				if err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
