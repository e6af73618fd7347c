package main

import (
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/shardwatch/shardwatch/fake"
)

// granted reads the roles, as "verb resource name".
func granted(t *testing.T, manifest string) sets.Set[string] {
	file, err := os.Open(manifest)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	grants := sets.New[string]()
	for decoder := yaml.NewYAMLToJSONDecoder(file); ; {
		var role rbacv1.Role
		if err := decoder.Decode(&role); errors.Is(err, io.EOF) {
			return grants
		} else if err != nil {
			t.Fatal(err)
		}
		for _, rule := range role.Rules {
			for _, verb := range rule.Verbs {
				grants.Insert(verb + " " + strings.Join(rule.Resources, ",") + " " + strings.Join(rule.ResourceNames, ","))
			}
		}
	}
}

// needed says what kcp checks for a request.
func needed(r fake.Request) string {
	if r.Export != "" {
		return r.Verb + " apiexports/content " + r.Export
	}
	return r.Verb + " " + r.Resource.Resource + " " + r.Name + strings.TrimPrefix(r.Query.Get("fieldSelector"), "metadata.name=")
}

// used returns what a replica needs to fulfil a Widget and finalize it.
func used(t *testing.T, flags ...string) sets.Set[string] {
	rights := sets.New[string]()
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		// Without WatchList the informers also list.
		w.Shard("root").RefuseWatchList()
		w.Shard("a").RefuseWatchList()
		w.alpha.Create(newWidget("gear", 3))
		r := w.start(t, flags...)
		eventually(t, "the status", func() bool { return reserved(w.alpha, "gear") == 3 })
		w.alpha.Delete(widgetResource, "default", "gear")
		eventually(t, "the delete", func() bool { return !exists(w.alpha, "gear") })
		r.stop()
		for _, request := range w.Requests() {
			rights.Insert(needed(request))
		}
	})
	return rights
}

func TestRBACIsExactlyWhatTheControllerUses(t *testing.T) {
	if diff := cmp.Diff(sets.List(granted(t, "manifests/rbac.yaml")), sets.List(used(t))); diff != "" {
		t.Errorf("-granted +used:\n%s", diff)
	}
}

func TestRBACForSharingAddsExactlyWhatThatUses(t *testing.T) {
	more := sets.New[string]()
	for right := range used(t, "--share").Difference(granted(t, "manifests/rbac.yaml")) {
		if verb, _, isLease := strings.Cut(right, " leases "); isLease {
			right = verb + " leases "
		}
		more.Insert(right)
	}
	if diff := cmp.Diff(sets.List(granted(t, "manifests/rbac-share.yaml")), sets.List(more)); diff != "" {
		t.Errorf("-granted +used:\n%s", diff)
	}
}

func install(t *testing.T, workspace *fake.Workspace, manifests ...string) {
	for _, name := range manifests {
		text, err := os.ReadFile("manifests/" + name)
		if err != nil {
			t.Fatal(err)
		}
		for document := range strings.SplitSeq(string(text), "\n---\n") {
			var obj unstructured.Unstructured
			if err := yaml.Unmarshal([]byte(document), &obj); err != nil {
				t.Fatal(err)
			}
			workspace.Create(&obj)
		}
	}
}

func TestTheManifestsAreEnough(t *testing.T) {
	for _, flags := range [][]string{nil, {"--share"}} {
		synctest.Test(t, func(t *testing.T) {
			k := fake.New(t, fake.WithShards("root", "a"))
			w := &world{KCP: k, provider: k.Workspace("root:provider"), alpha: k.Shard("a").Workspace("root:alpha"), warehouse: newWarehouse()}
			install(t, w.provider, "schema.yaml", "export.yaml", "rbac.yaml")
			if flags != nil {
				install(t, w.provider, "rbac-share.yaml")
			}
			install(t, w.alpha, "binding.yaml", "widget.yaml")
			account := k.UserConfig("system:serviceaccount:default:widget-controller")
			account.Host += "/clusters/root:provider"
			r := w.startAs(t, account, flags...)

			secret := w.wantSecret(t, w.alpha, "sample")
			delete(secret.Object, "data")
			w.alpha.Update(secret)
			w.wantSecret(t, w.alpha, "sample")
			// The third Event repeats the first, so it is sent as a patch.
			for _, size := range []int64{4, 3} {
				resize(w.alpha, "sample", size)
				w.wantReservations(t, map[string]int64{"alpha|default/sample": size})
			}
			equal(t, "Events", events(w.alpha), []string{"Normal Reserved Widget/sample", "Normal Reserved Widget/sample"})

			w.alpha.Unbind(k.Export("root:provider", exportName))
			<-time.After(time.Minute)
			w.wantReservations(t, nil)
			w.wantAccounts(t)
			r.stop()
			if errs := r.logs.FilterLevelExact(zap.ErrorLevel).All(); len(errs) > 0 {
				t.Errorf("with the flags %q, it logged %v", flags, errs)
			}
		})
	}
}
