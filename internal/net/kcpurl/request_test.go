package kcpurl

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// In these paths "^" marks where an identity goes. One with no mark takes none.
var marked = []string{
	"/clusters/*/apis/g/v1/widgets^",
	"/clusters/*/apis/g/v1/widgets^/",
	"/clusters/*/api/v1/configmaps^",
	"/clusters/*/apis/g/v1/namespaces/ns/widgets^/name/status",
	"/clusters/*/apis/g/v1/watch/namespaces/ns/widgets^",
	"/clusters/*/api/v1/namespaces^",
	"/clusters/*/api/v1/namespaces^/ns",
	"/clusters/*/api/v1/namespaces^/ns/finalize",
	"/clusters/*/apis/g/v1/clusters^/x/api",
	"/edge/one/clusters/*/apis/g/v1/widgets^",
	"/api/kcp/clusters/*/apis/g/v1/widgets^",
	"/clusters/eu/shard/clusters/*/apis/g/v1/widgets^",
	"/services/cache/shards/*/clusters/*/apis/g/v1/widgets^",
	"/edge/services/cache/shards/one/clusters/*/apis/g/v1/widgets^",
	"/services/cache/clusters/*/apis/g/v1/widgets^",
	"/services/apiexport/abc/widgets/clusters/*/apis/g/v1/widgets",
	"/services/apiexport/abc/cache/clusters/*/apis/g/v1/widgets",
	"/services/apiexport/abc/clusters/clusters/*/apis/g/v1/widgets",
	"/edge/services/apiexport/abc/widgets/clusters/*/api/v1/configmaps",
	"/services/initializingworkspaces/root:t/clusters/*/apis/core.kcp.io/v1alpha1/logicalclusters",
	"/services/migratingworkspaces/clusters/*/apis/g/v1/widgets",
	"/clusters/root/apis/g/v1/widgets",
	"/clusters/root/api/v1/pods/p/proxy/clusters/*/apis/g/v1/widgets",
	"/apis/g/v1/widgets",
	"/clusters/*/apis/g/v1",
	"/clusters/*/apis/g/v1/",
	"/clusters/*/apis//v1/widgets",
	"/clusters/*/apis/g/v1/widgets:",
	"/clusters/*/api/v1",
	"/clusters/*/version",
	"clusters/*/apis/g/v1/widgets",
	"/",
	"",
}

func TestTheIdentityGoesOnTheResourceOfWildcardsToShards(t *testing.T) {
	for _, path := range marked {
		got := strings.Replace(path, "^", "", 1)
		if r, ok := ParseRequest(got); ok && r.TakesIdentity() {
			r.Identity = "hash"
			got = r.String()
		}
		if want := strings.Replace(path, "^", ":hash", 1); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAResourceCanMoveInAndOutOfTheCoreGroup(t *testing.T) {
	const core, named = "/p/clusters/c/api/v1/namespaces/ns/a/x", "/p/clusters/c/apis/g/v2/namespaces/ns/b/x"
	from, _ := ParseRequest(core)
	to, _ := ParseRequest(named)
	from.Resource, to.Resource = to.Resource, from.Resource
	if from.String() != named || to.String() != core {
		t.Errorf("got %q and %q", from, to)
	}
}

func TestCutCluster(t *testing.T) {
	for path, want := range map[string][2]string{
		"/clusters/root:a/api": {"root:a", "/api"},
		"/clusters/a":          {"a", ""},
		"/clusters//api":       {"", "/clusters//api"},
		"/apis/clusters/a":     {"", "/apis/clusters/a"},
	} {
		cluster, rest, found := CutCluster(path)
		if [2]string{cluster, rest} != want || found != (want[0] != "") {
			t.Errorf("CutCluster(%q) = %q, %q, %t", path, cluster, rest, found)
		}
	}
}

func FuzzRewrite(f *testing.F) {
	for _, path := range marked {
		f.Add(strings.Replace(path, "^", "", 1))
		f.Add(strings.Replace(path, "^", ":old", 1))
	}
	f.Fuzz(func(t *testing.T, path string) {
		if cluster, rest, found := CutCluster(path); found && "/clusters/"+cluster+rest != path {
			t.Fatalf("%q was cut into %q and %q", path, cluster, rest)
		}
		r, ok := ParseRequest(path)
		if !ok {
			return
		}
		if r.String() != path {
			t.Fatalf("%q came back as %q", path, r)
		}
		if !r.TakesIdentity() {
			return
		}
		if !strings.Contains(path, "/clusters/*/api") {
			t.Fatalf("%q is no wildcard, but takes an identity", path)
		}

		// An identity changes one segment, and only by its suffix.
		r.Identity = "hash"
		before, after := strings.Split(path, "/"), strings.Split(r.String(), "/")
		if len(before) != len(after) {
			t.Fatalf("%q became %q", path, r)
		}
		changed := 0
		for i := range before {
			if name, _, _ := strings.Cut(before[i], ":"); before[i] != after[i] {
				if changed++; changed > 1 || after[i] != name+":hash" {
					t.Fatalf("%q became %q", path, r)
				}
			}
		}

		// What was written is what is read, so a second wrapper adds nothing.
		for _, resource := range []schema.GroupVersionResource{r.Resource, {Version: "v1", Resource: "sources"}} {
			r.Resource = resource
			again, ok := ParseRequest(r.String())
			if !ok || again.Resource != resource || again.Identity != "hash" || !again.TakesIdentity() {
				t.Fatalf("%q became %q, which reads as %#v", path, r, again)
			}
		}
	})
}
