package multicluster_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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

func (w *world) claimEvents() {
	w.export.Claim(coreEvents)
	w.export.Claim(newEvents)
}

// refuseEventsOnce gives the next Event of each API a 403, as kcp does in a workspace that has just bound.
func (w *world) refuseEventsOnce(shard string) {
	for _, resource := range []schema.GroupVersionResource{coreEvents, newEvents} {
		w.kcp.Shard(shard).Fail(http.StatusForbidden, fake.Only(resource), fake.Times(1))
	}
}

func texts(ws *fake.Workspace, resource schema.GroupVersionResource, field string) (found []any) {
	for _, event := range ws.List(resource) {
		found = append(found, event.Object[field])
	}
	return found
}

func TestEventsGoToTheirOwnWorkspace(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.claimEvents()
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
		w.claimEvents()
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
		w.claimEvents()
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

func TestAnEventIsSentAgainAfterA403(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.claimEvents()
		beta := w.bind("b", "beta")
		w.start()
		w.refuseEventsOnce("b")
		recordBoth(w.cluster("beta"), widget("x", "red"))
		pass(2 * time.Second)
		equal(t, []int{len(beta.List(coreEvents)), len(beta.List(newEvents))}, []int{1, 1})
	})
}

func TestARefusedEventIsAnErrorUnlessItsNamespaceIsBeingDeleted(t *testing.T) {
	for cause, want := range map[metav1.CauseType]int{corev1.NamespaceTerminatingCause: 0, metav1.CauseTypeForbidden: 2} {
		t.Run(string(cause), func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				w.claimEvents()
				w.bind("b", "beta")
				w.kcp.Shard("b").Intercept(func(out http.ResponseWriter, _ *http.Request, _ http.Handler) {
					status := apierrors.NewForbidden(coreEvents.GroupResource(), "x", errors.New("no")).ErrStatus
					status.Kind, status.APIVersion, status.Details.Causes = "Status", "v1", []metav1.StatusCause{{Type: cause}}
					out.Header().Set("Content-Type", "application/json")
					out.WriteHeader(http.StatusForbidden)
					_ = json.NewEncoder(out).Encode(status) // The client reports a broken response.
				}, fake.Only(coreEvents), fake.Only(newEvents))
				w.start()
				eventErrors.take()
				recordBoth(w.cluster("beta"), widget("x", "red"))
				pass(time.Minute)
				equal(t, len(eventErrors.take()), want)
			})
		})
	}
}

func TestAnEventCanBeAboutAReference(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.claimEvents()
		beta := w.bind("b", "beta")
		w.start()
		about := &corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: "default", Name: "x", UID: "1"}
		w.cluster("beta").GetEventRecorderFor("painter").Event(about, corev1.EventTypeNormal, "Painted", "red") //nolint:staticcheck // Reconcilers still use it.
		pass(time.Second)
		equal(t, texts(beta, coreEvents, "involvedObject"), []any{map[string]any{"apiVersion": "v1", "kind": "Pod", "namespace": "default", "name": "x", "uid": "1"}})
	})
}
