package informer_test

import (
	"context"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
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
		equal(r, "one that the labels exclude", selected.WaitForWrite(r.within(time.Second), written), nil)

		r.a.Heal()
		equal(r, "the wait", all.WaitForWrite(r.within(time.Minute), written), nil)
		equal(r, "the version", must(all.Lister().GetByKey("wa|ns/x")).GetResourceVersion(), written.GetResourceVersion())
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
		func(r *rig) { r.a.Heal(); r.a.Unserve(gvr, fake.PlainNotFound) },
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
