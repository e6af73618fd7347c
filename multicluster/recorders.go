package multicluster

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	eventsclient "k8s.io/client-go/kubernetes/typed/events/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// recorders has a workspace's broadcaster for each API of events, started by the
// first event. Workspaces share none: a broadcaster merges events by their
// object's name, and the core one retries an event before it sends the next.
type recorders struct {
	workspace *workspace

	mu     sync.Mutex
	core   record.EventBroadcaster
	events events.EventBroadcaster
}

// stop comes after the workspace's context has ended. Unsent events are dropped.
func (r *recorders) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.core != nil {
		r.core.Shutdown()
	}
	if r.events != nil {
		r.events.Shutdown()
	}
}

// running returns the broadcaster in slot, and starts it if need be. It reports
// false once the workspace has left.
func running[B comparable](r *recorders, slot *B, start func(context.Context, *workspace) (B, error)) (none B, ok bool) {
	w := r.workspace
	r.mu.Lock()
	defer r.mu.Unlock()
	if w.ctx.Err() != nil {
		return none, false
	}
	if *slot == none {
		logger := log.Log.WithName("events").WithValues("cluster", w.name)
		broadcaster, err := start(log.IntoContext(w.ctx, logger), w)
		if err != nil {
			logger.Error(err, "Cannot record events")
			return none, false
		}
		*slot = broadcaster
	}
	return *slot, true
}

func startCore(ctx context.Context, w *workspace) (record.EventBroadcaster, error) {
	client, err := coreclient.NewForConfigAndClient(w.GetConfig(), within(ctx, w.GetHTTPClient()))
	if err != nil {
		return nil, err
	}
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(&coreclient.EventSinkImpl{Interface: client.Events("")})
	return broadcaster, nil
}

func startEvents(ctx context.Context, w *workspace) (events.EventBroadcaster, error) {
	client, err := eventsclient.NewForConfigAndClient(w.GetConfig(), w.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	broadcaster := events.NewBroadcaster(&events.EventSinkImpl{Interface: client})
	if err := broadcaster.StartRecordingToSinkWithContext(ctx); err != nil {
		broadcaster.Shutdown()
		return nil, err
	}
	return broadcaster, nil
}

// eventsRecorder records to events.k8s.io.
type eventsRecorder struct {
	recorders *recorders
	name      string
}

func (e eventsRecorder) Eventf(regarding, related runtime.Object, eventType, reason, action, note string, args ...any) {
	if broadcaster, ok := running(e.recorders, &e.recorders.events, startEvents); ok {
		broadcaster.NewRecorder(e.recorders.workspace.GetScheme(), e.name).Eventf(regarding, related, eventType, reason, action, note, args...)
	}
}

// coreRecorder records to the core group.
type coreRecorder struct {
	recorders *recorders
	name      string
}

func (c coreRecorder) Event(obj runtime.Object, eventType, reason, message string) {
	c.AnnotatedEventf(obj, nil, eventType, reason, "%s", message)
}

func (c coreRecorder) Eventf(obj runtime.Object, eventType, reason, format string, args ...any) {
	c.AnnotatedEventf(obj, nil, eventType, reason, format, args...)
}

func (c coreRecorder) AnnotatedEventf(obj runtime.Object, annotations map[string]string, eventType, reason, format string, args ...any) {
	if broadcaster, ok := running(c.recorders, &c.recorders.core, startCore); ok {
		recorder := broadcaster.NewRecorder(c.recorders.workspace.GetScheme(), corev1.EventSource{Component: c.name})
		recorder.AnnotatedEventf(obj, annotations, eventType, reason, format, args...)
	}
}
