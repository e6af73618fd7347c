package multicluster

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	eventsclient "k8s.io/client-go/kubernetes/typed/events/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/tools/reference"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/informer"
)

// broadcastLag is the time that an Event gets to pass through client-go's broadcaster, which does not tell when it has.
const broadcastLag = 100 * time.Millisecond

// recorders has what sends a workspace's Events, each made by its first Event. Workspaces share none, as
// Events are merged by their object's name.
type recorders struct {
	workspace *workspace

	mu     sync.Mutex
	core   map[string]record.EventRecorder // by component
	events events.EventBroadcaster
}

func (r *recorders) log() logr.Logger {
	return log.Log.WithName("events").WithValues("cluster", r.workspace.name)
}

// report says nothing once the workspace has left, as its Events are then of no use.
func (r *recorders) report(err error, reason string) {
	if r.workspace.ctx.Err() == nil {
		r.log().Error(err, "Cannot record an Event", "reason", reason)
	}
}

func (r *recorders) coreFor(component string) (record.EventRecorder, error) {
	w := r.workspace
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := w.ctx.Err(); err != nil || r.core[component] != nil {
		return r.core[component], err
	}
	recorder, err := controller.NewEventRecorder(log.IntoContext(w.ctx, r.log()), w.provider.factory, w.GetScheme(), component)
	if r.core == nil {
		r.core = map[string]record.EventRecorder{}
	}
	r.core[component] = recorder
	return recorder, err
}

func (r *recorders) broadcaster() (events.EventBroadcaster, error) {
	w := r.workspace
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := w.ctx.Err(); err != nil || r.events != nil {
		return r.events, err
	}
	client, err := eventsclient.NewForConfigAndClient(w.GetConfig(), w.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	r.events = events.NewBroadcaster(eventSink{&events.EventSinkImpl{Interface: client}, w.provider})
	err = r.events.StartRecordingToSinkWithContext(log.IntoContext(w.ctx, r.log()))
	context.AfterFunc(w.ctx, r.events.Shutdown)
	return r.events, err
}

// eventsRecorder records to events.k8s.io.
type eventsRecorder struct {
	recorders *recorders
	name      string
}

func (e eventsRecorder) Eventf(regarding, related runtime.Object, eventType, reason, action, note string, args ...any) {
	broadcaster, err := e.recorders.broadcaster()
	if err != nil {
		e.recorders.report(err, reason)
		return
	}
	p := e.recorders.workspace.provider
	p.eventsInFlight.Add(1)
	broadcaster.NewRecorder(p.scheme, e.name).Eventf(regarding, related, eventType, reason, action, note, args...)
	time.AfterFunc(broadcastLag, func() { p.eventsInFlight.Add(-1) })
}

// eventSink is below client-go's broadcaster, which logs and drops an Event for a StatusError, and retries any other error.
type eventSink struct {
	events.EventSink
	provider *Provider
}

func (s eventSink) Create(ctx context.Context, event *eventsv1.Event) (*eventsv1.Event, error) {
	return s.send(ctx, event, func() (*eventsv1.Event, error) { return s.EventSink.Create(ctx, event) })
}

func (s eventSink) Patch(ctx context.Context, event *eventsv1.Event, patch []byte) (*eventsv1.Event, error) {
	return s.send(ctx, event, func() (*eventsv1.Event, error) { return s.EventSink.Patch(ctx, event, patch) })
}

// send tries three times after a 403, as kcp refuses writes for a moment in a workspace that has just bound.
func (s eventSink) send(ctx context.Context, event *eventsv1.Event, write func() (*eventsv1.Event, error)) (written *eventsv1.Event, err error) {
	s.provider.eventsInFlight.Add(1)
	defer s.provider.eventsInFlight.Add(-1)
	stopped := wait.ExponentialBackoffWithContext(ctx, wait.Backoff{Duration: time.Second, Factor: 2, Steps: 3}, func(context.Context) (bool, error) {
		switch written, err = write(); {
		case namespaceIsGoing(err):
			written, err = event, nil
		case errors.Is(err, informer.ErrClaimNotAccepted):
			err = apierrors.NewForbidden(eventsv1.Resource("events"), event.Name, err)
		case apierrors.IsForbidden(err):
			return false, nil
		}
		return true, nil
	})
	return written, cmp.Or(err, stopped)
}

func namespaceIsGoing(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	isGone := ok && apierrors.IsNotFound(err) && status.ErrStatus.Details != nil && status.ErrStatus.Details.Kind == "namespaces"
	return isGone || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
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
	w := c.recorders.workspace
	recorder, err := c.recorders.coreFor(c.name)
	ref, refErr := reference.GetReference(w.GetScheme(), obj)
	if err := cmp.Or(err, refErr); err != nil {
		c.recorders.report(err, reason)
		return
	}
	// The Event belongs in this workspace, whichever one the object names.
	annotations = labels.Merge(annotations, labels.Set{logicalcluster.AnnotationKey: w.name.String()})
	recorder.AnnotatedEventf(ref, annotations, eventType, reason, format, args...)
}
