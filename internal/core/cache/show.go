package cache

import (
	"maps"
	"slices"

	"github.com/shardwatch/shardwatch/internal/core/dispatch"
	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/watchlist"
)

// This file brings the store in line with a workspace's state and the shards' copies. Its
// unexported functions need the workspace's lock.

// flushEvery is how many keys of one workspace are brought up to date before listeners hear of them.
const flushEvery = 256

// view is a workspace's state, and the stream from its home, at one moment.
type view[T watchlist.Object] struct {
	place.Place
	claim  place.Claim
	home   *reader[T] // nil unless the home is checked and watched
	stream place.Stream
	// copy is what the home holds. It may be nil.
	copy map[string]*Entry[T]
}

// viewOf takes the reader whose event at a version is being applied, or nil.
func (c *Cache[T]) viewOf(ws *workspace[T], applying *reader[T], at place.Version) *view[T] {
	v := &view[T]{Place: c.directory.Locate(ws.name)}
	v.claim = c.directory.ClaimOn(v.State, c.claimName)
	if v.Home == nil || !v.Home.Checked() || v.Home.Removed() {
		return v
	}
	v.home = applying
	if applying == nil || applying.progress.Shard != v.Home {
		v.home = c.readerOn(v.Home)
		if v.home == nil {
			v.stream.Works = true // It is about to start.
			return v
		}
		at = v.home.progress.At()
	}
	v.stream = place.Stream{At: at, Works: v.home.progress.Standing().Works()}
	v.stream.Snapshot, v.stream.Gap = v.home.gaps.from(v.AnsweredFrom())
	for _, held := range ws.copies {
		if held.reader == v.home {
			v.copy = held.entries.M
		}
	}
	return v
}

// update brings some keys up to date, or all of them if the store has to follow another copy.
func (c *Cache[T]) update(ws *workspace[T], v *view[T], changed ...string) {
	var source *reader[T]
	if v.home != nil && v.Shows(v.Home, v.stream.At, v.claim.Access) {
		source = v.home
	}
	if source != nil && source != ws.source {
		changed, ws.lastSource = c.allKeys(ws), source
	}
	ws.source = source
	var needs needs
	if len(v.copy) > 0 && v.IsPlaced() && v.stream.At < v.From {
		needs.version = v.From // The copy has to be shown then, even if no event comes.
	}
	for n, key := range changed {
		if e, from := ws.winner(key); e != nil {
			c.show(ws, e, from)
		} else if c.knows(ws, key) {
			needs.add(c.judge(ws, v, key))
		}
		if n%flushEvery == flushEvery-1 {
			c.dispatcher.Flush()
		}
	}
	c.pursue(ws.name, v, needs)
}

func (c *Cache[T]) allKeys(ws *workspace[T]) []string {
	all, scope := slices.Collect(maps.Keys(ws.held.M)), store.InCluster(ws.name)
	for _, e := range append(c.Store.List(scope), c.skipped.in(scope)...) {
		all = append(all, e.key)
	}
	for _, held := range ws.copies {
		all = slices.AppendSeq(all, maps.Keys(held.entries.M))
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// winner returns the entry to expose for a key, or nil. It considers only the copy of ws.source, and those on unchecked shards.
// The highest priority wins, and among equals the copy that appeared last.
func (ws *workspace[T]) winner(key string) (best *Entry[T], from *reader[T]) {
	for _, held := range ws.copies {
		shard, e := held.reader.progress.Shard, held.entries.M[key]
		counts := held.reader == ws.source || !isChecked(shard, ws.name)
		if e != nil && counts && (best == nil || shard.Priority() >= from.progress.Shard.Priority()) {
			best, from = e, held.reader
		}
	}
	return best, from
}

// isFromAnotherEndpoint reports whether a believed endpoint takes over a key from another. That is an
// update whatever their UIDs are, as neither object need have been deleted.
func (ws *workspace[T]) isFromAnotherEndpoint(last *Entry[T], now *reader[T]) bool {
	if isChecked(now.progress.Shard, ws.name) {
		return false
	}
	if r := ws.held.M[last.key]; r != nil && r.reader != nil {
		return r.reader != now
	}
	return slices.ContainsFunc(ws.copies, func(held *shardCopy[T]) bool { return held.entries.M[last.key] == last })
}

func (c *Cache[T]) stored(ws *workspace[T], key string) *Entry[T] {
	if ws.shown == 0 {
		return nil
	}
	e, _ := c.Store.Get(keys.Split(key))
	return e
}

// knows reports whether anyone may have been told that the object with a key exists.
func (c *Cache[T]) knows(ws *workspace[T], key string) bool {
	return ws.held.M[key] != nil || c.stored(ws, key) != nil || c.skipped.why(key) != nil
}

// show puts a state into the store. If another object had its key, that one is deleted first.
func (c *Cache[T]) show(ws *workspace[T], e *Entry[T], from *reader[T]) {
	old := c.stored(ws, e.key)
	if last := ws.lastState(e.key, old); last != nil && last.uid != e.uid && !ws.isFromAnotherEndpoint(last, from) {
		c.drop(ws, e.key, dispatch.Delete)
		old = nil
	}
	c.unhold(ws, e.key)
	for _, held := range ws.copies {
		if same := held.entries.M[e.key]; same != nil && same.inherited {
			same.inherited = false
		}
	}
	c.writes.noteShown(e.key)
	if e.failure != nil {
		c.skipped.add(e)
		return
	}
	if old != e {
		note := dispatch.Note[*Entry[T]]{Kind: dispatch.Update, Key: e.key, Old: old, Object: e}
		if !c.Store.Put(e) {
			note.Kind = dispatch.Add
			ws.shown++
		}
		c.dispatcher.Send(note)
	}
	c.skipped.remove(e.key)
}

// drop takes a key out of the cache.
func (c *Cache[T]) drop(ws *workspace[T], key string, kind dispatch.Kind) {
	old := c.Store.Delete(key)
	if old != nil {
		ws.shown--
	}
	note := dispatch.Note[*Entry[T]]{Kind: kind, Key: key, Old: old, Object: ws.lastState(key, old), Inferred: true, Earlier: old == nil}
	if r := ws.held.M[key]; r != nil && r.final != nil && note.Object != nil && r.final.uid == note.Object.uid {
		note.Object, note.Inferred = r.final, false
	}
	c.unhold(ws, key)
	c.skipped.remove(key)
	if note.Object != nil {
		c.dispatcher.Send(note)
	}
}

// judge handles a key for which winner has found no entry. It drops the key, or returns what has to happen first.
func (c *Cache[T]) judge(ws *workspace[T], v *view[T], key string) place.Verdict {
	r, last := ws.held.M[key], ws.lastState(key, c.stored(ws, key))
	var o place.Object
	switch e := v.copy[key]; {
	case e != nil && (last == nil || e.uid == last.uid):
	case r != nil && r.reader == v.home && r.since != 0:
		o.AbsentSince = r.since
	default:
		o.AbsentSince = max(v.stream.Gap, 1)
	}
	switch e := v.copy[key]; {
	case v.stream.At == 0: // The shard was restored, or is not watched.
	case e != nil:
		o.Version = shardset.ParseVersion(e.version)
	case ws.lastSource == v.home && c.stored(ws, key) != nil:
		o.Version = min(shardset.ParseVersion(last.version), o.AbsentSince) // It is higher only after a restore.
	}
	if r != nil && r.reader != v.home && ws.lastSource != nil && v.IsPlaced() {
		r.final = nil // The object may have changed on its new shard.
	}
	if last != nil {
		o.Deleted, o.Hidden = r != nil && c.directory.WasDeleted(last.uid), v.claim.Hides(last.labels())
	}

	verdict := v.Judge(o, v.stream, v.claim.Access)
	if v.Phase == place.Believed || ws.lastSource == nil && (r == nil || !r.checked) {
		verdict = c.judgeBelieved(r)
	} else if isSaved := r != nil && r.earlier != nil; isSaved && v.HasEnded() && c.directory.WhyUnwatchedFor(v.State) != nil {
		verdict = place.Verdict{Action: place.Ask} // Its shard may have joined since the workspace was looked for.
	}
	switch {
	case verdict.Action == place.Delete:
		c.drop(ws, key, dispatch.Delete)
	case verdict.Action == place.Release && v.Phase == place.Gone:
		c.drop(ws, key, dispatch.Unbind)
	case verdict.Action == place.Release:
		c.drop(ws, key, dispatch.Release)
	case o.AbsentSince != 0, verdict.Action == place.Ask:
		c.hold(ws, key)
	}
	return verdict
}

// judgeBelieved decides about an object on an unchecked shard. It holds the delete only for an object from an earlier process,
// until every shard has sent its objects.
func (c *Cache[T]) judgeBelieved(r *removal[T]) place.Verdict {
	if r != nil && r.earlier != nil && progress.FirstProblem(c.Tracker.All(), (*progress.Standing).IsAnswered) != nil {
		return place.Verdict{Action: place.Hold}
	}
	return place.Verdict{Action: place.Delete}
}

// needs is what some verdicts wait for.
type needs struct {
	answer  bool
	version place.Version
}

func (n *needs) add(verdict place.Verdict) {
	n.answer = n.answer || verdict.Action == place.Ask
	if verdict.Action == place.Reach && (n.version == 0 || verdict.Version < n.version) {
		n.version = verdict.Version
	}
}

// pursue requests what a workspace needs, and makes sure that the workspace is reviewed afterwards.
func (c *Cache[T]) pursue(cluster string, v *view[T], n needs) {
	if n.answer {
		c.directory.Want(cluster, place.Soon)
	}
	if n.version != 0 && v.home != nil && v.home.progress.Reach(n.version, cluster) {
		c.reviewLater(v.Home, review{cluster: cluster})
	}
}
