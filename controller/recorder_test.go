package controller_test

import (
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/shardwatch/shardwatch/client"
	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
)

var events = corev1.SchemeGroupVersion.WithResource("events")

func eventsIn(ws *fake.Workspace) (lines []string) {
	for _, event := range ws.List(events) {
		lines = append(lines, fmt.Sprint(event.Object["message"], " x", event.Object["count"]))
	}
	return lines
}

func TestEventsGoToTheirWorkspaceAndWaitForNoOther(t *testing.T) {
	bubble(t, func(r *rig) {
		r.export.Claim(events)
		a, b := r.alpha.Create(widgets.New("default", "x")), r.beta.Create(widgets.New("default", "x"))
		recorder := must(controller.NewEventRecorder(r.ctx, r.factory, nil, "widgets"))
		r.kcp.Shard("b").Fail(http.StatusServiceUnavailable, fake.Only(events))
		recorder.Eventf(b, corev1.EventTypeWarning, "Short", "%d are missing", 2)
		recorder.Event(a, corev1.EventTypeNormal, "Done", "100%d done")
		recorder.Event(a, corev1.EventTypeNormal, "Done", "100%d done")
		pass(time.Millisecond)
		equal(r, "alpha's", eventsIn(r.alpha), []string{"100%d done x2"})
		r.kcp.Shard("b").Heal()
		pass(5 * time.Second)
		equal(r, "beta's", eventsIn(r.beta), []string{"2 are missing x1"})
		equal(r, "logs", r.logs.take(), nil)
	})
}

func TestAnEventThatCannotBeSentIsLogged(t *testing.T) {
	bubble(t, func(r *rig) {
		x := r.alpha.Create(widgets.New("default", "x"))
		recorder := must(controller.NewEventRecorder(r.ctx, r.factory, nil, "widgets"))
		recorder.Event(x, "Info", "Done", "done")
		mentions(r, r.logs.take(), "Normal or Warning")
		recorder.Event(widgets.New("default", "y"), corev1.EventTypeNormal, "Done", "done")
		mentions(r, r.logs.take(), "no annotation kcp.io/cluster")
		recorder.Event(x, corev1.EventTypeNormal, "Done", "the export claims no Events")
		pass(5 * time.Second) // A refusal can be that of a binding which is not ready yet.
		mentions(r, r.logs.take(), "Cannot send an Event", "alpha")
	})
}

func TestAnEventIsSentAgainToAWorkspaceThatHasJustBound(t *testing.T) {
	bubble(t, func(r *rig) {
		events := corev1.SchemeGroupVersion.WithResource("events")
		r.export.Claim(events)
		recorder, delta := must(controller.NewEventRecorder(r.ctx, r.factory, nil, "widgets")), r.kcp.Shard("a").Workspace("root:delta")
		delta.BeginBind(r.export)
		pass(0)
		recorder.Event(delta.Create(secrets.New("default", "x")), corev1.EventTypeNormal, "Seen", "for the first time")
		pass(1500 * time.Millisecond)
		delta.Bind(r.export)
		pass(time.Minute)
		equal(r, "Events", len(delta.List(events)), 1)
		equal(r, "logs", r.logs.take(), nil)
	})
}

func TestAnEventInANamespaceThatIsBeingDeletedIsDroppedQuietly(t *testing.T) {
	bubble(t, func(r *rig) {
		events := corev1.SchemeGroupVersion.WithResource("events")
		r.export.Claim(events)
		var requests atomic.Int64
		r.alpha.Shard().Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			requests.Add(1)
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusForbidden)
			must(io.WriteString(w, `{"kind":"Status","apiVersion":"v1","status":"Failure","code":403,"reason":"Forbidden","details":{"causes":[{"reason":"NamespaceTerminating"}]}}`))
		}, fake.Only(events))
		must(controller.NewEventRecorder(r.ctx, r.factory, nil, "widgets")).Event(r.alpha.Create(widgets.New("default", "x")), corev1.EventTypeNormal, "Released", "done")
		pass(time.Minute)
		equal(r, "requests", requests.Load(), 1)
		equal(r, "logs", r.logs.take(), nil)
	})
}

type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
}

func (w *Widget) DeepCopyObject() runtime.Object { return &Widget{w.TypeMeta, *w.DeepCopy()} }

func TestAnEventAboutAGoTypeNeedsNoScheme(t *testing.T) {
	bubble(t, func(r *rig) {
		events := corev1.SchemeGroupVersion.WithResource("events")
		r.export.Claim(events)
		r.alpha.Create(widgets.New("default", "x"))
		x := must(client.For(must(informer.For[*Widget](r.factory, widgets.GVR))).Get(r.ctx, "alpha|default/x"))
		must(controller.NewEventRecorder(r.ctx, r.factory, nil, "widgets")).Event(x, corev1.EventTypeNormal, "Made", "done")
		pass(time.Second)
		mentions(r, r.alpha.List(events)[0].Object["involvedObject"], "apiVersion:demo.example/v1", "kind:Widget")
	})
}

func TestAnEventAboutAReferenceGoesToTheWorkspaceOfItsAnnotation(t *testing.T) {
	bubble(t, func(r *rig) {
		events := corev1.SchemeGroupVersion.WithResource("events")
		r.export.Claim(events)
		about := &corev1.ObjectReference{APIVersion: "demo.example/v1", Kind: "Widget", Namespace: "default", Name: "x", FieldPath: "spec.size"}
		recorder := must(controller.NewEventRecorder(r.ctx, r.factory, nil, "widgets"))
		recorder.AnnotatedEventf(about, map[string]string{"kcp.io/cluster": "beta"}, corev1.EventTypeNormal, "Made", "done")
		pass(time.Second)
		mentions(r, r.beta.List(events)[0].Object["involvedObject"], "fieldPath:spec.size")
	})
}
