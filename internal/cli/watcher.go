package cli

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/watchlist"
)

// progressEvery is how often a long first sync says how far it is.
const progressEvery = 3 * time.Second

// released is the change of an object that can no longer be seen, and may well exist.
const released watch.EventType = "RELEASED"

// output is one of the formats. Each call writes at most once.
type output interface {
	// object has old set for watch.Modified alone.
	object(change watch.EventType, old, obj *unstructured.Unstructured) error
	shard(status informer.ShardStatus) error
	synced() error
	note(n note) error
	// narrate says what the story does next.
	narrate(text string) error
}

// watcher passes what one informer sees to an output.
type watcher struct {
	factory  *informer.Factory
	objects  *informer.Informer[*unstructured.Unstructured]
	name     string        // the informer's, in statuses
	synced   chan struct{} // closed once that is printed
	received atomic.Int64  // objects, including those of snapshots that have not ended

	mu       sync.Mutex // held while printing
	out      output
	answered map[string]bool // the shards whose answer has been printed
	err      error           // the first write that failed
	wake     chan struct{}   // tells run that answered or err changed
}

func newWatcher(factory *informer.Factory, resource schema.GroupVersionResource, out output, opts ...informer.Option) (*watcher, error) {
	w := &watcher{factory: factory, out: out, synced: make(chan struct{}), answered: map[string]bool{}, wake: make(chan struct{}, 1)}
	var err error
	w.objects, err = informer.For[*unstructured.Unstructured](factory, resource,
		append(opts, informer.WithTransform(func(obj *unstructured.Unstructured) (*unstructured.Unstructured, error) {
			w.received.Add(1)
			return obj, nil
		}))...)
	if err != nil {
		return nil, err
	}
	w.name = w.objects.Status().Resource
	return w, nil
}

// run starts the factory, and prints until ctx ends or a write fails.
func (w *watcher) run(ctx context.Context) error {
	// The handlers leave before the factory stops, so that stopping prints nothing.
	handlers, leave := context.WithCancel(context.WithoutCancel(ctx))
	defer leave()
	registration, err := w.objects.AddHandler(handlers, informer.Handler[*unstructured.Unstructured]{
		OnAdd:     func(obj *unstructured.Unstructured, _ bool) { w.onObject(watch.Added, nil, obj) },
		OnUpdate:  func(old, obj *unstructured.Unstructured) { w.onObject(watch.Modified, old, obj) },
		OnDelete:  func(obj *unstructured.Unstructured) { w.onObject(watch.Deleted, nil, obj) },
		OnRelease: func(obj *unstructured.Unstructured) { w.onObject(released, nil, obj) },
	})
	if err != nil {
		return err
	}
	if err := w.factory.OnStatus(handlers, w.onStatus); err != nil {
		return err
	}
	w.factory.Start(context.WithoutCancel(ctx))

	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	var noted []note
	progress, counted := time.NewTicker(progressEvery), int64(0)
	defer progress.Stop()
	initialAdds, announced := registration.HasSyncedChecker().Done(), false
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-initialAdds:
			initialAdds = nil
		case <-w.wake:
		case <-progress.C:
			if now := w.received.Load(); !announced && now > counted && w.isReceiving() {
				counted = now
				w.print(func(out output) error {
					return out.note(note{waiting: true, text: fmt.Sprintf("for the first sync: %d objects so far", now)})
				})
			}
		case <-tick.C:
			status := w.factory.Status()
			notes := append(diagnose(status, w.name), w.unacceptedClaims(status)...)
			for _, n := range notes {
				if !slices.Contains(noted, n) {
					w.print(func(out output) error { return out.note(n) })
				}
			}
			noted = notes
		}
		if initialAdds == nil && !announced && w.answersPrinted() {
			w.print(output.synced)
			announced = true
			close(w.synced)
		}
		if err := w.failure(); err != nil {
			return err
		}
	}
}

func (w *watcher) isReceiving() bool {
	return slices.ContainsFunc(w.objects.Status().Shards, func(s informer.ShardStatus) bool { return s.State == watchlist.Syncing })
}

func (w *watcher) onObject(change watch.EventType, old, obj *unstructured.Unstructured) {
	w.print(func(out output) error { return out.object(change, old, obj) })
}

func (w *watcher) onStatus(status informer.ShardStatus) {
	// The first 404 is not news yet. A second try follows at once, with the cause.
	if status.Resource != w.name || status.State == watchlist.Unserved && status.Reason == informer.ReasonWaiting {
		return
	}
	w.print(func(out output) error {
		switch status.State {
		case watchlist.Stopped:
			delete(w.answered, status.Shard)
		case watchlist.Synced, watchlist.Unserved, watchlist.Stale:
			w.answered[status.Shard] = true
		}
		return out.shard(status)
	})
	w.wakeRun()
}

// answersPrinted reports whether the states that led to the sync are printed.
// They come through another handler than the objects, so they can lag.
func (w *watcher) answersPrinted() bool {
	resource := resourceNamed(w.factory.Status(), w.name)
	w.mu.Lock()
	defer w.mu.Unlock()
	return !slices.ContainsFunc(resource.Shards, func(s informer.ShardStatus) bool {
		return !w.answered[s.Shard] && !slices.Contains(resource.Missing, s.Shard)
	})
}

func (w *watcher) print(write func(output) error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil {
		return
	}
	if err := write(w.out); err != nil {
		w.err = fmt.Errorf("writing the output: %w", err)
		w.wakeRun()
	}
}

func (w *watcher) failure() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err
}

func (w *watcher) wakeRun() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}
