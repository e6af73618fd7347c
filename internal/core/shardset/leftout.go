package shardset

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/informer/shards"
)

// This file decides when a shard that the source has left out is removed.

const (
	// lookEvery is also the least time for which such a shard is kept. Its last events can
	// arrive after the news that it has left.
	lookEvery = 5 * time.Second
	// silenceLimit is how long it is kept while its markers cannot be watched.
	silenceLimit = 10 * time.Minute
)

// Occupancy is what a shard's watch of markers shows.
type Occupancy int

const (
	// Vacant is a shard that has no workspace.
	Vacant Occupancy = iota
	// Occupied is a shard that has some.
	Occupied
	// Silent is a shard whose markers cannot be watched.
	Silent
)

func (s *Set) leaveOut(shard *Shard) {
	if !shard.leftOut.Swap(true) {
		s.lookLater(shard, max(s.config.Grace, lookEvery), time.Now())
	}
}

func (s *Set) stopRemoval(shard *Shard) {
	if removal := s.removals[shard]; removal != nil {
		removal.Stop()
		delete(s.removals, shard)
	}
}

// lookLater checks after a delay whether the shard can be removed. inUse is the last time at which it was known to be in use.
func (s *Set) lookLater(shard *Shard, after time.Duration, inUse time.Time) {
	var look *time.Timer
	look = time.AfterFunc(after, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.removals[shard] != look {
			return // It was named again while this call waited for the lock.
		}
		occupancy := s.occupancy(shard)
		if occupancy == Occupied {
			inUse = time.Now()
		}
		if s.err == nil && (occupancy == Vacant || time.Since(inUse) >= silenceLimit) {
			s.remove(shard)
		} else {
			s.lookLater(shard, lookEvery, inUse)
		}
	})
	s.removals[shard] = look
}

// occupancy returns Vacant without checking if the source is partial. A shard can leave such a source on purpose. Its
// workspaces are then released, not deleted.
func (s *Set) occupancy(shard *Shard) Occupancy {
	if s.config.Grace == 0 || s.config.Source.Partial.Load() && shard.Checked() {
		return Vacant
	}
	return s.config.Occupancy(shard)
}

func (s *Set) remove(shard *Shard) {
	s.stopRemoval(shard)
	delete(s.shards, shard.Name)
	shard.removed.Store(true)
	s.publish()
	shard.Link().close()
}

// removeRenamed removes each shard that is left out, and whose URL the source gives under another name.
func (s *Set) removeRenamed() {
	named := sets.New[string]()
	for _, shard := range s.shards {
		if !shard.LeftOut() {
			named.Insert(shard.Link().URL)
		}
	}
	for _, shard := range slices.Collect(maps.Keys(s.removals)) {
		if named.Has(shard.Link().URL) {
			s.remove(shard)
		}
	}
}

// Remember takes URLs that the same source has named to an earlier process. Those that it does
// not name now join the set as shards that are left out.
func (s *Set) Remember(urls []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	s.earlier = append(s.earlier, urls...)
	if s.addEarlier() {
		s.publish()
	}
}

func (s *Set) addEarlier() (added bool) {
	if !s.answered || len(s.earlier) == 0 {
		return false
	}
	var all []shards.Endpoint
	for name, shard := range s.shards {
		all = append(all, shards.Endpoint{Name: name, URL: shard.Link().URL})
	}
	for _, url := range s.earlier {
		all = append(all, shards.Endpoint{URL: url})
	}
	s.earlier = nil
	named, _ := nameEndpoints(all, s.shards) // No name comes twice.
	if len(s.shards) == 0 {
		s.chooseService(named)
	}
	for name, endpoint := range named {
		if s.shards[name] == nil {
			s.leaveOut(s.put(name, endpoint))
			added = true
		}
	}
	return added
}
