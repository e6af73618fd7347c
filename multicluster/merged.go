package multicluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/shardwatch/shardwatch/informer"
)

// GetInformer returns the informer of a type for all workspaces, for example for a source.Informer. The caches of the
// workspaces read from the same informer. logicalcluster.From returns each object's workspace.
//
// It can be called at any time, and does not wait. While no workspace is bound, the informer is synced and empty.
func (p *Provider) GetInformer(obj client.Object) (cache.Informer, error) {
	f, err := formOf(p.scheme, obj)
	if err != nil {
		return nil, err
	}
	running := p.resources.running(f)
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.awaited[f] != nil: // It has the registrations of the early handlers.
	case running != nil:
		return running.informer.Informer(), nil
	default:
		ctx, stop := context.WithCancel(p.ctx)
		a := &awaitedInformer{ctx: ctx, empty: newLatch(f.gvk.Kind), synced: newLatch(f.gvk.Kind), handlers: map[*latch]*awaitedHandler{}}
		p.awaited[f] = a
		// It ends with the provider or with the factory, whichever stops first.
		go func() {
			defer stop()
			p.await(f, a)
		}()
	}
	return p.awaited[f], nil
}

// awaitRetry is how often the informer of a type is tried while it cannot start.
const awaitRetry = time.Second

func (p *Provider) await(f form, a *awaitedInformer) {
	ctx, cancel := context.WithCancel(p.ctx)
	defer cancel()
	added := make(chan struct{}, 1)
	handler, err := p.workspaces.AddHandler(ctx, informer.Handler[informer.Workspace]{OnAdd: func(informer.Workspace, bool) {
		select {
		case added <- struct{}{}:
		default:
		}
	}})
	if err != nil {
		return
	}
	for logged := false; ; {
		r, err := p.resource(ctx, f)
		var retry <-chan time.Time
		switch {
		case r != nil:
			a.attach(r.informer.Informer())
			<-handler.ShutdownChan()
			return
		case err == nil:
			a.markEmpty()
		default:
			if retry = time.After(awaitRetry); !logged && ctx.Err() == nil && !errors.Is(err, informer.ErrNotSynced) {
				logged = true
				log.Log.WithName("shardwatch").Error(err, "Cannot start an informer yet", "kind", f.gvk.Kind)
			}
		}
		select {
		case <-added:
		case <-retry:
		case <-handler.ShutdownChan():
			return
		}
	}
}

// latch is a toolscache.DoneChecker, and a registration that has nothing else.
type latch struct {
	name string
	done chan struct{}
	open func()
}

func newLatch(name string) *latch {
	l := &latch{name: name, done: make(chan struct{})}
	l.open = sync.OnceFunc(func() { close(l.done) })
	return l
}

func (l *latch) Name() string                             { return l.name }
func (l *latch) Done() <-chan struct{}                    { return l.done }
func (l *latch) HasSynced() bool                          { return toolscache.IsDone(l) }
func (l *latch) HasSyncedChecker() toolscache.DoneChecker { return l }

// follow opens the latch when another is, unless ctx ends first.
func (l *latch) follow(ctx context.Context, other toolscache.DoneChecker) {
	go func() {
		select {
		case <-other.Done():
			l.open()
		case <-ctx.Done():
		}
	}()
}

// awaitedInformer stands in for an informer that needs a workspace's discovery to start.
type awaitedInformer struct {
	ctx           context.Context
	empty, synced *latch

	mu       sync.Mutex
	started  cache.Informer // nil until then
	indexers []toolscache.Indexers
	handlers map[*latch]*awaitedHandler
}

type awaitedHandler struct {
	add   func(cache.Informer) (toolscache.ResourceEventHandlerRegistration, error)
	added toolscache.ResourceEventHandlerRegistration
}

func (a *awaitedInformer) markEmpty() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.empty.open()
	a.synced.open()
	for l := range a.handlers {
		l.open()
	}
}

func (a *awaitedInformer) attach(started cache.Informer) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.started = started
	a.synced.follow(a.ctx, started.HasSyncedChecker())
	// These fail only once the informer has stopped.
	for _, indexers := range a.indexers {
		_ = started.AddIndexers(indexers)
	}
	for l, h := range a.handlers {
		if added, err := h.add(started); err == nil {
			h.added = added
			l.follow(a.ctx, added.HasSyncedChecker())
		}
	}
}

func (a *awaitedInformer) AddEventHandlerWithOptions(handler toolscache.ResourceEventHandler, options toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.started != nil:
		return a.started.AddEventHandlerWithOptions(handler, options)
	case handler == nil:
		return nil, errors.New("the handler is nil")
	case a.ctx.Err() != nil:
		return nil, fmt.Errorf("handler was not added to shared informer because it has stopped already: the provider has %w", informer.ErrStopped)
	}
	l := newLatch("handler of " + a.synced.name)
	if a.empty.HasSynced() {
		l.open()
	}
	a.handlers[l] = &awaitedHandler{add: func(i cache.Informer) (toolscache.ResourceEventHandlerRegistration, error) {
		return i.AddEventHandlerWithOptions(handler, options)
	}}
	return l, nil
}

func (a *awaitedInformer) AddEventHandler(handler toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return a.AddEventHandlerWithOptions(handler, toolscache.HandlerOptions{})
}

func (a *awaitedInformer) AddEventHandlerWithResyncPeriod(handler toolscache.ResourceEventHandler, period time.Duration) (toolscache.ResourceEventHandlerRegistration, error) {
	return a.AddEventHandlerWithOptions(handler, toolscache.HandlerOptions{ResyncPeriod: &period})
}

func (a *awaitedInformer) RemoveEventHandler(handle toolscache.ResourceEventHandlerRegistration) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if l, early := handle.(*latch); early {
		h := a.handlers[l]
		if delete(a.handlers, l); h == nil || h.added == nil {
			return nil
		}
		handle = h.added
	}
	if a.started == nil {
		return fmt.Errorf("a %T is not a registration of this informer", handle)
	}
	return a.started.RemoveEventHandler(handle)
}

func (a *awaitedInformer) AddIndexers(indexers toolscache.Indexers) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.started != nil {
		return a.started.AddIndexers(indexers)
	}
	a.indexers = append(a.indexers, indexers)
	return nil
}

func (a *awaitedInformer) HasSynced() bool                          { return a.synced.HasSynced() }
func (a *awaitedInformer) HasSyncedChecker() toolscache.DoneChecker { return a.synced }
func (a *awaitedInformer) IsStopped() bool                          { return a.ctx.Err() != nil }
