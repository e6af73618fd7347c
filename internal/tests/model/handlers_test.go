package model_test

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	kcpcache "github.com/kcp-dev/apimachinery/v2/pkg/cache"
	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/client-go/tools/cache"

	"github.com/shardwatch/shardwatch/informer"
)

// handler replays its events onto a map, and requires each to follow from the last.
type handler struct {
	*transcript
	name    string
	cluster string // empty for all
	typed   bool
	resync  time.Duration
	delay   time.Duration // of each call
	keeps   bool          // its events wait in kept to be judged
	// packed says that objects are equal, and not the same. saved allows a delete with no add.
	packed, saved bool
	// released has each key that a typed handler has heard to be released.
	released *sync.Map

	registration cache.ResourceEventHandlerRegistration
	remove       func()
	removed      bool
	busy         atomic.Bool

	mu          sync.Mutex
	objects     map[string]*widget
	pastInitial bool
	kept        []event
}

// event has no old object for an add, and no new one for a delete.
type event struct {
	at       time.Time
	old, new *widget
	released bool
}

func keyOf(obj *widget) string {
	return kcpcache.ToClusterAwareKey(logicalcluster.From(obj).String(), obj.Namespace, obj.Name)
}

func (w *widget) String() string {
	if w == nil {
		return "nothing"
	}
	return fmt.Sprintf("#%d@%s", w.Write, w.ResourceVersion)
}

func (w *world) addHandler(s step) {
	h := &handler{name: fmt.Sprint("handler ", len(w.handlers))}
	switch s.choose(4) {
	case 0:
		h.typed = true
	case 1, 2:
		h.cluster = workspaceNames[s.Workspace]
	}
	if !h.typed && s.choose(4) == 0 {
		h.resync = 45 * time.Second
	}
	if s.choose(3) == 0 {
		h.delay = time.Second
	}
	w.logf("add %s: cluster %q, typed %t, resync %v, delay %v", h.name, h.cluster, h.typed, h.resync, h.delay)
	w.register(h)
}

func (w *world) register(h *handler) *handler {
	h.packed, h.saved, h.released = w.Packing, w.Saved, w.released
	h.transcript, h.objects = w.transcript, map[string]*widget{}
	ctx, cancel := context.WithCancel(context.Background())
	h.remove = cancel
	var err error
	switch all := w.informer.Informer(); {
	case h.typed:
		h.registration, err = w.informer.AddHandler(ctx, informer.Handler[*widget]{
			OnAdd:    func(obj *widget, initial bool) { h.OnAdd(obj, initial) },
			OnUpdate: func(old, obj *widget) { h.OnUpdate(old, obj) },
			OnDelete: func(obj *widget) { h.OnDelete(obj) },
			OnRelease: func(obj *widget) {
				h.released.Store(keyOf(obj), nil)
				h.apply(obj, nil, true)
			},
		})
	case h.cluster != "":
		h.registration, err = all.ClusterWithContext(ctx, logicalcluster.Name(h.cluster)).
			AddEventHandlerWithOptions(h, cache.HandlerOptions{ResyncPeriod: &h.resync})
	default:
		h.registration, err = all.AddEventHandlerWithResyncPeriod(h, h.resync)
		h.remove = func() { must(w.t, all.RemoveEventHandler(h.registration)) }
	}
	must(w.t, err)
	w.handlers = append(w.handlers, h)
	return h
}

func (w *world) dropHandler(s step) {
	live := slices.DeleteFunc(slices.Clone(w.handlers), func(h *handler) bool { return h.removed || h == w.witness })
	if len(live) > 0 {
		h := live[s.choose(len(live))]
		w.logf("drop %s", h.name)
		h.removed = true
		h.remove()
	}
}

// ended reports whether the informer says that the handler's last call has returned.
func (h *handler) ended() bool {
	select {
	case <-h.registration.(*informer.Registration).ShutdownChan():
		return true
	default:
		return false
	}
}

func (h *handler) OnAdd(obj any, initial bool) {
	h.apply(nil, obj.(*widget), false)
	h.mu.Lock()
	defer h.mu.Unlock()
	if initial && h.pastInitial {
		h.failf("initial adds come first", "%s heard of %s", h.name, keyOf(obj.(*widget)))
	}
	h.pastInitial = !initial
}

func (h *handler) OnUpdate(old, obj any) { h.apply(old.(*widget), obj.(*widget), false) }

func (h *handler) OnDelete(obj any) {
	if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
		if obj = tombstone.Obj; tombstone.Key != keyOf(obj.(*widget)) {
			h.failf("a tombstone has kcp's key", "%s got %q", h.name, tombstone.Key)
		}
	}
	h.apply(obj.(*widget), nil, false)
}

func (h *handler) apply(old, obj *widget, released bool) {
	if h.busy.Swap(true) {
		h.failf("a handler gets one call at a time", "%s", h.name)
	}
	defer h.busy.Store(false)
	time.Sleep(h.delay)

	h.mu.Lock()
	defer h.mu.Unlock()
	subject := obj
	if obj == nil {
		subject = old
	}
	key := keyOf(subject)
	if h.keeps {
		h.logf("    %s: %v -> %v, released: %t", key, old, obj, released)
		h.kept = append(h.kept, event{time.Now(), old, obj, released})
	}
	if h.cluster != "" && h.cluster != logicalcluster.From(subject).String() {
		h.failf("a scoped handler hears only of its cluster", "%s heard of %s", h.name, key)
	}
	had := h.objects[key]
	follows := had == old || h.packed && reflect.DeepEqual(had, old) || old == nil && h.missedRelease(key)
	if obj == nil {
		// A delete has the final state, which may be a new one.
		follows = had != nil && had.UID == old.UID || h.saved && (had == nil || h.missedRelease(key))
		delete(h.objects, key)
	} else {
		h.objects[key] = obj
	}
	if !follows {
		h.failf("each event follows from the last", "%s had %v for %s, and heard %v -> %v", h.name, had, key, old, obj)
	}
}

// missedRelease reports whether the handler may still have an object that has left the cache.
// client-go's handlers do not hear of a release.
func (h *handler) missedRelease(key string) bool {
	_, released := h.released.Load(key)
	return released && !h.typed
}
