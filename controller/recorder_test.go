package controller_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/fake"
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
