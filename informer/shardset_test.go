package informer_test

import (
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/identity"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/watchlist"
)

func TestAnEndpointComesAndGoesAHundredTimes(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		report := r.manual()
		r.start(believed)
		report(nil, r.endpoint(r.a))
		r.expect(time.Second, "add wa|ns/x")
		goroutines := runtime.NumGoroutine()
		for range 100 {
			report(nil, r.endpoint(r.a), r.endpoint(r.b))
			r.expect(0, "add wb|ns/x")
			report(nil, r.endpoint(r.a))
			r.expect(5*time.Second, "delete wb|ns/x")
		}
		pass(time.Second)
		equal(r, "connections to b", r.b.Connections(), 0)
		equal(r, "connections to a", r.a.Connections(), 1)
		if now := runtime.NumGoroutine(); now > goroutines+2 {
			r.Fatalf("goroutines went from %d to %d", goroutines, now)
		}
	})
}

func TestAShardThatLeavesAndReturnsAtOnceEndsUpCached(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		report := r.manual()
		r.start()
		for range 100 {
			report(nil)
			report(nil, r.endpoint(r.b))
		}
		pass(time.Second)
		equal(r, "keys", r.widgets.Informer().GetStore().ListKeys(), []string{"wb|ns/x"})
		equal(r, "watches", r.b.Watches(), 2)
	})
}

func TestAShardThatIsLeftOutKeepsItsObjectsAndStreamForAWhile(t *testing.T) {
	for stay, option := range map[time.Duration]informer.FactoryOption{5 * time.Second: believed, 30 * time.Second: nil} {
		bubble(t, func(r *rig) {
			r.seed()
			report := r.manual()
			r.start(option)
			report(nil, r.endpoint(r.a))
			r.expect(0, "add wa|ns/x")
			r.kcp.ForgetRequests()
			for range 3 {
				report(nil)
				r.expect(stay - time.Millisecond)
				equal(r, "left out", r.status(r.a).LeftOut, true)
				report(nil, r.endpoint(r.a))
			}
			r.expect(time.Minute)
			equal(r, "requests", len(r.kcp.Requests()), 0)
			report(nil)
			if option == nil {
				r.expect(time.Hour)
				r.wa.Unbind(r.export)
			}
			r.expect(stay, "delete wa|ns/x")
			equal(r, "shards", len(r.widgets.Status().Shards), 0)
		})
	}
}

func TestASliceThatIsMadeAnewDeletesNothing(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		provider := r.kcp.Workspace("root:provider")
		slice := provider.Get(sliceGVR, "", "widgets")
		provider.Delete(sliceGVR, "", "widgets")
		bare := slice.DeepCopy()
		delete(bare.Object, "status")
		provider.Create(bare)
		r.expect(time.Hour)
		provider.Update(slice)
		r.expect(time.Hour)
		equal(r, "the source", r.factory.Status().Source, informer.SourceStatus{Answered: true, Endpoints: 3})
	})
}

func TestAWorkspaceIsUnknownAndNotGoneWhileItsShardRejoins(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		report := r.manual()
		r.start()
		workspaces := r.factory.Workspaces()
		report(nil, r.endpoint(r.a))
		pass(time.Second)
		r.a.Down()
		report(nil)
		pass(15 * time.Minute)
		equal(r, "a write", r.create("wa", ""), informer.ErrWorkspaceGone)

		r.a.Heal()
		r.a.Fail(http.StatusServiceUnavailable)
		report(nil, r.endpoint(r.a))
		pass(time.Minute)
		equal(r, "a write", r.create("wa", ""), informer.ErrWorkspaceUnknown)
		equal(r, "the workspace", errorOf(workspaces.Get(r.wa.Path())), informer.ErrWorkspaceUnknown)
		r.unknown(r.get("wa"), informer.ReasonServerError)
	})
}

func TestAWorkspaceThatLeftWithItsShardIsNotGoneWhileAnotherCouldHaveIt(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		report := r.manual()
		r.start()
		workspaces := r.factory.Workspaces()
		report(nil, r.endpoint(r.a), r.endpoint(r.c))
		pass(time.Second)
		r.a.Down()
		report(nil, r.endpoint(r.c))
		pass(15 * time.Minute)
		equal(r, "the workspace", errorOf(workspaces.Get(r.wa.Path())), informer.ErrWorkspaceGone)

		r.c.Fail(http.StatusServiceUnavailable)
		r.c.CloseWatches()
		r.move(r.wa, r.c)
		pass(time.Minute)
		equal(r, "the workspace", errorOf(workspaces.Get(r.wa.Path())), informer.ErrWorkspaceUnknown)
		equal(r, "a write", r.create("wa", ""), informer.ErrWorkspaceUnknown)
		r.c.Heal()
		pass(time.Minute)
		equal(r, "a write", r.create("wa", ""), nil)
	})
}

func TestAShardWhoseURLChangesInASliceLosesNothing(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		report := r.manual()
		r.start()
		report(nil, r.endpoint(r.a))
		r.expect(0, "add wa|ns/x")
		report(nil, shards.Endpoint{Name: "renamed", URL: r.export.URL(r.a)})
		r.expect(time.Hour, "update wa|ns/x")
		equal(r, "a write", r.create("wa", ""), nil)
	})
}

func TestASourceThatFailsKeepsItsEndpoints(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		r.kcp.Workspace("root:provider").Delete(sliceGVR, "", "widgets")
		r.wa.Create(widgets.New("ns", "y"))
		r.expect(time.Hour, "add wa|ns/y")
		mentions(r, r.factory.Status().Source.Err, "widgets")
	})
}

func TestABadAnswerIsRefusedAndLosesNothing(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		report := r.manual()
		r.start()
		report(nil, r.endpoint(r.a))
		r.expect(0, "add wa|ns/x")

		report(nil, r.endpoint(r.b), shards.Endpoint{Name: " b ", URL: r.export.URL(r.c)})
		mentions(r, r.factory.Status().Source.Err, `two endpoints are named "b"`)
		report(nil, make([]shards.Endpoint, 1025)...)
		mentions(r, r.factory.Status().Source.Err, "1025 endpoints", "the most is 1024")
		report(errors.New("red \x1b[31m"))
		mentions(r, r.factory.Status().Source.Err, `red \x1b[31m`)
		r.expect(time.Minute)
	})
}

func TestOneURLHoweverItIsSpeltIsOneShard(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		report := r.manual()
		r.start()
		url := r.export.URL(r.a)
		var spellings []shards.Endpoint
		for _, spelt := range []string{url, url, url + "/", url + "/clusters/*", url + "/clusters/%2A", strings.Replace(url, "a.kcp", "A.KCP", 1)} {
			spellings = append(spellings, shards.Endpoint{URL: spelt})
			report(nil, spellings[len(spellings)-1])
			report(nil, spellings...)
		}
		r.expect(0, "add wa|ns/x")
		equal(r, "requests: two watches and a census", len(r.kcp.Requests()), 3)
	})
}

func TestOneBadURLIsReportedAndLeavesTheOthersRunning(t *testing.T) {
	for url, cause := range map[string]string{"http://b.kcp.test": "https", "https://user:hunter2@[b": "URL", "": "URL"} {
		bubble(t, func(r *rig) {
			r.seed()
			report := r.manual()
			r.start()
			report(nil, r.endpoint(r.a), shards.Endpoint{Name: "bad", URL: url})
			r.expect(time.Second, "add wa|ns/x")
			equal(r, "readiness", r.factory.Ready(), nil)
			bad := r.factory.Status().Resources[0].Shards[1]
			equal(r, "its state", bad.State, watchlist.Failing)
			mentions(r, bad.Err, "shard bad", cause)
			if shown := fmt.Sprint(bad, r.log().All()); strings.Contains(shown, "hunter2") {
				r.Fatalf("the password is in %s", shown)
			}
		})
	}
}

func TestAShardKeepsItsObjectsWhenItsURLChanges(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		report := r.manual()
		r.start()
		report(nil, r.endpoint(r.a))
		r.expect(0, "add wa|ns/x")
		report(nil, shards.Endpoint{Name: "a", URL: "http://a.kcp.test"})
		r.expect(time.Minute)
		equal(r, "its state", r.factory.Status().Resources[0].Shards[0].State, watchlist.Stale)
		report(nil, r.endpoint(r.a))
		r.expect(time.Minute)
		r.expectState(r.a, watchlist.Synced)
	})
}

func TestPriorityMakesOneListerOfTheLocalAndTheRootShard(t *testing.T) {
	builtIn := fake.Resource{GVR: schema.GroupVersionResource{Group: "system.example", Version: "v1", Resource: "widgets"}, Kind: "Widget"}
	bubble(t, func(r *rig) {
		root := r.kcp.Shard("root")
		local, global := r.a.Workspace("system:shard"), root.Workspace("system:shard")
		r.resource = builtIn.GVR
		widget := func(size int64) *unstructured.Unstructured {
			obj := sized("x", size)
			obj.SetAPIVersion(builtIn.GVR.GroupVersion().String())
			return obj
		}
		r.source = shards.Static(shards.Endpoint{Name: "local", URL: r.a.URL(), Priority: 1}, shards.Endpoint{Name: "root", URL: root.URL()})
		size := func() int {
			return must(r.widgets.Lister().Cluster(local.Cluster()).Namespace("ns").Get("x")).Spec.Size
		}
		const key = "system:shard|ns/x"
		global.Create(widget(1))
		r.start()
		r.expect(0, "add "+key)
		local.Create(widget(2))
		r.expect(0, "update "+key)
		global.Update(widget(3))
		r.expect(0)
		equal(r, "the local size", size(), 2)
		local.Delete(r.resource, "ns", "x")
		r.expect(0, "update "+key)
		equal(r, "the root shard's size", size(), 3)
		global.Delete(r.resource, "ns", "x")
		r.expect(0, "delete "+key)
	}, fake.WithResources(builtIn))
}

func TestAnExportMadeAnewLeavesExactlyTheNewObjects(t *testing.T) {
	for _, direct := range []bool{true, false} {
		bubble(t, func(r *rig) {
			resolver := must(identity.NewResolver(r.config, identity.Group(gvr.Group, identity.FromExport(r.export.Path(), "widgets"))))
			if direct {
				r.source = shards.All()
			}
			r.warm(informer.WithIdentities(resolver))
			pass(time.Minute)
			r.export.Recreate()
			r.wa.Create(widgets.New("ns", "x"))
			r.wb.Create(widgets.New("ns", "new"))
			r.expect(15*time.Second, "delete wa|ns/x", "add wa|ns/x", "delete wb|ns/x", "add wb|ns/new", "delete wc|ns/x")
		})
	}
}

func TestAllResourcesShareOneConnectionToAShard(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		r.factory.Workspaces()
		must(informer.For[*Widget](r.factory, gvr, informer.WithLabelSelector("a=b")))
		pass(0)
		equal(r, "watches", r.a.Watches(), 3)
		equal(r, "connections", r.a.Connections(), 1)
		r.factory.Shutdown()
		pass(0)
		equal(r, "connections after Shutdown", r.a.Connections(), 0)
	})
}
