package cache

import (
	"errors"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/internal/codec/compact"
	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
	"github.com/shardwatch/shardwatch/watchlist"
)

// reader carries one shard's objects into a cache. It is a [progress.Consumer].
type reader[T watchlist.Object] struct {
	cache    *Cache[T]
	progress *progress.Progress
	gaps     gaps
	recent   recentEvents
	priority int // for notePriorities

	// Only the stream's goroutine uses the rest.
	copies    shrink.Map[string, *shardCopy[T]] // by cluster
	objects   int
	compactor compact.Compactor
	staged    *snapshot[T] // nil except during a snapshot
}

// shardCopy is what one shard holds of one workspace. Only its reader changes it, under the
// workspace's lock.
type shardCopy[T watchlist.Object] struct {
	reader  *reader[T]
	entries shrink.Map[string, *Entry[T]]
}

// snapshot is a snapshot that is still being received. An unchanged object reuses its entry, so a snapshot of an unchanged
// shard costs one pointer for each object.
type snapshot[T watchlist.Object] struct {
	clusters map[string][]*Entry[T]
	order    []string
	objects  int
	skipped  map[string]error
}

func (r *reader[T]) Open(link *shardset.Link) (stream progress.Stream[T], _ schema.GroupVersionResource, err error) {
	r.staged, err = nil, link.Refused
	if err == nil {
		stream, err = r.cache.config.Open(r.progress.Shard, link)
	}
	return stream, r.cache.config.Resource, err
}

func (r *reader[T]) Failed(err error) {
	if onError := r.cache.hooks.OnError; onError != nil {
		onError(r.cache.ctx, r.progress.Shard.Name, err)
	}
}

// Close marks the objects of a removed shard as absent. It uses the highest possible version, so that no response of that shard
// can confirm them as deleted.
func (r *reader[T]) Close() {
	if r.cache.ctx.Err() == nil {
		r.commit(new(snapshot[T]), ^place.Version(0))
		r.cache.readers.Delete(r.progress.Shard)
	}
}

func (r *reader[T]) Handle(event *progress.Event[T]) {
	c := r.cache
	switch {
	case event.Type == watchlist.SnapshotBegin:
		r.staged = &snapshot[T]{clusters: map[string][]*Entry[T]{}, skipped: map[string]error{}}
	case event.Type == watchlist.SnapshotAbort:
		r.staged = nil
	case event.Type == watchlist.SnapshotEnd:
		r.endSnapshot(event)
	case event.Type == watchlist.Bookmark, !c.config.Keeps(event.Key):
		r.passOver(event)
	case r.staged != nil:
		r.stage(event)
	default:
		r.apply(event)
	}
	if c.config.Compact {
		objects := r.objects
		if r.staged != nil {
			objects = max(objects, r.staged.objects)
		}
		r.compactor.Fit(objects)
	}
}

// passOver handles a bookmark, or an object that is not cached. An object that exceeds a limit is still reported, because the
// stream has to read it.
func (r *reader[T]) passOver(event *progress.Event[T]) {
	var tooLarge error
	if event.Type == watchlist.Skipped && errors.Is(event.Err, watchlist.ErrTooLarge) {
		tooLarge = event.Err
	}
	switch {
	case r.staged == nil:
		r.progress.Advanced(event.Version, event.Key, false, r.objects, tooLarge)
	case tooLarge != nil:
		r.staged.skipped[event.Key] = tooLarge
	}
}

func (r *reader[T]) known(key string) *Entry[T] {
	if held := r.copies.M[keys.Cluster(key)]; held != nil {
		return held.entries.M[key]
	}
	return nil
}

// entryOf returns nil for an object that the user's hook ignores.
func (r *reader[T]) entryOf(event *progress.Event[T]) *Entry[T] {
	c := r.cache
	if c.ignores(event) {
		return nil
	}
	old := r.known(event.Key)
	sameVersion := old != nil && old.failure == nil && old.uid == event.UID && old.version == event.Version
	if sameVersion && event.Err == nil && old.checksum == event.Checksum {
		return old
	}
	e := r.newEntry(event)
	switch {
	case e.failure != nil:
		if !r.progress.Skips(e.key, e.failure) {
			c.config.Shared.Log().Error(e.failure, "Skipped an object; reads of it fail, and handlers keep its last good state")
		}
	case sameVersion && c.sameContent(old, e): // A new schema's defaults change an object without changing its version.
		return old
	default:
		c.size.Offer(e.weigh)
	}
	return e
}

func (c *Cache[T]) ignores(event *progress.Event[T]) bool {
	if c.hooks.Ignore == nil || event.Err != nil {
		return false
	}
	obj, err := event.Decode(c.config.Codec)
	return err == nil && c.hooks.Ignore(obj)
}

func (r *reader[T]) newEntry(event *progress.Event[T]) *Entry[T] {
	c := r.cache
	e := &Entry[T]{key: event.Key, uid: event.UID, version: event.Version, checksum: event.Checksum, inherited: event.Saved}
	if event.Err != nil {
		e.failure, _ = errors.AsType[*watchlist.Error](event.Err)
		return e
	}
	if c.Packs() && !c.keepsUnpacked(e.key) {
		e.packed = event.Pack(c.config.Packer)
		return e
	}
	obj, err := event.Decode(c.config.Codec)
	if err == nil && c.config.Compact {
		r.compactor.Strings(obj)
	}
	if err == nil && c.hooks.Transform != nil {
		sent := labels.Merge(obj.GetLabels(), nil)
		if obj, err = c.transform(obj); err == nil && !labels.Equals(sent, obj.GetLabels()) {
			e.sentLabels = sent
		}
	}
	if err != nil {
		e.failure = c.decodeError(r.progress.Shard.Name, e.key, err)
		return e
	}
	if c.config.Compact {
		r.compactor.Metadata(obj)
	}
	if c.Packs() {
		e.packed = event.Pack(c.config.Packer)
		e.unpacked.Store(new(obj))
	} else {
		e.object = obj
	}
	return e
}

// apply handles a change that follows the snapshot.
func (r *reader[T]) apply(event *progress.Event[T]) {
	c, cluster, at := r.cache, keys.Cluster(event.Key), shardset.ParseVersion(event.Version)
	var skipped error
	if event.Type == watchlist.Deleted {
		if old := r.known(event.Key); old != nil {
			final := r.newEntry(event)
			c.change(cluster, func(ws *workspace[T]) {
				r.remove(ws, old, final, at)
				c.update(ws, c.viewOf(ws, r, at), event.Key)
			})
		}
	} else if e := r.entryOf(event); e != nil {
		if e.failure != nil {
			skipped = e.failure
		}
		c.change(cluster, func(ws *workspace[T]) {
			r.put(r.copyOf(ws, 1), e)
			c.update(ws, c.viewOf(ws, r, at), e.key)
		})
	}
	r.recent.add(recentEvent{event.Key, event.Version, event.UID, event.Type == watchlist.Deleted, c.directory.Now()})
	r.progress.Advanced(event.Version, event.Key, true, r.objects, skipped)
	if writes := c.writes.of(event.Key); writes != nil {
		c.change(cluster, func(ws *workspace[T]) { c.checkWrites(ws, writes...) })
	}
}

// copyOf makes a copy with room for so many objects, if the reader has none of the workspace.
func (r *reader[T]) copyOf(ws *workspace[T], size int) *shardCopy[T] {
	held := r.copies.M[ws.name]
	if held == nil {
		held = &shardCopy[T]{reader: r}
		held.entries.M = make(map[string]*Entry[T], size)
		r.copies.Put(ws.name, held)
		ws.copies = append(ws.copies, held)
		if isChecked(r.progress.Shard, ws.name) {
			r.cache.directory.Sighted(ws.name, r.progress.Shard)
		}
	}
	return held
}

func (r *reader[T]) put(held *shardCopy[T], e *Entry[T]) {
	if old := held.entries.M[e.key]; old != nil && old.inherited && old.uid == e.uid {
		e.inherited = true
	}
	r.objects -= len(held.entries.M)
	held.entries.Put(e.key, e)
	r.objects += len(held.entries.M)
}

// remove takes an object out of the reader's copy. final is its state from a delete event, or nil.
func (r *reader[T]) remove(ws *workspace[T], e, final *Entry[T], at place.Version) {
	c, held := r.cache, r.copies.M[ws.name]
	r.objects--
	held.entries.Delete(e.key)
	if len(held.entries.M) == 0 {
		r.copies.Delete(ws.name)
		ws.copies = slices.DeleteFunc(ws.copies, func(other *shardCopy[T]) bool { return other == held })
	}
	if e.inherited && e.failure == nil {
		c.remember(ws, r.progress.Shard, e)
	}
	isSource := ws.lastSource == r || !isChecked(r.progress.Shard, ws.name)
	if isSource && c.knows(ws, e.key) {
		c.hold(ws, e.key).note(r, at, final)
		return
	}
	if earlier := ws.held.M[e.key]; earlier != nil && earlier.reader == r {
		earlier.since = at // The object was back, although the store did not show that.
	}
	r.gaps.noteRemoval(at)
	c.directory.NoteGap(r.progress.Shard, at)
}

func (r *reader[T]) stage(event *progress.Event[T]) {
	s, cluster := r.staged, keys.Cluster(event.Key)
	entries, known := s.clusters[cluster]
	if !known {
		s.order = append(s.order, cluster)
	}
	// Only a server that mixes changes into its initial events repeats a key. The later entry wins.
	if event.Type == watchlist.Deleted {
		entries = slices.DeleteFunc(entries, func(e *Entry[T]) bool { return e.key == event.Key })
	}
	delete(s.skipped, event.Key)
	if event.Type != watchlist.Deleted {
		if e := r.entryOf(event); e != nil {
			entries, s.objects = append(entries, e), s.objects+1
			if e.failure != nil {
				s.skipped[e.key] = e.failure
			}
		}
	}
	s.clusters[cluster] = entries
}

func (r *reader[T]) endSnapshot(end *progress.Event[T]) {
	c, s, at := r.cache, r.staged, shardset.ParseVersion(end.Version)
	r.progress.CheckRestore(at)
	if r.progress.Standing().Empty && end.Origin == progress.FromFinding {
		r.gaps.noteStillEmpty(at)
	} else {
		r.gaps.noteSnapshot(at)
		c.directory.NoteGap(r.progress.Shard, at)
	}
	if !r.progress.Standing().IsAnswered() && r.progress.Shard.Checked() {
		c.countsDue.Add(1)
		c.directory.WorkspacesOn(r.progress.Shard, func(cluster string) { c.unsettled.add(cluster, nil, r.progress.Shard, missing, missing) })
	}
	r.commit(s, at)
	r.staged = nil
	r.progress.Snapshotted(end.Version, end.Origin, r.objects, s.skipped)
}

// commit makes a snapshot all that the shard holds, a workspace at a time.
func (r *reader[T]) commit(s *snapshot[T], at place.Version) {
	clusters := s.order
	for _, cluster := range slices.Sorted(maps.Keys(r.copies.M)) {
		if _, listed := s.clusters[cluster]; !listed {
			clusters = append(clusters, cluster)
		}
	}
	for _, cluster := range clusters {
		r.cache.change(cluster, func(ws *workspace[T]) {
			if changed := r.replace(ws, s.clusters[cluster], at); len(changed) > 0 {
				r.cache.update(ws, r.cache.viewOf(ws, r, at), changed...)
			}
		})
	}
}

// replace makes entries all that the shard holds of a workspace, and returns the keys that have changed.
func (r *reader[T]) replace(ws *workspace[T], entries []*Entry[T], at place.Version) (changed []string) {
	var lacking map[string]*Entry[T]
	if held := r.copies.M[ws.name]; held != nil {
		lacking = maps.Clone(held.entries.M)
	} else {
		changed = make([]string, 0, len(entries))
	}
	if len(entries) > 0 {
		held := r.copyOf(ws, len(entries))
		for _, e := range entries {
			if lacking[e.key] != e {
				r.put(held, e)
				changed = append(changed, e.key)
			}
			delete(lacking, e.key)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(lacking)) {
		r.remove(ws, lacking[key], nil, at)
		changed = append(changed, key)
	}
	return changed
}
