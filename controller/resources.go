package controller

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
)

// ForEachResource calls run, in a separate goroutine, for each resource of the factory's APIExport. The context of a call ends
// when the export no longer has the resource, or has it in a new version. Use it in a program that learns its types at run
// time, such as a sync agent:
//
//	err := controller.ForEachResource(ctx, f, func(ctx context.Context, resource schema.GroupVersionResource) error {
//		objects, err := informer.For[*unstructured.Unstructured](f, resource)
//		if err != nil {
//			return err
//		}
//		defer objects.Stop()
//		c, err := controller.New(f, resource.Resource, reconcilerOf(objects), controller.For(objects))
//		if err != nil {
//			return err
//		}
//		return c.Run(ctx)
//	})
//
// If run returns an error, the error is logged, and run is called again with backoff. Two calls for one resource never overlap.
// ForEachResource returns when ctx has ended and each call has returned. It returns earlier, with an error, if the factory
// stops or its source is not an APIExport.
//
// The resources are read from the tenants' APIBindings, so none is known until a workspace binds the export. They stay known
// when the last workspace unbinds. Claimed resources are not among them. For each resource, run receives the newest of the
// versions in which its objects have been stored. If the export stops serving that version, the call's context ends within
// about a minute.
func ForEachResource(ctx context.Context, f *informer.Factory, run func(context.Context, schema.GroupVersionResource) error) error {
	if sealed.Of(f) == nil || run == nil {
		return errors.New("the factory or the function given to ForEachResource is nil")
	}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stopAll := context.WithCancel(ctx)
	defer stopAll()
	calls := map[schema.GroupResource]*resourceCall{}
	return sealed.Of(f).WatchResources(ctx, func(resources []schema.GroupVersionResource) {
		for _, call := range calls {
			if !slices.Contains(resources, call.resource) {
				call.stop()
			}
		}
		for _, resource := range resources {
			previous := calls[resource.GroupResource()]
			if previous != nil && previous.ctx.Err() == nil {
				continue
			}
			call := &resourceCall{resource: resource, done: make(chan struct{})}
			call.ctx, call.stop = context.WithCancel(ctx)
			calls[resource.GroupResource()] = call
			running.Go(func() { call.persist(previous, run) })
		}
	})
}

// resourceCall runs the user's function for one version of a resource, for as long as the export has that version.
type resourceCall struct {
	resource schema.GroupVersionResource
	ctx      context.Context
	stop     context.CancelFunc
	done     chan struct{}
}

// persist calls run until it succeeds or the context ends. It first waits for previous, the last call for the same resource,
// which may be nil.
func (c *resourceCall) persist(previous *resourceCall, run func(context.Context, schema.GroupVersionResource) error) {
	defer close(c.done)
	if previous != nil {
		<-previous.done
	}
	backoff := wait.Backoff{Duration: time.Second, Factor: 2, Steps: math.MaxInt, Cap: time.Minute}
	_ = backoff.DelayFunc().Until(c.ctx, true, true, func(ctx context.Context) (bool, error) { // Its only error is the context's.
		if ctx.Err() != nil {
			return true, nil
		}
		err := run(ctx, c.resource)
		if err != nil && ctx.Err() == nil && !errors.Is(err, informer.ErrStopped) {
			klog.FromContext(ctx).Error(err, "The work for a resource failed; will retry", "resource", c.resource.GroupResource().String())
		}
		return err == nil, nil
	})
}
