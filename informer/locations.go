package informer

import (
	"slices"
	"sync"

	"k8s.io/utils/lru"
)

// rememberedDepartures is how many workspaces that left are told from unknown ones.
const rememberedDepartures = 4096

// locations knows on which shards the factory's informers see each cluster.
type locations struct {
	mu       sync.Mutex
	clusters map[string][]presence // in order of appearance
	departed *lru.Cache            // cluster to the *shard where it was last

	// These remember deleted bindings, and have their own locks.
	formerPaths *lru.Cache // path to cluster
	unbound     *lru.Cache // cluster to the *shard where it was bound
}

type presence struct {
	shard     *shard
	informers int
}

func newLocations() *locations {
	return &locations{
		clusters: map[string][]presence{}, departed: lru.New(rememberedDepartures),
		formerPaths: lru.New(rememberedDepartures), unbound: lru.New(rememberedDepartures),
	}
}

func (l *locations) hold(cluster string, s *shard) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.departed.Remove(cluster)
	seen := l.clusters[cluster]
	if at := slices.IndexFunc(seen, func(p presence) bool { return p.shard == s }); at >= 0 {
		seen[at].informers++
		return
	}
	l.clusters[cluster] = append(seen, presence{s, 1})
}

// release undoes hold. vacated says that the objects left, not the informer.
func (l *locations) release(cluster string, s *shard, vacated bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	seen := l.clusters[cluster]
	at := slices.IndexFunc(seen, func(p presence) bool { return p.shard == s })
	if seen[at].informers--; seen[at].informers > 0 {
		return
	}
	if l.clusters[cluster] = slices.Delete(seen, at, at+1); len(seen) == 1 {
		delete(l.clusters, cluster)
		if vacated {
			l.departed.Add(cluster, s)
		}
	}
}

// home returns the shard that holds a cluster: by priority, and then where it
// appeared last. If none holds it now, that is where it was, or nil.
func (l *locations) home(cluster string) (home *shard, present bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.clusters[cluster] {
		if home == nil || p.shard.link.Load().Priority >= home.link.Load().Priority {
			home = p.shard
		}
	}
	if home != nil {
		return home, true
	}
	last, _ := l.departed.Get(cluster)
	home, _ = last.(*shard)
	return home, false
}

// lastSeen returns every shard that holds a cluster, or else the last that did.
func (l *locations) lastSeen(cluster string) (seen []*shard) {
	l.mu.Lock()
	for _, p := range l.clusters[cluster] {
		seen = append(seen, p.shard)
	}
	l.mu.Unlock()
	if seen == nil {
		if home, _ := l.home(cluster); home != nil {
			seen = append(seen, home)
		}
	}
	return seen
}
