package shards_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer/shards"
)

var (
	widgets = fake.Resource{GVR: schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"}, Kind: "Widget"}

	exportSlices = fake.Resource{GVR: apisv1alpha1.SchemeGroupVersion.WithResource("apiexportendpointslices"), Kind: "APIExportEndpointSlice", ClusterScoped: true}
	otherSlices  = fake.Resource{GVR: widgets.GVR.GroupVersion().WithResource("feeds"), Kind: "Feed", ClusterScoped: true}
)

// withStatus returns an object whose status is the given JSON.
func withStatus(t *testing.T, resource fake.Resource, name, status string) *unstructured.Unstructured {
	t.Helper()
	var object unstructured.Unstructured
	err := object.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion":%q,"kind":%q,"metadata":{"name":%q},"status":%s}`,
		resource.GVR.GroupVersion(), resource.Kind, name, status))
	if err != nil {
		t.Fatal(err)
	}
	return &object
}

func TestAPIExportFollowsShardsAsTheyBindAndUnbind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := fake.New(t, fake.WithShards("a", "b"))
		export := k.Export("root:provider", "widgets", widgets)
		k.Export("root:provider", "other", otherSlices)
		a, b := k.Shard("a"), k.Shard("b")

		// The workspace in the base's Host is a default, and no more.
		followers := []*reports{
			follow(t, shards.APIExport(provider, "widgets"), k.Config()),
			follow(t, shards.APIExport(provider, "widgets"), k.Workspace("root").Config()),
			follow(t, shards.APIExport(logicalcluster.None, " widgets "), k.Workspace("root:provider").Config()),
		}
		want := func(urls ...string) {
			t.Helper()
			for _, r := range followers {
				r.want(fmt.Sprint(urls))
			}
		}
		want()
		a.Workspace("root:one").Bind(export)
		want(export.URL(a))
		b.Workspace("root:two").Bind(export)
		want(export.URL(a), export.URL(b))
		a.Workspace("root:one").Unbind(export)
		want(export.URL(b))
		b.Workspace("root:two").Unbind(export)
		want()
	})
}

// eachSlice runs test for both ways to follow a slice, which it calls "s".
func eachSlice(t *testing.T, test func(t *testing.T, k *fake.KCP, resource fake.Resource, source shards.Source)) {
	t.Helper()
	for resource, source := range map[fake.Resource]shards.Source{
		exportSlices: shards.APIExport(provider, "s"),
		otherSlices:  shards.Slice(otherSlices.GVR, provider, "s"),
	} {
		t.Run(resource.Kind, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				k := fake.New(t, fake.WithResources(otherSlices))
				k.Workspace("root:provider")
				test(t, k, resource, source)
			})
		})
	}
}

const oneEndpoint = `{"endpoints":[{"url":"https://a"}]}`

func TestASliceThatIsNotThereIsAFailureAndNoEmptyAnswer(t *testing.T) {
	eachSlice(t, func(t *testing.T, k *fake.KCP, resource fake.Resource, source shards.Source) {
		ws := k.Workspace("root:provider")
		ws.Create(withStatus(t, resource, "another", oneEndpoint))
		r := follow(t, source, k.Config())
		r.wantFailure(`"s"`, "/clusters/root:provider", "does not exist")

		for range 2 {
			ws.Create(withStatus(t, resource, "s", oneEndpoint))
			r.want("[https://a]")
			ws.Delete(resource.GVR, "", "s")
			r.wantFailure(`"s"`, "does not exist")
		}
	})
}

func TestASliceThatMakesNoSenseIsAFailure(t *testing.T) {
	eachSlice(t, func(t *testing.T, k *fake.KCP, resource fake.Resource, source shards.Source) {
		ws := k.Workspace("root:provider")
		ws.Create(withStatus(t, resource, "s", `{"endpoints":"none"}`))
		r := follow(t, source, k.Config())
		r.wantFailure(`"s"`)

		for status, cause := range map[string]string{
			`{"endpoints":[{"url":7}]}`: "string",
			`{"conditions":[{"type":"PartitionValid","status":"False","message":"no such partition"}]}`: "no such partition",
		} {
			ws.Update(withStatus(t, resource, "s", oneEndpoint))
			r.want("[https://a]")
			ws.Update(withStatus(t, resource, "s", status))
			r.wantFailure(`"s"`, cause)
		}
	})
}

func TestBadAndRepeatedURLsArePassedOn(t *testing.T) {
	eachSlice(t, func(t *testing.T, k *fake.KCP, resource fake.Resource, source shards.Source) {
		k.Workspace("root:provider").Create(withStatus(t, resource, "s", `{"endpoints":[{"url":"ftp://x"},{"url":"https://a"},{"url":"https://a"}]}`))
		follow(t, source, k.Config()).want("[ftp://x https://a https://a]")
	})
}

func TestTheSameEndpointsAreReportedAgainAfterAFailure(t *testing.T) {
	eachSlice(t, func(t *testing.T, k *fake.KCP, resource fake.Resource, source shards.Source) {
		root := k.Shard("root")
		k.Workspace("root:provider").Create(withStatus(t, resource, "s", oneEndpoint))
		r := follow(t, source, k.Config())
		r.want("[https://a]")

		for cause, fault := range map[string]func(){
			"403":                 func() { root.Fail(http.StatusForbidden) },
			"502":                 root.Down,
			"no response headers": func() { root.Stall() },
			"not served":          func() { root.Unserve(resource.GVR, fake.PlainNotFound) },
			"no resourceVersion":  func() { root.Unserve(resource.GVR, fake.Silent) },
		} {
			fault()
			root.Cut()
			r.wantFailure(`"s"`, cause)
			root.Heal()
			r.wantRecovery("[https://a]")
		}
	})
}

func TestOnlyChangesToTheEndpointsAreReported(t *testing.T) {
	eachSlice(t, func(t *testing.T, k *fake.KCP, resource fake.Resource, source shards.Source) {
		ws := k.Workspace("root:provider")
		ws.Create(withStatus(t, resource, "s", oneEndpoint))
		r := follow(t, source, k.Config())
		r.want("[https://a]")
		ws.Update(withStatus(t, resource, "s", `{"conditions":[{"type":"PartitionValid","status":"True"}],"endpoints":[{"url":"https://a"}]}`))
		k.Shard("root").CloseWatches()
		r.want()
		// The same endpoints are now only some of kcp's shards, which a factory needs to know.
		ws.Update(withStatus(t, resource, "s", `{"shardSelector":"a=b","endpoints":[{"url":"https://a"}]}`))
		r.want("[https://a]")
		ws.Update(withStatus(t, resource, "s", `{}`))
		r.want("[]")
	})
}

func TestADeleteDuringAnOutageIsNoticed(t *testing.T) {
	eachSlice(t, func(t *testing.T, k *fake.KCP, resource fake.Resource, source shards.Source) {
		root, ws := k.Shard("root"), k.Workspace("root:provider")
		ws.Create(withStatus(t, resource, "s", oneEndpoint))
		r := follow(t, source, k.Config())
		r.want("[https://a]")

		root.Down()
		r.wantFailure("502")
		ws.Delete(resource.GVR, "", "s")
		root.Compact()
		root.Heal()
		if lines := r.take(); len(lines) == 0 || !strings.Contains(lines[len(lines)-1], "does not exist") {
			t.Errorf("got %q", lines)
		}
	})
}

func TestASliceWithNoStatusIsNoAnswer(t *testing.T) {
	eachSlice(t, func(t *testing.T, k *fake.KCP, resource fake.Resource, source shards.Source) {
		ws := k.Workspace("root:provider")
		ws.Create(withStatus(t, resource, "s", oneEndpoint)) // With a status, the fake leaves it alone.
		ws.Update(resource.New("", "s"))
		r := follow(t, source, k.Config())
		r.wantFailure(`"s"`, "no status")
		ws.Update(withStatus(t, resource, "s", oneEndpoint))
		r.want("[https://a]")
	})
}
