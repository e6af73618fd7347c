package cache

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
)

// This file reviews a workspace when its state has changed, or something that it waited for has happened. Such changes are
// reported under the directory's lock, so the reviews wait in a queue.

// review is one workspace to look at.
type review struct {
	cluster string
	// resend says that listeners are also to get an update for each of its objects.
	resend bool
	// unreadable is the key of a packed object that did not decode, or empty.
	unreadable string
	// write, if set, is all that is looked at.
	write *PendingWrite
}

// reviews has a queue for each shard, so that an index function which blocks holds up no other.
// A queue has a goroutine only while it has work.
type reviews struct {
	mu      sync.Mutex
	closed  bool
	byShard map[*shardset.Shard]*reviewQueue
}

type reviewQueue struct {
	order  []review
	queued sets.Set[review]
}

func (all *reviews) close() {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.closed = true
}

// spawn runs a function on a goroutine that the factory waits for, unless the cache has stopped.
func (c *Cache[T]) spawn(run func()) {
	c.reviews.mu.Lock()
	defer c.reviews.mu.Unlock()
	if !c.reviews.closed {
		c.config.Shared.Running.Go(run)
	}
}

// reviewLater does not block, and may be called under any lock. The shard may be nil.
func (c *Cache[T]) reviewLater(shard *shardset.Shard, r review) {
	all := &c.reviews
	all.mu.Lock()
	defer all.mu.Unlock()
	q := all.byShard[shard]
	switch {
	case all.closed || q != nil && q.queued.Has(r):
		return
	case q == nil:
		if q = (&reviewQueue{queued: sets.New[review]()}); all.byShard == nil {
			all.byShard = map[*shardset.Shard]*reviewQueue{}
		}
		all.byShard[shard] = q
		c.config.Shared.Running.Go(func() {
			for r, more := all.next(shard); more; r, more = all.next(shard) {
				c.review(r)
			}
		})
	}
	q.order = append(q.order, r)
	q.queued.Insert(r)
}

func (all *reviews) next(shard *shardset.Shard) (r review, more bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	q := all.byShard[shard]
	if all.closed || len(q.order) == 0 {
		delete(all.byShard, shard)
		return r, false
	}
	r, q.order = q.order[0], q.order[1:]
	q.queued.Delete(r)
	return r, true
}

// Changed is [place.Listener.Changed].
func (c *Cache[T]) Changed(change place.Change) {
	before, after := change.Before, change.After
	hadHome := before.Home != nil && !before.HasEnded()
	ifSettled, ifUnsettled := moving, moving
	switch stream := c.Tracker.On(before.Home); {
	case change.Old && !hadHome:
		ifSettled = missing
	case !hadHome, before.Claims.Of(c.claimName) != after.Claims.Of(c.claimName):
		ifSettled, ifUnsettled = arriving, arriving
	case stream == nil || !stream.Standing().Listed:
		ifSettled = missing
	}
	if change.Old {
		ifUnsettled = missing // It may have looked new, if another shard has shown it first.
	}
	if change.Old || change.Unsettles(c.claimName) {
		c.unsettled.add(change.Cluster, before.Home, after.Home, ifSettled, ifUnsettled)
	}
	r := review{cluster: change.Cluster, resend: hadHome && !after.HasEnded() && before.Claims != after.Claims}
	if r.resend || c.held.Load() > 0 || c.unsettled.has(r.cluster) || c.views.has(r.cluster) || c.writes.pursuesAny(r.cluster) {
		c.reviewLater(after.Home, r)
	}
	c.waiters.Wake(change.Cluster)
}

// CoverageChanged is [place.Listener.CoverageChanged].
func (c *Cache[T]) CoverageChanged() {
	if !c.awaitsCensus() {
		c.reviewAll(c.unsettled.counting())
	}
	c.Tracker.CheckSync()
	c.wakeAll()
}

// Expect is [place.Listener.Expect]. It requests the stream's bookmark at the same time as those of the census.
func (c *Cache[T]) Expect(shard *shardset.Shard, version place.Version) {
	if _, _, missing := c.unsettled.oneMissing(); missing > 0 {
		if stream := c.Tracker.On(shard); stream != nil && stream.Standing().Listed {
			stream.Reach(version, "")
		}
	}
}

// streamChanged takes nil if only the set of shards has changed.
func (c *Cache[T]) streamChanged(stream *progress.Progress) {
	if due := c.countsDue.Load(); due > 0 && c.Tracker.AllTried() {
		c.directory.Count()
		c.countsDue.CompareAndSwap(due, 0) // Otherwise another snapshot has come, and another call follows.
	}
	if progress.FirstProblem(c.Tracker.All(), (*progress.Standing).IsAnswered) == nil {
		c.remembered.Clear()
	}
	c.reviewAll(c.unsettled.on(func(home *shardset.Shard) bool {
		return home == nil || !home.Checked() || stream != nil && home == stream.Shard
	}))
	c.wakeAll()
}

func (c *Cache[T]) reviewAll(homes map[string]*shardset.Shard) {
	for cluster, home := range homes {
		c.reviewLater(home, review{cluster: cluster})
	}
}

// wakeAll wakes all waiters, and schedules reviews for pending writes and views. It skips the views of unsettled workspaces
// that are not moving, because those get reviews anyway.
func (c *Cache[T]) wakeAll() {
	c.waiters.WakeAll()
	for _, cluster := range c.writes.clusters() {
		if c.writes.pursuesAny(cluster) {
			c.reviewLater(nil, review{cluster: cluster})
		}
	}
	for _, cluster := range c.views.clusters() {
		if d, found := c.unsettled.get(cluster); !found || d.lack == moving {
			c.reviewLater(nil, review{cluster: cluster})
		}
	}
}

func (c *Cache[T]) awaitsCensus() bool {
	open, expected := c.directory.Counting()
	return expected && (open || c.countsDue.Load() > 0)
}

func (c *Cache[T]) review(r review) {
	if r.write != nil {
		c.change(r.cluster, func(ws *workspace[T]) { c.checkWrites(ws, r.write) })
		return
	}
	var last bool
	c.change(r.cluster, func(ws *workspace[T]) {
		if r.unreadable != "" {
			c.reportUnreadable(ws, r.unreadable)
		}
		d, isUnsettled := c.unsettled.get(r.cluster) // This comes before the state is read.
		v := c.viewOf(ws, nil, 0)
		if v.HasEnded() || v.claim.Access.IsRefused() || slices.ContainsFunc(ws.copies, (*shardCopy[T]).isBelieved) {
			c.update(ws, v, c.allKeys(ws)...)
		} else {
			c.update(ws, v, ws.heldInOrder()...)
		}
		if r.resend {
			c.resend(r.cluster)
		}
		if isUnsettled {
			last = c.settle(ws, v, d)
		}
		c.checkWrites(ws, c.writes.pursuedIn(r.cluster)...)
	})
	if last {
		c.Tracker.CheckSync()
		c.waiters.Wake(everyCluster)
	}
	c.waiters.Wake(r.cluster)
	c.syncView(r.cluster)
}

func (held *shardCopy[T]) isBelieved() bool { return !held.reader.progress.Shard.Checked() }

// heldInOrder returns the keys of the held deletes, in the order in which their shard deleted them.
func (ws *workspace[T]) heldInOrder() []string {
	return slices.SortedFunc(maps.Keys(ws.held.M), func(a, b string) int {
		return cmp.Or(cmp.Compare(ws.held.M[a].since, ws.held.M[b].since), cmp.Compare(a, b))
	})
}

// settle marks a workspace as settled, or requests what it still waits for. It returns the result of [unsettled.edit].
func (c *Cache[T]) settle(ws *workspace[T], v *view[T], seen doubt) (last bool) {
	verdict, outlook := v.Settle(v.stream, v.claim.Access), stuck
	hasLeftovers := len(ws.held.M) > 0 || ws.shown > 0 && ws.lastSource != nil
	switch {
	case !v.Known && hasLeftovers && c.isCheckedAnywhere(ws):
		c.directory.Sighted(ws.name, nil)
	case !v.Known, v.Phase == place.Believed, v.HasEnded():
		verdict.Action = place.Delete
		if hasLeftovers {
			verdict.Action = place.Hold
		}
	case verdict.Action == place.Reach:
		c.pursue(ws.name, v, needs{version: verdict.Version})
		if v.stream.Works {
			outlook = underWay
		}
	case verdict.Action == place.Ask && seen.lack == missing && c.awaitsCensus():
		outlook = counting
	case verdict.Action == place.Ask && v.Bound:
		c.directory.Want(ws.name, seen.urgency())
		if v.Err == nil {
			outlook = underWay
		}
	case v.Asking && v.Err == nil:
		outlook = underWay
	}
	last = c.unsettled.edit(ws.name, func(d *doubt) {
		switch {
		case d.changes != seen.changes || d.lack == 0: // Another review follows.
		case verdict.Action == place.Delete:
			*d = doubt{}
		case !v.Bound || v.HasEnded():
			d.lack, d.outlook = min(d.lack, arriving), outlook
		case d.lack == arriving && verdict.Action == place.Reach && outlook == stuck:
			d.lack, d.outlook = missing, outlook // Its objects are more than a little late.
		default:
			d.outlook = outlook
		}
	})
	if outlook == counting && !c.awaitsCensus() { // It has ended meanwhile.
		c.reviewLater(v.Home, review{cluster: ws.name})
	}
	return last
}

// isCheckedAnywhere reports whether the directory has to find a workspace before its objects can go.
func (c *Cache[T]) isCheckedAnywhere(ws *workspace[T]) bool {
	for _, r := range ws.held.M {
		if r.checked {
			return true
		}
	}
	return ws.lastSource != nil
}
