package main

import (
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	rbacv1 "k8s.io/api/rbac/v1"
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
