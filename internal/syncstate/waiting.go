package syncstate

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
)

// This file files those who wait under what they wait for, so that a change costs
// nothing for the others.

// byShard has clusters by the shard that each waits for.
type byShard map[*shardset.Shard]sets.Set[string]

func (b byShard) add(shard *shardset.Shard, cluster string) {
	if b[shard] == nil {
		b[shard] = sets.New[string]()
	}
	b[shard].Insert(cluster)
}

func (b byShard) take(shard *shardset.Shard) sets.Set[string] {
	clusters := b[shard]
	delete(b, shard)
	return clusters
}

// Notify sends a signal when the state of any shard changes, and when there is news
// of a cluster, which may be named by its path. That goes on until stop is called.
func (t *Tracker) Notify(cluster string, signal wakeup.Signal) (stop func()) {
	here, there := t.waiters.Add(cluster, signal), t.shared.Directory.Notify(cluster, signal)
	return func() { here(); there() }
}

// NotifyWrite returns a signal that is sent when [Tracker.HasWrite] may have a new
// answer for a write, until stop is called.
func (t *Tracker) NotifyWrite(w *Write) (_ wakeup.Signal, stop func()) {
	w.signal = wakeup.NewSignal()
	cluster, key := t.waiters.Add(w.Cluster, w.signal), t.waiters.Add(w.Key, w.signal)
	return w.signal, func() {
		cluster()
		key()
		t.mu.Lock()
		defer t.mu.Unlock()
		w.awaitVersionOn(nil)
	}
}

// awaitVersionOn has a write's signal sent when a shard, and no other, reaches its
// version. A snapshot or a selector can hide the write's own event. It needs the
// tracker's lock.
func (w *Write) awaitVersionOn(p *Progress) {
	if p != nil && (p.reached(w.Version) || !directory.AtLeast(w.Version, w.Version)) {
		p = nil // There is nothing to wait for, or the version is not a number.
	}
	if p == w.filedOn {
		return
	}
	if old := w.filedOn; old != nil {
		from, _ := slices.BinarySearchFunc(old.writes, w, byVersion)
		at := from + slices.Index(old.writes[from:], w)
		old.writes = slices.Delete(old.writes, at, at+1)
	}
	if w.filedOn = p; p != nil {
		at, _ := slices.BinarySearchFunc(p.writes, w, byVersion)
		p.writes = slices.Insert(p.writes, at, w)
	}
}

func byVersion(a, b *Write) int {
	return cmp.Or(cmp.Compare(len(a.Version), len(b.Version)), cmp.Compare(a.Version, b.Version))
}

// wakeWrites needs the tracker's lock.
func (p *Progress) wakeWrites() {
	for len(p.writes) > 0 && p.reached(p.writes[0].Version) {
		w := p.writes[0]
		p.writes[0], p.writes, w.filedOn = nil, p.writes[1:], nil
		w.signal.Send()
	}
}

// notifyCatchUp calls [Hooks.OnCatchUp] for the clusters that wait for a shard. It
// needs the tracker's lock.
func (t *Tracker) notifyCatchUp(shard *shardset.Shard) {
	for cluster := range t.catchingUp.take(shard) {
		if t.hooks.OnCatchUp != nil {
			t.hooks.OnCatchUp(cluster)
		}
	}
}
