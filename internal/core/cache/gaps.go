package cache

import (
	"slices"
	"sync"

	"github.com/shardwatch/shardwatch/internal/core/place"
)

// keptFindings is how many versions gaps keeps. Findings are at least a second apart, so an answer has over a minute to cover one.
const keptFindings = 64

// gaps gives [place.Stream.Gap]. It is safe for concurrent use, and its zero value is ready.
//
// Most of the time it has one version. But a shard on which nothing binds the resource has no watch, only one finding after
// another, and a workspace can come and go between any two. Each of them proves an absence as well as the next, so a workspace
// takes the earliest one that it can. Answers might never catch up with the latest.
type gaps struct {
	mu       sync.Mutex
	versions []place.Version // in ascending order
}

// set forgets all earlier gaps.
func (g *gaps) set(at place.Version) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.versions = append(g.versions[:0], at)
}

// addFinding notes that the shard is still empty. The first version is always kept, as the census covers only that one.
func (g *gaps) addFinding(at place.Version) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.versions = append(g.versions, at); len(g.versions) > keptFindings {
		g.versions = slices.Delete(g.versions, 1, 2)
	}
}

// lowerTo is for a shard that was restored.
func (g *gaps) lowerTo(version place.Version) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for n, at := range g.versions {
		g.versions[n] = min(at, version)
	}
}

// firstFrom returns the first gap that is not before a version, or else the last one.
func (g *gaps) firstFrom(version place.Version) (gap place.Version) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, gap = range g.versions {
		if gap >= version {
			break
		}
	}
	return gap
}
