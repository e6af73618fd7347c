package informer

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/shardwatch/shardwatch/internal/compact"
	"github.com/shardwatch/shardwatch/internal/keys"
	"github.com/shardwatch/shardwatch/internal/ownership"
	"github.com/shardwatch/shardwatch/watchlist"
)

// feed carries one shard's stream into an informer, on a goroutine of its own.
type feed[T watchlist.Object] struct {
	informer  *Informer[T]
	progress  *progress
	owned     *ownership.Shard[T]
	compactor compact.Compactor
	staged    *snapshot[T] // nil except during a snapshot
	entered   bool         // this event brought a cluster's first object
}

// snapshot is a snapshot that has not ended. An unchanged object is its entry
// from before, so a snapshot of an unchanged shard costs a pointer an object.
type snapshot[T watchlist.Object] struct {
	clusters map[string][]*ownership.Entry[T]
	order    []string
	skipped  map[string]error
	mixed    bool
}

func (f *feed[T]) run() {
	i, p := f.informer, f.progress
	defer i.tracker.end(p)
	// A shard of this name may still be leaving. Its deletes come first.
	if p.predecessor != nil {
		<-p.predecessor
	}
	i.change(func() { f.owned = i.owners.Join(p.shard.name, f) })
	f.setState(watchlist.Syncing, nil)

	for i.ctx.Err() == nil && !p.shard.left.Load() {
		f.follow(p.shard.link.Load())
	}
	if i.ctx.Err() == nil {
		f.commit(new(snapshot[T]))
	}
	for _, cluster := range f.owned.Clusters() {
		i.factory.locations.release(cluster, p.shard, false)
	}
}

// follow runs a stream until its link or the informer ends.
func (f *feed[T]) follow(l *link) {
	i := f.informer
	ctx, cancel := context.WithCancel(i.ctx)
	defer cancel()
	defer context.AfterFunc(l.ctx, cancel)()
	defer func() { f.staged = nil }()
	i.change(func() { f.owned.SetPriority(l.Priority) })

	var stream *watchlist.Stream[T]
	err := l.refused
	if err == nil {
		stream, err = newStream[T](i.factory, l.client, i.tracker.resource, i.options)
	}
	if err != nil {
		f.setState(watchlist.Failing, f.errorIn(watchlist.PhaseConnect, err))
		<-ctx.Done()
		return
	}
	if i.tracker.attach(f.progress, stream.Refresh) {
		f.setState(watchlist.Syncing, nil)
	}
	for event := range stream.Events(ctx) {
		// Closing the link's connections fails the stream, which is no news.
		if l.ctx.Err() != nil {
			return
		}
		f.handle(event)
		if f.entered {
			// A wait for one cluster ends when any informer finds its shard.
			f.entered = false
			for _, m := range i.factory.members() {
				m.tracking().reconsider()
			}
		}
	}
}

func (f *feed[T]) handle(event watchlist.Event[T]) {
	i := f.informer
	if failure, ok := event.Err.(*watchlist.Error); ok { //nolint:errorlint // A stream's errors are of this type.
		failure.Shard = f.progress.shard.name
	}
	switch event.Type {
	case watchlist.Status:
		f.setState(event.State, event.Err)
	case watchlist.WatchOpened, watchlist.WatchClosed:
		if i.hooks.observe != nil {
			i.hooks.observe(f.progress.shard, event)
		}
	case watchlist.SnapshotBegin:
		f.staged = &snapshot[T]{clusters: map[string][]*ownership.Entry[T]{}, skipped: map[string]error{}}
	case watchlist.SnapshotAbort:
		f.staged = nil
	case watchlist.SnapshotEnd:
		f.commit(f.staged)
		i.tracker.snapshotted(f.progress, event.Version, f.owned.Len(), f.staged.skipped)
		f.staged = nil
	case watchlist.Dropped:
		f.commit(new(snapshot[T]))
		i.tracker.snapshotted(f.progress, "", 0, nil)
	default:
		_, namespace, _ := keys.Split(event.Key)
		wanted := event.Type != watchlist.Bookmark && (len(i.namespaces) == 0 || i.namespaces.Has(namespace))
		switch {
		case wanted && f.staged != nil:
			f.stage(event)
		case wanted:
			skipped := f.apply(event)
			i.tracker.advanced(f.progress, event.Version, f.owned.Len(), event.Key, skipped)
		case f.staged == nil:
			i.tracker.advanced(f.progress, event.Version, f.owned.Len(), "", nil)
		}
	}
}

// entry returns what the shard holds under an event's key once the event is
// applied, or nil for nothing. With an error, that is the last good state.
func (f *feed[T]) entry(event watchlist.Event[T]) (*ownership.Entry[T], error) {
	old := f.owned.Get(event.Key)
	if old != nil && old.UID != event.UID {
		old = nil
	}
	if old != nil && old.Version == event.Version {
		return old, nil
	}
	obj, err := f.prepare(event)
	if err != nil {
		f.informer.factory.log.Error(err, "Skipped an object; its last good state stays")
		return old, err
	}
	return &ownership.Entry[T]{Key: event.Key, UID: event.UID, Version: event.Version, Object: obj}, nil
}

// prepare makes an event's object ready for the cache.
func (f *feed[T]) prepare(event watchlist.Event[T]) (obj T, err error) {
	if obj = event.Object; event.Err != nil {
		return obj, event.Err
	}
	i := f.informer
	if i.options.compact {
		f.compactor.Strings(obj)
	}
	if len(i.hooks.transforms) > 0 || i.hooks.setTransform != nil {
		if obj, err = i.hooks.transformed(obj); err != nil {
			return obj, f.errorIn(watchlist.PhaseDecode, fmt.Errorf("%s: transform: %w", event.Key, err))
		}
	}
	if i.options.compact {
		f.compactor.Metadata(obj)
	}
	return obj, nil
}

func (h *hooks[T]) transformed(obj T) (_ T, err error) {
	for _, transform := range h.transforms {
		if obj, err = transform(obj); err != nil {
			return obj, err
		}
		if isNil(obj) {
			break
		}
	}
	if h.setTransform != nil && !isNil(obj) {
		result, err := h.setTransform(obj)
		if err != nil {
			return obj, err
		}
		var ok bool
		if obj, ok = result.(T); !ok {
			return obj, fmt.Errorf("it returned a %T, not a %T", result, obj)
		}
	}
	if isNil(obj) {
		return obj, errors.New("it returned nil")
	}
	return obj, nil
}

func isNil(obj watchlist.Object) bool {
	v := reflect.ValueOf(obj)
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}

func (f *feed[T]) ignores(event watchlist.Event[T]) bool {
	ignore := f.informer.hooks.ignore
	return ignore != nil && event.Err == nil && ignore(event.Object)
}

// apply handles a change that follows the snapshot, and returns why its object
// was skipped, if it was.
func (f *feed[T]) apply(event watchlist.Event[T]) (skipped error) {
	i := f.informer
	if i.hooks.observe != nil {
		i.hooks.observe(f.progress.shard, event)
	}
	if event.Type == watchlist.Deleted {
		var last *T
		if old := f.owned.Get(event.Key); old != nil && old.UID == event.UID {
			if obj, err := f.prepare(event); err == nil {
				last = &obj
			}
		}
		i.change(func() { f.owned.Remove(event.Key, last) })
		return nil
	}
	if f.ignores(event) {
		return nil
	}
	entry, skipped := f.entry(event)
	i.change(func() {
		if entry != nil {
			f.owned.Put(entry)
		} else {
			f.owned.Remove(event.Key, nil)
		}
	})
	return skipped
}

func (f *feed[T]) stage(event watchlist.Event[T]) {
	s, cluster := f.staged, keys.Cluster(event.Key)
	entries, known := s.clusters[cluster]
	if !known {
		s.order = append(s.order, cluster)
	}
	// Only a server that mixes changes into its initial events repeats a key.
	if s.mixed = s.mixed || event.Type == watchlist.Modified || event.Type == watchlist.Deleted; s.mixed && event.Type != watchlist.Added {
		entries = slices.DeleteFunc(entries, func(e *ownership.Entry[T]) bool { return e.Key == event.Key })
		delete(s.skipped, event.Key)
	}
	if event.Type != watchlist.Deleted && !f.ignores(event) {
		entry, err := f.entry(event)
		if entry != nil {
			entries = append(entries, entry)
		}
		if err != nil {
			s.skipped[event.Key] = err
		}
	}
	s.clusters[cluster] = entries
}

// commit makes a snapshot all that the shard holds. It goes a cluster at a time,
// so that other shards' events pass in between.
func (f *feed[T]) commit(s *snapshot[T]) {
	i := f.informer
	clusters := s.order
	for _, cluster := range f.owned.Clusters() {
		if _, listed := s.clusters[cluster]; !listed {
			clusters = append(clusters, cluster)
		}
	}
	for _, cluster := range clusters {
		var dropped []*ownership.Entry[T]
		i.change(func() { dropped = f.owned.Replace(cluster, s.clusters[cluster]) })
		if i.hooks.observe != nil && s.clusters != nil {
			for _, e := range dropped {
				i.hooks.observe(f.progress.shard, watchlist.Event[T]{Type: watchlist.Deleted, Key: e.Key, Object: e.Object})
			}
		}
	}
}

func (f *feed[T]) setState(state watchlist.State, err error) {
	i := f.informer
	if i.hooks.observe != nil {
		i.hooks.observe(f.progress.shard, watchlist.Event[T]{Type: watchlist.Status, State: state})
	}
	i.tracker.setState(f.progress, state, err)
	if err != nil && state != watchlist.Unserved && i.hooks.onError != nil {
		// Handlers read the reflector's name, so it has to be a real one.
		names := cache.ReflectorOptions{Name: i.tracker.name + " on " + f.progress.shard.name, TypeDescription: i.tracker.name}
		i.hooks.onError(i.ctx, cache.NewReflectorWithOptions(&cache.ListWatch{}, nil, nil, names), err)
	}
}

func (f *feed[T]) errorIn(phase watchlist.Phase, err error) error {
	return &watchlist.Error{Shard: f.progress.shard.name, Resource: f.informer.tracker.resource, Phase: phase, Err: err}
}

// Show, Entered and Vacated make a feed its shard's ownership.Sink.
func (f *feed[T]) Show(change ownership.Change[T]) {
	i := f.informer
	moves := i.factory.moves
	if moves == nil || !change.Removed {
		i.held.Pass(change)
		return
	}
	from, cluster, since := f.progress.shard, keys.Cluster(change.Key), time.Now()
	i.held.Hold(change, since, func(now time.Time) time.Time { return moves.holdUntil(cluster, from, since, now) })
	select {
	case i.wake <- struct{}{}:
	default:
	}
}

func (f *feed[T]) Entered(cluster string) {
	f.entered = true
	f.informer.factory.locations.hold(cluster, f.progress.shard)
}

func (f *feed[T]) Vacated(cluster string) {
	f.informer.factory.locations.release(cluster, f.progress.shard, true)
}
