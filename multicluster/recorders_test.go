package multicluster_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cluster"

	"github.com/shardwatch/shardwatch/fake"
)

var (
	coreEvents = corev1.SchemeGroupVersion.WithResource("events")
	newEvents  = eventsv1.SchemeGroupVersion.WithResource("events")
)

func recordBoth(cl cluster.Cluster, x *Widget) {
	cl.GetEventRecorder("painter").Eventf(x, nil, corev1.EventTypeNormal, "Painted", "Paint", "now %s", x.Spec.Color)
	cl.GetEventRecorderFor("painter").Event(x, corev1.EventTypeNormal, "Painted", "100% "+x.Spec.Color) //nolint:staticcheck // Reconcilers still use it.
}

func texts(ws *fake.Workspace, resource schema.GroupVersionResource, field string) (found []any) {
	for _, event := range ws.List(resource) {
		found = append(found, event.Object[field])
	}
	return found
}

func TestEventsGoToTheirOwnWorkspace(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.export.Claim(coreEvents)
		w.export.Claim(newEvents)
		alpha, beta := w.bind("a", "alpha"), w.bind("b", "beta")
		w.start()

		recordBoth(w.cluster("alpha"), widget("x", "red"))
		recordBoth(w.cluster("beta"), widget("x", "blue"))
		pass(time.Second)
		equal(t, texts(alpha, newEvents, "note"), []any{"now red"})
		equal(t, texts(beta, newEvents, "note"), []any{"now blue"})
		equal(t, texts(alpha, coreEvents, "message"), []any{"100% red"})
		equal(t, texts(beta, coreEvents, "message"), []any{"100% blue"})
	})
}

func TestEventsForAShardThatIsDownHoldUpNoOthers(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.export.Claim(coreEvents)
		w.export.Claim(newEvents)
		alpha, beta := w.bind("a", "alpha"), w.bind("b", "beta")
		w.start()
		pass(time.Second)
		w.kcp.Shard("b").Down()

		recordBoth(w.cluster("beta"), widget("x", "blue"))
		recordBoth(w.cluster("alpha"), widget("x", "red"))
		pass(time.Millisecond)
		equal(t, []int{len(alpha.List(coreEvents)), len(alpha.List(newEvents))}, []int{1, 1})

		w.kcp.Shard("b").Heal()
		pass(time.Minute)
		equal(t, []int{len(beta.List(coreEvents)), len(beta.List(newEvents))}, []int{1, 1})
	})
}

func TestEventAfterLeavingIsDropped(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.export.Claim(coreEvents)
		w.export.Claim(newEvents)
		alpha := w.bind("a", "alpha")
		w.start()
		cl := w.cluster("alpha")
		alpha.Unbind(w.export)
		pass(time.Second)
		alpha.Bind(w.export)
		pass(time.Second)

		recordBoth(cl, widget("x", "red"))
		pass(time.Minute)
		equal(t, len(alpha.List(coreEvents))+len(alpha.List(newEvents)), 0)
	})
}
