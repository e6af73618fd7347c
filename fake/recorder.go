package fake

import (
	"context"
	"fmt"
	"slices"
	"sync"

	kcpcache "github.com/kcp-dev/apimachinery/v2/pkg/cache"
	"k8s.io/client-go/tools/cache"
)

// Recorder is an event handler that records each call as a short string: "add", "update" or "delete", a space, and kcp's key
// for the object, as in "add alpha|default/x". The zero value is ready for use.
type Recorder struct {
	mu      sync.Mutex
	events  []string
	changed chan struct{} // made by a waiter, closed by the next event
}

var _ cache.ResourceEventHandler = (*Recorder)(nil)

// OnAdd records an add.
func (r *Recorder) OnAdd(obj any, _ bool) { r.note("add", obj) }

// OnUpdate records an update.
func (r *Recorder) OnUpdate(_, obj any) { r.note("update", obj) }

// OnDelete records a delete. For a tombstone it uses the tombstone's key.
func (r *Recorder) OnDelete(obj any) { r.note("delete", obj) }

func (r *Recorder) note(verb string, obj any) {
	key, err := kcpcache.DeletionHandlingMetaClusterNamespaceKeyFunc(obj)
	if err != nil {
		key = fmt.Sprintf("(a %T has no key)", obj)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, verb+" "+key)
	if r.changed != nil {
		close(r.changed)
		r.changed = nil
	}
}

// Take removes and returns the events so far, oldest first, or nil if there are
// none. Under testing/synctest, call synctest.Wait first.
func (r *Recorder) Take() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	events := r.events
	r.events = nil
	return events
}

// Next waits for n events, and removes and returns the oldest n. If ctx ends first, it removes none, and the error lists the
// events that have arrived.
func (r *Recorder) Next(ctx context.Context, n int) ([]string, error) {
	if n < 0 {
		return nil, fmt.Errorf("fake: cannot wait for %d events", n)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.events) < n {
		if ctx.Err() != nil {
			return nil, fmt.Errorf("fake: waiting for %d events, got %q: %w", n, r.events, context.Cause(ctx))
		}
		if r.changed == nil {
			r.changed = make(chan struct{})
		}
		changed := r.changed
		r.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		r.mu.Lock()
	}
	events := slices.Clone(r.events[:n])
	if r.events = r.events[n:]; len(r.events) == 0 {
		r.events = nil
	}
	return events, nil
}
