package informer_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

func TestWaitForWriteReturnsOnceTheCacheShowsIt(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		all := must(informer.For[*unstructured.Unstructured](r.factory, gvr))
		selected := must(informer.For[*unstructured.Unstructured](r.factory, gvr, informer.WithLabelSelector("a=b")))
		byField := must(informer.For[*unstructured.Unstructured](r.factory, gvr, informer.WithFieldSelector("metadata.name=other")))
		pass(0)
		r.a.Stall(fake.Verbs("watch"))
		r.a.Cut()
		written := r.wa.Update(sized("x", int64(2)))
		err := all.WaitForWrite(r.within(time.Second), written)
		equal(r, "the wait", err, context.DeadlineExceeded)
		mentions(r, err, "wa|ns/x", "a.kcp.test")
		// The selector may have matched an earlier state, which is still to come.
		equal(r, "one that the labels exclude", selected.WaitForWrite(r.within(time.Second), written), context.DeadlineExceeded)

		r.a.Heal()
		equal(r, "the wait", all.WaitForWrite(r.within(time.Minute), written), nil)
		equal(r, "the version", must(all.Lister().GetByKey("wa|ns/x")).GetResourceVersion(), written.GetResourceVersion())
		equal(r, "one that the labels exclude", selected.WaitForWrite(r.within(time.Minute), written), nil)
		equal(r, "one that the fields exclude", byField.WaitForWrite(r.within(time.Minute), written), nil)

		r.wa.Delete(gvr, "ns", "x")
		pass(0)
		equal(r, "one deleted since", all.WaitForWrite(r.within(time.Second), written), nil)
		mentions(r, all.WaitForWrite(r.Context(), widgets.New("ns", "x")), "no resourceVersion")
		mentions(r, all.WaitForWrite(r.Context(), nil), "no resourceVersion")
	})
}

func TestWaitForWriteEndsWhenTheShardsObjectsAreGone(t *testing.T) {
	for _, empty := range []func(*rig){
		func(r *rig) { r.wa.Unbind(r.export) },
		func(r *rig) { r.a.Remove() },
	} {
		bubble(t, func(r *rig) {
			r.warm()
			r.a.Down()
			written := must(r.widgets.Lister().GetByKey("wa|ns/x")).DeepCopyObject().(*Widget)
			written.ResourceVersion = r.wa.Update(sized("x", int64(2))).GetResourceVersion()
			time.AfterFunc(time.Second, func() { empty(r) })
			equal(r, "the wait", r.widgets.WaitForWrite(r.within(time.Hour), written), nil)
			r.expect(0, "delete wa|ns/x")
		})
	}
}

func TestWaitForWriteFindsTheShardOfAWorkspaceWithNoObjects(t *testing.T) {
	for _, forwards := range []bool{true, false} {
		bubble(t, func(r *rig) {
			ws, to := r.wa, r.b
			if !forwards {
				ws, to = r.wb, r.a
			}
			r.bound(ws.Shard(), "neighbour")
			r.warm()
			all := must(informer.For[*unstructured.Unstructured](r.factory, gvr))
			ws.Delete(gvr, "ns", "x")
			move := ws.BeginMove(to)
			move.Arrive()
			move.Leave()
			pass(time.Minute)
			to.Stall(fake.Only(gvr))
			to.CloseWatches()
			written := ws.Create(widgets.New("ns", "y"))
			equal(r, "the wait", all.WaitForWrite(r.within(time.Second), written), context.DeadlineExceeded)
			to.Heal()
			equal(r, "the wait", all.WaitForWrite(r.within(time.Second), written), nil)
		})
	}
}

func TestWaitForWriteEndsForAnObjectThatIsNeverCached(t *testing.T) {
	for _, option := range []informer.Option{informer.WithNamespaces("other"), informer.WithFieldSelector("metadata.namespace=other")} {
		bubble(t, func(r *rig) {
			r.start()
			r.widgets.Stop()
			others := must(informer.For[*unstructured.Unstructured](r.factory, gvr, option))
			equal(r, "the wait", others.WaitForWrite(r.within(time.Second), r.wa.Create(widgets.New("ns", "x"))), nil)
		})
	}
}

func TestWaitForWriteNeedsNoRequestForTheFactorysOwnWrite(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		all := must(informer.For[*unstructured.Unstructured](r.factory, gvr))
		written := must(r.client("wa").Create(r.Context(), sized("y", int64(1)), metav1.CreateOptions{}))
		r.wa.Update(sized("y", int64(2)))
		pass(0)
		r.kcp.ForgetRequests()
		equal(r, "the wait", all.WaitForWrite(r.within(time.Millisecond), written), nil)
		equal(r, "requests", len(r.kcp.Requests()), 0)
	})
}

func TestWaitForWriteThatASelectorHidesEndsWithinSecondsAndWithNoSnapshot(t *testing.T) {
	bubble(t, func(r *rig) {
		r.start()
		selected := must(informer.For[*unstructured.Unstructured](r.factory, gvr, informer.WithLabelSelector("a=b")))
		pass(time.Second)
		equal(r, "the wait", selected.WaitForWrite(r.within(2*time.Second), r.wa.Create(widgets.New("ns", "x"))), nil)
		equal(r, "snapshots", selected.Status().Shards[0].Snapshots, 1)
	})
}

// Each case makes a write that shard a's watches, or the destination's, are late for.
func TestWaitForWriteEndsWhenTheCacheHasCaughtUpAndNotBefore(t *testing.T) {
	labelled := func(name string) *unstructured.Unstructured {
		obj := widgets.New("ns", name)
		obj.SetLabels(map[string]string{"a": "b"})
		return obj
	}
	for name, test := range map[string]struct {
		write  func(r *rig, stall func(*fake.Shard)) *unstructured.Unstructured
		cached bool
	}{
		"the last finalizer": {write: func(r *rig, stall func(*fake.Shard)) *unstructured.Unstructured {
			obj := labelled("y")
			obj.SetFinalizers([]string{"demo.example/hold"})
			r.wa.Create(obj)
			r.wa.Delete(gvr, "ns", "y")
			stall(r.a)
			obj = r.wa.Get(gvr, "ns", "y")
			obj.SetFinalizers(nil)
			return must(r.client("wa").Update(r.Context(), obj, metav1.UpdateOptions{}))
		}},
		"leaving the selector": {write: func(r *rig, stall func(*fake.Shard)) *unstructured.Unstructured {
			stall(r.a)
			r.wa.Create(labelled("y"))
			return r.wa.Update(widgets.New("ns", "y"))
		}},
		"a workspace's only object, gone again": {write: func(r *rig, stall func(*fake.Shard)) *unstructured.Unstructured {
			stall(r.a)
			ws := r.bound(r.a, "new")
			written := ws.Create(labelled("y"))
			ws.Delete(gvr, "ns", "y")
			r.a.Compact()
			return written
		}},
		"a move to higher versions": {cached: true, write: func(r *rig, stall func(*fake.Shard)) *unstructured.Unstructured {
			stall(r.b)
			r.move(r.wa, r.b)
			return r.wa.Create(labelled("y"))
		}},
		"a move to lower versions": {cached: true, write: func(r *rig, stall func(*fake.Shard)) *unstructured.Unstructured {
			r.bound(r.b, "neighbour")
			stall(r.a)
			r.move(r.wb, r.a)
			return r.wb.Create(labelled("y"))
		}},
	} {
		for n, option := range []informer.FactoryOption{grace, nil, nil} {
			t.Run(name, func(t *testing.T) {
				bubble(t, func(r *rig) {
					if r.warm(option); n == 2 {
						r.factory.Workspaces()
					}
					selected := must(informer.For[*unstructured.Unstructured](r.factory, gvr, informer.WithLabelSelector("a=b")))
					var stalled *fake.Shard
					written := test.write(r, func(s *fake.Shard) {
						pass(time.Second)
						stalled = s
						s.Stall(fake.Verbs("watch"))
						s.CloseWatches()
						pass(0)
					})
					equal(r, "the early wait", selected.WaitForWrite(r.within(time.Minute), written), context.DeadlineExceeded)
					stalled.Heal()
					equal(r, "the wait", selected.WaitForWrite(r.within(30*time.Second), written), nil)
					got, _ := selected.Lister().Cluster(logicalcluster.From(written)).Namespace("ns").Get("y")
					equal(r, "cached", got != nil, test.cached)
				})
			})
		}
	}
}

func TestAWaitGoesOnIfItsWorkspaceLeavesBeforeTheStreamSeesTheWrite(t *testing.T) {
	bubble(t, func(r *rig) {
		r.bound(r.a, "stays")
		r.warm(informer.WithMoveGrace(time.Minute))
		r.a.Fail(http.StatusServiceUnavailable, fake.Only(gvr), fake.Verbs("watch"), fake.Times(2))
		r.a.Fail(http.StatusServiceUnavailable, fake.Only(bindingGVR), fake.Verbs("watch"))
		r.a.CloseWatches()
		pass(0)
		endsOnlyAfter := r.beginWait(r.created(r.wa, "y"), "wa|ns/y")
		pass(100 * time.Millisecond)
		move := r.wa.BeginMove(r.b)
		move.Leave()
		r.a.Compact()
		pass(30 * time.Second)
		endsOnlyAfter(move.Arrive)
	})
}

func TestAnUnbindOnOneShardEndsNoWaitForAWriteOnAnother(t *testing.T) {
	// Which of the two shards has the higher versions is the fake's choice.
	for _, fromA := range []bool{false, true} {
		bubble(t, func(r *rig) {
			from, to := r.a, r.b
			if !fromA {
				from, to = to, from
			}
			ws := r.bound(from, "again")
			r.warm(informer.WithMoveGrace(time.Minute))
			ws.Unbind(r.export)
			move := ws.BeginMove(to)
			move.Arrive()
			move.Leave()
			pass(time.Second)
			to.Stall(fake.Verbs("watch"))
			to.CloseWatches()
			ws.Bind(r.export)
			written := r.created(ws, "x")
			equal(r, "the early wait", r.widgets.WaitForWrite(r.within(5*time.Second), written), context.DeadlineExceeded)
			to.Heal()
			equal(r, "the wait", r.widgets.WaitForWrite(r.within(time.Minute), written), nil)
		})
	}
}

func TestAWaitGoesOnIfItsWorkspaceMovedBeforeItWasFirstSeen(t *testing.T) {
	// Which of the two shards has the higher versions is the fake's choice.
	for _, fromA := range []bool{false, true} {
		bubble(t, func(r *rig) {
			from, to := r.a, r.b
			if !fromA {
				from, to = to, from
			}
			r.warm(informer.WithMoveGrace(time.Minute))
			for _, shard := range []*fake.Shard{from, to} {
				shard.Stall(fake.Verbs("watch"))
				shard.CloseWatches()
			}
			ws := r.bound(from, "unseen")
			written := r.created(ws, "y")
			move := ws.BeginMove(to)
			move.Arrive()
			move.Leave()
			equal(r, "the early wait", r.widgets.WaitForWrite(r.within(5*time.Second), written), context.DeadlineExceeded)
			to.Heal()
			equal(r, "the wait", r.widgets.WaitForWrite(r.within(time.Minute), written), nil)
			must(r.widgets.Lister().GetByKey("unseen|ns/y"))
		})
	}
}

func (r *rig) created(ws *fake.Workspace, name string) *Widget {
	written := new(Widget)
	equal(r, "the conversion", runtime.DefaultUnstructuredConverter.FromUnstructured(ws.Create(widgets.New("ns", name)).Object, written), nil)
	return written
}

func TestAWaitDoesNotEndWhileAnUnservedShardShowsAnEarlierObjectOfTheName(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		r.source = shards.Static(r.endpoint(r.a))
		r.start()
		r.a.Down()
		r.wa.Delete(gvr, "ns", "x")
		written := r.created(r.wa, "x")
		r.wa.Unbind(r.export)
		r.a.Heal()
		equal(r, "the wait", r.widgets.WaitForWrite(r.within(time.Hour), written), nil)
		r.absent(errorOf(r.widgets.Lister().GetByKey("wa|ns/x")))
	})
}

func TestAShardThatHidesBothBindingsAndTheResourceDisownsNoWorkspace(t *testing.T) {
	bubble(t, func(r *rig) {
		r.a.Fail(http.StatusForbidden, fake.Only(bindingGVR))
		r.a.Unserve(gvr, fake.StatusNotFound)
		r.start()
		equal(r, "the wait", r.widgets.WaitForWrite(r.within(time.Hour), r.created(r.wa, "x")), context.DeadlineExceeded)
	})
}

func TestWaitForWriteEndsWhenAWorkspaceThatWasNowhereTurnsUp(t *testing.T) {
	bubble(t, func(r *rig) {
		r.source = shards.Static(r.endpoint(r.a))
		r.a.Fail(http.StatusInternalServerError, fake.Only(gvr))
		r.start()
		written := new(Widget)
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(r.wb.Create(widgets.New("ns", "x")).Object, written); err != nil {
			r.Fatal(err)
		}
		ended := make(chan error)
		go func() { ended <- r.widgets.WaitForWrite(r.within(10*time.Minute), written) }()
		pass(time.Minute)
		move := r.wb.BeginMove(r.a)
		move.Arrive()
		move.Leave()
		r.a.Heal()
		equal(r, "the wait's end", <-ended, nil)
	})
}
