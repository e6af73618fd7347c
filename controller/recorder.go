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
	"k8s.io/apimachinery/pkg/api/meta"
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
)

const (
	// eventBacklog is how many Events may wait for one workspace.
	eventBacklog = 1000
	eventTimeout = 10 * time.Second
)

// NewEventRecorder returns a recorder that writes each Event, of the core group, to the
// workspace of its object. The export must claim events, with the verbs create and patch.
//
// kinds gives the kind of objects that do not carry theirs, as typed ones from the cache
// do not. nil means client-go's scheme. component names the controller in the Events.
//
// Events are sent in the background until ctx ends, and merged and limited as by client-go.
// One workspace's never wait for another's. One that cannot be sent is logged and dropped.
func NewEventRecorder(ctx context.Context, f *informer.Factory, kinds *runtime.Scheme, component string) (record.EventRecorder, error) {
	if f == nil || component == "" {
		return nil, errors.New("a recorder needs a factory and the name of a component")
	}
	r := &recorder{
		ctx: ctx, config: f.Config(), scheme: cmp.Or(kinds, scheme.Scheme), component: component,
		correlator: record.NewEventCorrelator(clock.RealClock{}), waiting: map[logicalcluster.Name][]*corev1.Event{},
	}
	r.config.ContentType = runtime.ContentTypeJSON // A virtual workspace speaks nothing else.
	var err error
	if r.client, err = rest.HTTPClientFor(r.config); err != nil {
		return nil, err
	}
	return r, nil
}

// recorder is not one of client-go's, whose single goroutine would wait for a shard that
// is down, and of which one for each workspace would cost five goroutines for good.
type recorder struct {
	ctx       context.Context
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
	if err != nil {
		return err
	}
	object, err := meta.Accessor(obj)
	if err != nil {
		return err
	}
	if !recordutil.ValidateEventType(eventType) {
		return fmt.Errorf("the type is %q: want Normal or Warning", eventType)
	}
	cluster, now := logicalcluster.From(object), metav1.Now()
	if cluster == "" {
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
	if r.waiting[cluster] = append(waiting, event); !sending {
		go r.sendAll(cluster)
	}
	return nil
}

func (r *recorder) next(cluster logicalcluster.Name) *corev1.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	waiting := r.waiting[cluster]
	if len(waiting) == 0 || r.ctx.Err() != nil {
		delete(r.waiting, cluster)
		return nil
	}
	r.waiting[cluster] = waiting[1:]
	return waiting[0]
}

func (r *recorder) sendAll(cluster logicalcluster.Name) {
	config := rest.CopyConfig(r.config)
	config.Host += cluster.Path().RequestPath()
	client, clientErr := coreclient.NewForConfigAndClient(config, r.client)
	for event := r.next(cluster); event != nil; event = r.next(cluster) {
		err := clientErr
		if err == nil {
			err = r.send(client.Events(event.Namespace), event)
		}
		if err != nil && r.ctx.Err() == nil && !isPointless(err) {
			klog.FromContext(r.ctx).Error(err, "Cannot send an Event", "cluster", cluster, "object", event.InvolvedObject.Name, "reason", event.Reason)
		}
	}
}

// isPointless is for a workspace that is no longer this replica's business.
func isPointless(err error) bool {
	return errors.Is(err, informer.ErrWorkspaceGone) || errors.Is(err, informer.ErrNotOwned) || errors.Is(err, informer.ErrStopped)
}

func (r *recorder) send(client coreclient.EventInterface, event *corev1.Event) error {
	merged, err := r.correlator.EventCorrelate(event)
	if err != nil || merged.Skip {
		return err
	}
	var last error
	_ = wait.ExponentialBackoffWithContext(r.ctx, wait.Backoff{Duration: time.Second, Factor: 2, Jitter: 0.2, Steps: 6}, func(ctx context.Context) (bool, error) {
		last = r.write(ctx, client, merged)
		status, answered := errors.AsType[*apierrors.StatusError](last)
		return last == nil || isPointless(last) || answered && status.ErrStatus.Code < http.StatusTooManyRequests, nil
	}) // Its own error says less than the last attempt's.
	return last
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
