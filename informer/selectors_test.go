package informer_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/disk"
)

func painted(namespace, name, color string) *unstructured.Unstructured {
	obj := widgets.New(namespace, name)
	obj.SetLabels(map[string]string{"color": color})
	return obj
}

// redInOneBlueInTwo leaves the server no term to apply.
var redInOneBlueInTwo = []informer.Option{
	informer.WithNamespaceSelectors("one", informer.WithLabelSelector("color=red")),
	informer.WithNamespaceSelectors("two", informer.WithLabelSelector("color=blue")),
}

func cachedNames(of *informer.Informer[*Widget]) (names []string) {
	for _, w := range must(of.Lister().List(nil)) {
		names = append(names, w.Namespace+"/"+w.Name)
	}
	return sorted(names)
}

func TestEachNamespaceGetsTheFirstSelectorThatIsSet(t *testing.T) {
	type opts = []informer.Option
	red, blue := informer.WithLabelSelector("color=red"), informer.WithLabelSelector("color=blue")
	in, only := informer.WithNamespaceSelectors, informer.WithNamespaces
	defaults := func(opts ...informer.Option) informer.Option {
		return informer.WithDefaults(meta.RESTScopeNamespace, opts...)
	}
	for name, c := range map[string]struct {
		options    opts
		want, sent string
	}{
		"each has its own":            {redInOneBlueInTwo, "one/red two/blue", ""},
		"the only one has its own":    {opts{blue, in("one", red)}, "one/red", "color=red"},
		"one has the informer's":      {opts{blue, in("one", red), only("two")}, "one/red two/blue", ""},
		"the empty name is the rest":  {opts{in("one", red), in("", blue)}, "one/red two/blue", ""},
		"common terms are sent":       {opts{in("one", informer.WithLabelSelector("color,color!=blue")), in("two", informer.WithLabelSelector("color"))}, "one/red two/blue two/red", "color"},
		"names differ":                {opts{in("one", informer.WithFieldSelector("metadata.name=blue")), only("two")}, "one/blue two/blue two/red", ""},
		"defaults fill what is unset": {opts{red, defaults(only("two"))}, "two/red", "color=red"},
		"a selector replaces":         {opts{red, defaults(blue)}, "one/red two/red", "color=red"},
		"an empty selector replaces":  {opts{only("one"), informer.WithLabelSelector(""), defaults(blue)}, "one/blue one/red", ""},
		"namespaces replace":          {opts{defaults(only("one", "two"), red), only("two")}, "two/red", "color=red"},
		"no namespaces replace":       {opts{defaults(only("one"), red), only()}, "one/red two/red", "color=red"},
		"a namespace has a default":   {opts{defaults(blue, in("one", red)), only("one", "two")}, "one/red two/blue", ""},
		"own comes before that":       {opts{defaults(in("one", red)), blue}, "one/blue", "color=blue"},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				for _, namespace := range []string{"one", "two"} {
					r.wa.Create(painted(namespace, "red", "red"))
					r.wa.Create(painted(namespace, "blue", "blue"))
				}
				r.start()
				r.kcp.ForgetRequests()
				selected := must(informer.For[*Widget](r.factory, gvr, c.options...))
				pass(time.Second)
				equal(r, "objects", cachedNames(selected), strings.Fields(c.want))
				var sent []string
				for _, req := range r.kcp.Requests() {
					if req.Resource == gvr && req.Verb == "watch" {
						sent = append(sent, req.Query.Get("labelSelector"))
					}
				}
				equal(r, "label selectors", slices.Compact(sent), []string{c.sent})
			})
		})
	}
}

func TestAnObjectComesAndGoesWithItsNamespacesSelector(t *testing.T) {
	for name, option := range map[string]informer.Option{"decoded": nil, "packed": informer.WithPacking()} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.wa.Create(painted("one", "x", "blue"))
				r.start()
				selected := must(informer.For[*Widget](r.factory, gvr, append([]informer.Option{option}, redInOneBlueInTwo...)...))
				events := record(selected.Informer())
				pass(time.Second)
				objects := must(dynamic.NewForConfig(r.routed("wa"))).Resource(gvr).Namespace("one")
				paint := func(color string, want ...string) {
					r.Helper()
					patch := fmt.Appendf(nil, `{"metadata":{"labels":{"color":%q}}}`, color)
					must(objects.Patch(r.Context(), "x", types.MergePatchType, patch, metav1.PatchOptions{}))
					equal(r, "objects after my write", len(cachedNames(selected)) == 1, color == "red")
					pass(2 * time.Second)
					r.heard(events, want...)
				}
				paint("green")
				paint("red", "add wa|one/x")
				paint("blue", "delete wa|one/x")
				r.absent(errorOf(selected.Lister().GetByKey("wa|one/x")))
				paint("red", "add wa|one/x")
				r.wa.Delete(gvr, "one", "x")
				pass(2 * time.Second)
				r.heard(events, "delete wa|one/x")
			})
		})
	}
}

func (r *rig) routed(cluster string) *rest.Config {
	config := r.factory.Config()
	config.Host += "/clusters/" + cluster
	return config
}

func TestASavedCacheResumesWithTheSelectorsOfNamespaces(t *testing.T) {
	bubble(t, func(r *rig) {
		path := filepath.Join(r.TempDir(), "cache")
		run := func(opts ...informer.Option) []string {
			file := must(disk.Open(path))
			defer func() { equal(r, "closing", file.Close(), nil) }()
			f := must(informer.NewFactory(r.config, r.source, informer.WithSavedCache(file)))
			defer f.Shutdown()
			selected := must(informer.For[*Widget](f, gvr, opts...))
			f.Start(r.Context())
			pass(time.Minute)
			return cachedNames(selected)
		}
		r.wa.Create(painted("one", "leaves", "red"))
		r.wa.Create(painted("one", "joins", "blue"))
		r.wa.Create(painted("one", "never", "blue"))
		r.wa.Create(painted("two", "stays", "blue"))
		equal(r, "the first run", run(redInOneBlueInTwo...), []string{"one/leaves", "two/stays"})
		r.wa.Update(painted("one", "leaves", "blue"))
		r.wa.Update(painted("one", "joins", "red"))
		r.kcp.ForgetRequests()
		equal(r, "the second run", run(redInOneBlueInTwo...), []string{"one/joins", "two/stays"})
		for _, req := range r.kcp.Requests() {
			if req.Shard == "a" && req.Resource == gvr && req.Query.Get("sendInitialEvents") == "true" {
				r.Errorf("the second run took a snapshot: %v", req)
			}
		}
		equal(r, "without selectors", run(informer.WithNamespaces("one", "two")), []string{"one/joins", "one/leaves", "one/never", "two/stays"})
	})
}

func TestSelectorsThatANamespaceCannotHaveAreRefused(t *testing.T) {
	bubble(t, func(r *rig) {
		r.build()
		in := informer.WithNamespaceSelectors
		for want, opts := range map[string][]informer.Option{
			"takes only":         {in("one", informer.WithPacking())},
			`namespace "one"`:    {in("one", informer.WithLabelSelector("=="))},
			"field spec.size":    {in("one", informer.WithFieldSelector("spec.size=1")), in("two")},
			"has no namespaces":  {in("one", informer.WithLabelSelector("a")), informer.WithDefaults(meta.RESTScopeRoot)},
			"among the defaults": {informer.WithDefaults(nil, informer.WithDefaults(nil, informer.WithPacking()))},
		} {
			mentions(r, errorOf(informer.For[*Widget](r.factory, gvr, opts...)), want)
		}
	})
}

func TestAnObjectThatANamespacesSelectorLeavesOutNeedNotDecode(t *testing.T) {
	bubble(t, func(r *rig) {
		bad := painted("one", "bad", "green")
		bad.Object["spec"] = map[string]any{"size": "large"}
		r.wa.Create(bad)
		r.start()
		selected := must(informer.For[*Widget](r.factory, gvr, redInOneBlueInTwo...))
		pass(time.Minute)
		if _, err := selected.Lister().List(nil); err != nil {
			r.Error(err)
		}
	})
}

func TestDescribeFilterIsTheSameForAllSpellings(t *testing.T) {
	one := must(informer.DescribeSelectors(informer.WithLabelSelector("a=b,!c"), informer.WithFieldSelector("x=1,y!=2")))
	if other := must(informer.DescribeSelectors(informer.WithLabelSelector("!c, a==b"), informer.WithFieldSelector("y!=2,x==1"))); one != other || one == "" {
		t.Errorf("got %q and %q", one, other)
	}
}
