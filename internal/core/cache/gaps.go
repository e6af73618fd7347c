package cache

import (
	"slices"
	"sync"

	"github.com/shardwatch/shardwatch/internal/core/place"
)

// keptFindings is how many snapshots gaps keeps. Findings are at least a second apart, so an answer has over a minute to cover one.
const keptFindings = 64

// gaps gives the Snapshot and the Gap of a [place.Stream]. It is safe for concurrent use, and its zero value is ready.
//
// Most of the time it has one snapshot. But a shard on which nothing binds the resource has no watch, only one finding after
// another, and a workspace can come and go between any two. Each of them proves an absence as well as the next, so a workspace
// takes the earliest one that it can. Answers might never catch up with the latest.
type gaps struct {
	mu        sync.Mutex
	snapshots []place.Version // in ascending order
	// removal is the last version at which the stream lost an object that the store did not have from it.
	removal place.Version
}

// noteSnapshot records a snapshot, and forgets all earlier gaps.
func (g *gaps) noteSnapshot(at place.Version) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.snapshots, g.removal = append(g.snapshots[:0], at), 0
}

// noteStillEmpty takes a finding that follows another. The first one is always kept, as the census covers only that.
func (g *gaps) noteStillEmpty(at place.Version) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.snapshots = append(g.snapshots, at); len(g.snapshots) > keptFindings {
		g.snapshots = slices.Delete(g.snapshots, 1, 2)
	}
}

func (g *gaps) noteRemoval(at place.Version) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.removal = at
}

// lowerTo is for a shard that was restored.
func (g *gaps) lowerTo(version place.Version) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.removal = min(g.removal, version)
	for n, at := range g.snapshots {
		g.snapshots[n] = min(at, version)
	}
}

// from returns the first snapshot that is not before a version, or else the last one, and the gap that goes with it.
func (g *gaps) from(version place.Version) (snapshot, gap place.Version) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, snapshot = range g.snapshots {
		if snapshot >= version {
			break
		}
	}
	return snapshot, max(snapshot, g.removal)
}
