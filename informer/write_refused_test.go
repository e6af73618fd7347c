package informer_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/watchlist"
)

func TestAnUnservedShardThatThenRefusesEverythingEndsNoWait(t *testing.T) {
	for name, start := range map[string]func(*rig){
		"by default":            func(r *rig) { r.start() },
		"with a grace":          func(r *rig) { r.start(informer.WithMoveGrace(30 * time.Second)) },
		"with watched bindings": func(r *rig) { r.start(); r.factory.Workspaces() },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.a.Unserve(gvr, fake.StatusNotFound)
				start(r)
				pass(time.Minute)
				r.a.Fail(http.StatusForbidden)
				equal(r, "the wait", r.widgets.WaitForWrite(r.within(time.Hour), r.created(r.wa, "y")), context.DeadlineExceeded)
			})
		})
	}
}

func TestAWaitGoesOnIfItsWorkspaceMovedToAShardThatRefusesEverything(t *testing.T) {
	eachWay(t, func(r *rig, ws *fake.Workspace, name string, from, to *fake.Shard) {
		r.bound(from, "neighbour")
		r.warm()
		to.Fail(http.StatusForbidden)
		to.CloseWatches()
		pass(time.Second)
		r.move(ws, to)
		r.waitsUntil(r.created(ws, "y"), name+"|ns/y", to.Heal)
	})
}

func TestAListOnlyShardHoldsUpNoWaitForAWorkspaceThatUnbound(t *testing.T) {
	for _, test := range []struct {
		shard string
		code  int
	}{
		{"a", http.StatusMethodNotAllowed},
		{"c", http.StatusMethodNotAllowed},
		{"c", http.StatusForbidden},
		{"c", http.StatusNotFound},
		{"c", http.StatusBadGateway},
	} {
		listOnly := test.shard
		t.Run(listOnly+" "+http.StatusText(test.code), func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.seed()
				r.bound(r.a, "neighbour")
				r.kcp.Shard(listOnly).Fail(test.code, fake.Only(gvr), fake.Verbs("watch"))
				r.start()
				pass(3 * time.Minute)
				if listOnly != "a" { // Shard a misses the event, and recovers by a snapshot.
					r.a.Down()
				}
				written := r.created(r.wa, "y")
				r.wa.Unbind(r.export)
				if listOnly != "a" {
					r.a.Compact()
					r.a.Heal()
				}
				equal(r, "the wait", r.widgets.WaitForWrite(r.within(time.Hour), written), nil)
			})
		})
	}
}

func TestAFindingFromBeforeTheWriteEndsNoWait(t *testing.T) {
	for name, option := range map[string]informer.FactoryOption{"default": nil, "strict": informer.WithStrictSync()} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.seed()
				r.bound(r.a, "neighbour")
				r.source = shards.Static(r.endpoint(r.a), r.endpoint(r.c))
				r.start(option)
				r.wc.Unbind(r.export)
				pass(5 * time.Minute)
				r.expectState(r.c, watchlist.Unserved)
				r.c.Fail(http.StatusForbidden)
				r.move(r.wa, r.c)
				r.waitsUntil(r.created(r.wa, "y"), "wa|ns/y", r.c.Heal)
			})
		})
	}
}

func TestARefusingShardHoldsUpNoWaitWhoseWriteAndUnbindWereBothSeen(t *testing.T) {
	bubble(t, func(r *rig) {
		r.bound(r.a, "neighbour")
		r.warm()
		r.factory.Workspaces()
		pass(time.Minute)
		r.c.Fail(http.StatusForbidden)
		r.c.CloseWatches()
		pass(time.Minute)
		written := r.created(r.wa, "y")
		r.expect(time.Second, "add wa|ns/y")
		r.wa.Unbind(r.export)
		r.expect(time.Second, "delete wa|ns/x", "delete wa|ns/y")
		equal(r, "the wait", r.widgets.WaitForWrite(r.within(time.Hour), written), nil)
	})
}

func TestAShardThatWorkedAfterTheWriteAndThenRefusesEverythingEndsNoWait(t *testing.T) {
	for name, prepare := range map[string]func(*rig){
		"unserved":  func(r *rig) { r.wc.Unbind(r.export) },
		"list-only": func(r *rig) { r.c.Fail(http.StatusMethodNotAllowed, fake.Only(gvr), fake.Verbs("watch")) },
		"watched":   func(*rig) {},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.seed()
				r.bound(r.a, "neighbour")
				r.source = shards.Static(r.endpoint(r.a), r.endpoint(r.c))
				prepare(r)
				r.start()
				selected := must(informer.For[*unstructured.Unstructured](r.factory, gvr, informer.WithLabelSelector("!hidden")))
				pass(3 * time.Minute)

				r.a.Down()
				written, done := r.wa.Create(widgets.New("ns", "y")), make(chan error, 1)
				go func() { done <- selected.WaitForWrite(r.within(time.Hour), written) }()
				pass(2 * time.Minute)
				if name == "watched" { // Another wait has shard c prove that it has caught up.
					hidden := widgets.New("ns", "z")
					hidden.SetLabels(map[string]string{"hidden": "yes"})
					equal(r, "the other wait", selected.WaitForWrite(r.within(time.Minute), r.wc.Create(hidden)), nil)
				}
				r.c.Fail(http.StatusForbidden)
				r.c.CloseWatches()
				pass(time.Minute)
				r.move(r.wa, r.c)
				r.a.Compact()
				r.a.Heal()
				pass(5 * time.Minute)
				if len(done) > 0 {
					r.Fatalf("the wait ended with %v. y exists, and the cache says: %v", <-done, errorOf(selected.Lister().GetByKey("wa|ns/y")))
				}
				r.c.Heal()
				equal(r, "the wait", <-done, nil)
				must(selected.Lister().GetByKey("wa|ns/y"))
			})
		})
	}
}

func TestAMoveBetweenTwoShardsThatRefuseEverythingEndsNoWait(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		r.bound(r.a, "neighbour")
		r.source = shards.Static(r.endpoint(r.a), r.endpoint(r.c))
		r.c.Fail(http.StatusMethodNotAllowed, fake.Only(gvr), fake.Verbs("watch"))
		r.start()
		pass(3 * time.Minute)

		r.a.Fail(http.StatusForbidden)
		r.a.CloseWatches()
		endsOnlyAfter := r.beginWait(r.created(r.wa, "y"), "wa|ns/y")
		pass(5 * time.Minute)
		r.c.Fail(http.StatusForbidden)
		pass(2 * time.Minute)
		r.move(r.wa, r.c)
		r.a.Compact()
		r.a.Heal()
		pass(5 * time.Minute)
		endsOnlyAfter(r.c.Heal)
	})
}

func TestManyListOnlyShardsHoldUpAWaitNoLongerThanOne(t *testing.T) {
	var listOnly []string
	for i := range 20 {
		listOnly = append(listOnly, fmt.Sprint("s", i))
	}
	for _, code := range []int{403, 404, 405, 502} {
		t.Run(http.StatusText(code), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				k := fake.New(t, fake.WithShards(append([]string{"root", "a"}, listOnly...)...))
				r := &rig{T: t, kcp: k, a: k.Shard("a"), resource: gvr, config: k.Config(), export: k.Export("root:provider", "widgets", widgets)}
				r.source = shards.APIExport(r.export.Path(), r.export.Name())
				r.wa = r.bound(r.a, "wa")
				r.wa.Create(widgets.New("ns", "x"))
				r.bound(r.a, "neighbour")
				for _, name := range listOnly {
					r.bound(k.Shard(name), "w"+name)
					k.Shard(name).Fail(code, fake.Only(gvr), fake.Verbs("watch"))
				}
				r.start()
				pass(5 * time.Minute)

				r.a.Down()
				written := r.created(r.wa, "y")
				r.wa.Unbind(r.export)
				r.a.Compact()
				r.a.Heal()
				equal(r, "the wait", r.widgets.WaitForWrite(r.within(2*time.Minute), written), nil)
			})
		})
	}
}
