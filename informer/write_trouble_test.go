package informer_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/watchlist"
)

// beginWait starts a wait. The function that it returns requires the wait to go on until heal
// is called, and the cache to show the write then.
func (r *rig) beginWait(written *Widget, key string) (endsOnlyAfter func(heal func())) {
	done := make(chan error, 1)
	go func() { done <- r.widgets.WaitForWrite(r.within(time.Hour), written) }()
	return func(heal func()) {
		r.Helper()
		equal(r, "the waits that have ended", len(done), 0)
		heal()
		equal(r, "the wait", <-done, nil)
		equal(r, "the size", must(r.widgets.Lister().GetByKey(key)).Spec.Size, written.Spec.Size)
	}
}

// waitsUntil is beginWait for a test in which nothing happens meanwhile.
func (r *rig) waitsUntil(written *Widget, key string, heal func()) {
	r.Helper()
	endsOnlyAfter := r.beginWait(written, key)
	pass(2 * time.Minute)
	endsOnlyAfter(heal)
}

// eachWay runs a move from each shard, as which has the higher versions is the fake's choice.
func eachWay(t *testing.T, test func(r *rig, ws *fake.Workspace, name string, from, to *fake.Shard)) {
	t.Run("from a", func(t *testing.T) { bubble(t, func(r *rig) { test(r, r.wa, "wa", r.a, r.b) }) })
	t.Run("from b", func(t *testing.T) { bubble(t, func(r *rig) { test(r, r.wb, "wb", r.b, r.a) }) })
}

func TestAnUnbindFromBeforeTheWriteEndsNoWait(t *testing.T) {
	bubble(t, func(r *rig) {
		r.bound(r.a, "neighbour")
		r.a.Unserve(gvr, fake.StatusNotFound)
		r.start()
		r.factory.Workspaces()
		pass(time.Minute)
		r.wa.Unbind(r.export)
		pass(time.Minute)
		r.a.Fail(http.StatusForbidden)
		r.a.CloseWatches()
		pass(time.Second)
		r.wa.Bind(r.export)
		equal(r, "the wait", r.widgets.WaitForWrite(r.within(time.Hour), r.created(r.wa, "y")), context.DeadlineExceeded)
	})
}

func TestAWaitGoesOnIfItsWorkspaceMovedAwayAndBackUnseen(t *testing.T) {
	eachWay(t, func(r *rig, ws *fake.Workspace, name string, from, to *fake.Shard) {
		r.bound(from, "neighbour")
		r.warm(informer.WithMoveGrace(time.Minute))
		for _, shard := range []*fake.Shard{from, to} {
			shard.Stall(fake.Verbs("watch"))
			shard.CloseWatches()
		}
		pass(0)
		r.move(ws, to)
		written := must(r.widgets.Lister().GetByKey(name + "|ns/x")).DeepCopyObject().(*Widget)
		written.Spec.Size, written.ResourceVersion = 2, ws.Update(sized("x", int64(2))).GetResourceVersion()
		r.move(ws, from)
		equal(r, "the early wait", r.widgets.WaitForWrite(r.within(5*time.Second), written), context.DeadlineExceeded)
		from.Heal()
		to.Heal()
		equal(r, "the wait", r.widgets.WaitForWrite(r.within(10*time.Minute), written), nil)
		equal(r, "the size", must(r.widgets.Lister().GetByKey(name+"|ns/x")).Spec.Size, written.Spec.Size)
	})
}

func TestAWaitEndsOnAShardThatIsListedAndCannotBeWatched(t *testing.T) {
	for _, code := range []int{http.StatusMethodNotAllowed, http.StatusForbidden, http.StatusServiceUnavailable} {
		bubble(t, func(r *rig) {
			r.seed()
			r.a.Fail(code, fake.Only(gvr), fake.Verbs("watch"))
			r.start()
			selected := must(informer.For[*unstructured.Unstructured](r.factory, gvr, informer.WithLabelSelector("a=b")))
			pass(3 * time.Minute)
			equal(r, "the wait for a hidden write", selected.WaitForWrite(r.within(2*time.Minute), r.wa.Create(widgets.New("ns", "z"))), nil)

			written := r.created(r.wa, "y")
			r.wa.Delete(gvr, "ns", "y")
			equal(r, "the wait for a deleted object", r.widgets.WaitForWrite(r.within(2*time.Minute), written), nil)
		})
	}
}

func TestAWaitForAWriteThatTheStreamHasBroughtNeedsNoWatch(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		written := r.created(r.wa, "y")
		r.wa.Delete(gvr, "ns", "y")
		r.expect(time.Second, "add wa|ns/y", "delete wa|ns/y")
		r.a.Stall(fake.Verbs("watch"))
		r.a.CloseWatches()
		equal(r, "the wait", r.widgets.WaitForWrite(r.within(time.Second), written), nil)
	})
}

func TestAWaitEndsWhenItsShardsLastWorkspaceUnbindsUnseen(t *testing.T) {
	for _, option := range []informer.FactoryOption{nil, informer.WithStrictSync()} {
		bubble(t, func(r *rig) {
			r.seed()
			r.source = shards.Static(r.endpoint(r.a))
			r.start(option)
			pass(time.Second)
			r.a.Down()
			written := r.created(r.wa, "y")
			r.wa.Unbind(r.export)
			r.a.Compact()
			r.a.Heal()
			equal(r, "the wait", r.widgets.WaitForWrite(r.within(time.Minute), written), nil)
		})
	}
}

func TestAWaitStraightOnAShardEndsWhenItsLastWorkspaceUnbindsUnseen(t *testing.T) {
	for name, option := range map[string]informer.FactoryOption{"default": nil, "strict": informer.WithStrictSync()} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.seed()
				r.source = shards.All()
				r.start(option, r.identities())
				pass(time.Minute)
				r.expectState(r.a, watchlist.Synced)
				r.a.Down()
				written := r.created(r.wa, "y")
				r.wa.Unbind(r.export)
				r.a.Compact()
				r.a.Heal()
				pass(time.Minute)
				equal(r, "the reason", r.status(r.a).Reason, informer.ReasonNotBound)
				equal(r, "the wait", r.widgets.WaitForWrite(r.within(time.Hour), written), nil)
			})
		})
	}
}

func TestAWaitDoesNotSayThatAnUnboundShardHasABinding(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		r.bound(r.a, "neighbour")
		r.wc.Unbind(r.export)
		r.source = shards.Static(r.endpoint(r.a), r.endpoint(r.c))
		r.start()
		pass(5 * time.Minute)
		r.a.Down() // Shard a misses the event, and recovers by a snapshot.
		written := r.created(r.wa, "y")
		r.wa.Unbind(r.export)
		r.a.Compact()
		r.a.Heal()
		pass(time.Minute)
		r.expectState(r.a, watchlist.Synced)
		pass(time.Second)
		for range 20 {
			err := r.widgets.WaitForWrite(r.within(3*time.Second), written)
			if informer.ReasonOf(err) == informer.ReasonNotServedYet {
				r.Fatalf("shard c is %s, and the wait says: %v", r.status(r.c).Reason, err)
			}
			pass(1300 * time.Millisecond)
		}
	})
}

func TestAShardThatCanBeListedAgainHoldsUpNoNewWait(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		selected, hidden := r.hiding()
		var tries atomic.Int32
		r.c.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			tries.Add(1)
			w.WriteHeader(http.StatusServiceUnavailable)
		}, fake.Verbs("list"), fake.Only(gvr))
		equal(r, "the first wait", selected.WaitForWrite(r.within(10*time.Second), r.wc.Create(hidden)), context.DeadlineExceeded)
		pass(15 * time.Minute)
		before := tries.Load()
		for end := time.Now().Add(5 * time.Minute); tries.Load() == before && time.Now().Before(end); {
			pass(time.Second) // If it still tries, a long pause begins now.
		}
		r.c.Heal()
		hidden.SetName("z")
		equal(r, "the second wait", selected.WaitForWrite(r.within(15*time.Second), r.wc.Create(hidden)), nil)
	})
}
