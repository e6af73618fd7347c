package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes/scheme"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	recordutil "k8s.io/client-go/tools/record/util"
	"k8s.io/client-go/tools/reference"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/private"
)

const (
	// eventBacklog is how many Events may wait for one workspace.
	eventBacklog   = 1000
	eventTimeout   = 10 * time.Second
	mostTries      = 6
	forbiddenTries = 3
)

// NewEventRecorder returns a recorder that writes each Event, of the core group, to the workspace of its object. The export
// must have a permission claim on events, with the verbs create and patch. component names the controller in the Events.
//
// An ObjectReference names no workspace. To record an Event about one, call AnnotatedEventf with the annotation kcp.io/cluster.
//
// The recorder knows the kinds of client-go's types, and of each Go type that the factory has an informer for. For any other
// object whose kind is not set, pass a scheme as kinds. That scheme replaces client-go's.
//
// Events are sent in the background, and are merged and rate-limited as in client-go. The Events of one workspace never wait
// for those of another. An Event that cannot be sent is logged and dropped. The recorder keeps sending for 10 s after ctx has
// ended, and the factory's shutdown waits for it, so that the Events of the last reconciles are not lost.
func NewEventRecorder(ctx context.Context, f *informer.Factory, kinds *runtime.Scheme, component string) (record.EventRecorder, error) {
	if sealed.Of(f) == nil || component == "" {
		return nil, errors.New("a recorder needs a factory and the name of a component")
	}
	r := &recorder{
		factory: f, config: f.Config(), scheme: cmp.Or(kinds, scheme.Scheme), component: component,
		correlator: record.NewEventCorrelator(clock.RealClock{}), waiting: map[logicalcluster.Name][]*corev1.Event{},
	}
	var stop context.CancelFunc
	r.ctx, stop = context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() { time.AfterFunc(2*private.StopGrace, stop) })
	r.config.ContentType = runtime.ContentTypeJSON // A virtual workspace speaks nothing else.
	var err error
	r.client, err = rest.HTTPClientFor(r.config)
	if err != nil {
		return nil, err
	}
	return r, nil
}

// recorder is not one of client-go's, whose single goroutine would wait for a shard that
// is down, and of which one for each workspace would cost five goroutines for good.
type recorder struct {
	ctx       context.Context
	factory   *informer.Factory
	config    *rest.Config
	client    *http.Client
	scheme    *runtime.Scheme
	component string
	// correlator tells workspaces apart, as it files Events by their object's UID.
	correlator *record.EventCorrelator

	count atomic.Int64 // keeps the names of two Events of one instant apart

	mu      sync.Mutex
	waiting map[logicalcluster.Name][]*corev1.Event // each has a goroutine that sends them
}

func (r *recorder) Event(obj runtime.Object, eventType, reason, message string) {
	r.AnnotatedEventf(obj, nil, eventType, reason, "%s", message)
}

func (r *recorder) Eventf(obj runtime.Object, eventType, reason, format string, args ...any) {
	r.AnnotatedEventf(obj, nil, eventType, reason, format, args...)
}

func (r *recorder) AnnotatedEventf(obj runtime.Object, annotations map[string]string, eventType, reason, format string, args ...any) {
	if err := r.record(obj, annotations, eventType, reason, fmt.Sprintf(format, args...)); err != nil {
		klog.FromContext(r.ctx).Error(err, "Cannot record an Event", "reason", reason)
	}
}

func (r *recorder) record(obj runtime.Object, annotations map[string]string, eventType, reason, message string) error {
	about, err := reference.GetReference(r.scheme, obj)
	if kind := sealed.Of(r.factory).KindOf(obj); err != nil && !kind.Empty() {
		obj = obj.DeepCopyObject()
		obj.GetObjectKind().SetGroupVersionKind(kind)
		about, err = reference.GetReference(r.scheme, obj)
	}
	if err != nil {
		return err
	}
	if !recordutil.ValidateEventType(eventType) {
		return fmt.Errorf("the type is %q: want Normal or Warning", eventType)
	}
	cluster, now := logicalcluster.Name(annotations[logicalcluster.AnnotationKey]), metav1.Now()
	if object, hasMetadata := obj.(metav1.Object); hasMetadata {
		cluster = cmp.Or(logicalcluster.From(object), cluster)
	}
	if sealed.Of(r.factory).IsOneCluster() {
		cluster = ""
	} else if cluster == "" {
		return fmt.Errorf("the object %q has no annotation %s to name its workspace", about.Name, logicalcluster.AnnotationKey)
	}
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{
			Name: recordutil.GenerateEventName(about.Name, now.UnixNano()+r.count.Add(1)), Namespace: cmp.Or(about.Namespace, metav1.NamespaceDefault), Annotations: annotations,
		},
		InvolvedObject: *about, Type: eventType, Reason: reason, Message: message, Count: 1, FirstTimestamp: now, LastTimestamp: now,
		Source: corev1.EventSource{Component: r.component}, ReportingController: r.component,
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	waiting, sending := r.waiting[cluster]
	if len(waiting) >= eventBacklog {
		return fmt.Errorf("%d are waiting for workspace %q already", len(waiting), cluster)
	}
	r.waiting[cluster] = append(waiting, event)
	if !sending {
		go r.sendAll(cluster, sealed.Of(r.factory).Hold())
	}
	return nil
}

func (r *recorder) next(cluster logicalcluster.Name) *corev1.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	waiting := r.waiting[cluster]
	if len(waiting) == 0 {
		delete(r.waiting, cluster)
		return nil
	}
	r.waiting[cluster] = waiting[1:]
	return waiting[0]
}

func (r *recorder) sendAll(cluster logicalcluster.Name, release func()) {
	defer release()
	config := rest.CopyConfig(r.config)
	if cluster != "" {
		config.Host += cluster.Path().RequestPath()
	}
	client, clientErr := coreclient.NewForConfigAndClient(config, r.client)
	for event := r.next(cluster); event != nil; event = r.next(cluster) {
		err := clientErr
		if err == nil {
			err = r.send(client.Events(event.Namespace), event)
		}
		if err != nil && !isPointless(err) {
			klog.FromContext(r.ctx).Error(err, "Cannot send an Event", "cluster", cluster, "object", event.InvolvedObject.Name, "reason", event.Reason)
		}
	}
}

// isPointless reports whether an error means that the Event is not needed: its workspace is gone or has left the source, or its
// namespace is being deleted or is gone.
func isPointless(err error) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	namespaceIsGone := answered && apierrors.IsNotFound(err) && status.ErrStatus.Details != nil && status.ErrStatus.Details.Kind == "namespaces"
	return isEnd(err) || namespaceIsGone || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
}

// isWorthRepeating reports whether to retry after so many tries. A 403 is retried too, because kcp refuses writes for a moment
// after it exposes the objects of a new binding.
func isWorthRepeating(err error, tries int) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	switch {
	case isPointless(err), errors.Is(err, informer.ErrStopped), errors.Is(err, informer.ErrClaimNotAccepted):
		return false
	case apierrors.IsForbidden(err):
		return tries < forbiddenTries
	}
	return tries < mostTries && (!answered || status.ErrStatus.Code >= http.StatusTooManyRequests)
}

func (r *recorder) send(client coreclient.EventInterface, event *corev1.Event) error {
	merged, err := r.correlator.EventCorrelate(event)
	if err != nil || merged.Skip {
		return err
	}
	backoff := wait.Backoff{Duration: time.Second, Factor: 2, Jitter: 0.2, Steps: mostTries}
	for tries := 1; ; tries++ {
		if err = r.write(r.ctx, client, merged); err == nil || !isWorthRepeating(err, tries) {
			return err
		}
		select {
		case <-time.After(backoff.Step()):
		case <-r.ctx.Done():
			return err
		case <-sealed.Of(r.factory).Stopped():
			return err
		}
	}
}

func (r *recorder) write(ctx context.Context, client coreclient.EventInterface, merged *record.EventCorrelateResult) (err error) {
	ctx, cancel := context.WithTimeout(ctx, eventTimeout)
	defer cancel()
	var written *corev1.Event
	event := merged.Event
	if event.Count > 1 {
		written, err = client.Patch(ctx, event.Name, types.StrategicMergePatchType, merged.Patch, metav1.PatchOptions{})
	}
	if event.Count == 1 || apierrors.IsNotFound(err) {
		event.ResourceVersion = ""
		written, err = client.Create(ctx, event, metav1.CreateOptions{})
	}
	if err == nil {
		r.correlator.UpdateState(written)
	}
	return err
}
