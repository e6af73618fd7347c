package cache

import (
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
)

// lack is how much the cache may lack of a workspace that is not settled.
type lack uint8

const (
	// moving means that the store has the workspace's last complete state, so lists can use that.
	moving lack = iota + 1
	// arriving means that the workspace is new to the cache, and cannot be listed yet. Lists of all workspaces still count as
	// complete, because they are only a little behind.
	arriving
	// missing means that the cache has never had the complete workspace, and that it is not new or its shard is failing. Every
	// list that covers it is incomplete.
	missing
)

// outlook is what an unsettled workspace waits for.
type outlook uint8

const (
	// underWay is a request or a stream that has not failed.
	underWay outlook = iota
	// counting is a census.
	counting
	// stuck is anything that has failed, or that can take long.
	stuck
)

// doubt is one unsettled workspace.
type doubt struct {
	// from was its home when it was last settled.
	home, from *shardset.Shard
	lack       lack
	outlook    outlook
	// demanded says that a read has missed it.
	demanded bool
	// changes counts the calls of add, so that a review can tell whether it has seen the last.
	changes uint32
}

func (d doubt) urgency() place.Urgency {
	if d.lack == missing && !d.demanded {
		return place.Eventually
	}
	return place.Soon
}

// unsettled has the workspaces for which [place.State.Settle] has yet to succeed since their state
// last changed. An object that the store lacks may exist in them. It is safe for concurrent use.
type unsettled struct {
	mu        sync.RWMutex
	byCluster shrink.Map[string, doubt]
	byHome    shrink.Map[*shardset.Shard, sets.Set[string]]
	// missing counts those with that lack, and awaited those of them that are not stuck. counted
	// counts those that wait for a census.
	missing, awaited, counted int
}

func (u *unsettled) get(cluster string) (doubt, bool) {
	u.mu.RLock()
	defer u.mu.RUnlock()
	d, found := u.byCluster.M[cluster]
	return d, found
}

func (u *unsettled) has(cluster string) bool {
	_, found := u.get(cluster)
	return found
}

func (u *unsettled) names() sets.Set[string] {
	u.mu.RLock()
	defer u.mu.RUnlock()
	return sets.KeySet(u.byCluster.M)
}

// add records a change. If the workspace was settled, its lack becomes ifSettled. Otherwise it becomes at least ifUnsettled.
// But a workspace that is moving stays so, unless ifUnsettled is arriving.
func (u *unsettled) add(cluster string, from, home *shardset.Shard, ifSettled, ifUnsettled lack) {
	u.edit(cluster, func(d *doubt) {
		switch {
		case d.lack == 0:
			d.lack, d.from = ifSettled, from
		case d.lack != moving || ifUnsettled == arriving:
			d.lack = max(d.lack, ifUnsettled)
		}
		d.outlook, d.changes = underWay, d.changes+1
		if home != nil {
			d.home = home
		}
	})
}

// edit changes a workspace's doubt, and removes the workspace if its lack is then zero. It reports whether the count of missing
// workspaces, or of awaited ones, has just dropped to zero.
func (u *unsettled) edit(cluster string, change func(*doubt)) (last bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	d, missingBefore, awaitedBefore := u.byCluster.M[cluster], u.missing, u.awaited
	u.count(cluster, d, -1)
	change(&d)
	u.count(cluster, d, +1)
	if d.lack == 0 {
		u.byCluster.Delete(cluster)
	} else {
		u.byCluster.Put(cluster, d)
	}
	return u.missing == 0 && missingBefore > 0 || u.awaited == 0 && awaitedBefore > 0
}

// count takes -1 before a change, and +1 after it.
func (u *unsettled) count(cluster string, d doubt, delta int) {
	if d.lack == 0 {
		return
	}
	if d.lack == missing {
		u.missing += delta
		if d.outlook != stuck {
			u.awaited += delta
		}
	}
	if d.outlook == counting {
		u.counted += delta
	}
	if delta < 0 {
		delete(u.byHome.M[d.home], cluster)
		if len(u.byHome.M[d.home]) == 0 {
			u.byHome.Delete(d.home)
		}
	} else if clusters := u.byHome.M[d.home]; clusters != nil {
		clusters.Insert(cluster)
	} else {
		u.byHome.Put(d.home, sets.New(cluster))
	}
}

// on returns the workspaces whose homes pass a test, with those homes.
func (u *unsettled) on(test func(home *shardset.Shard) bool) map[string]*shardset.Shard {
	u.mu.RLock()
	defer u.mu.RUnlock()
	found := map[string]*shardset.Shard{}
	for home, clusters := range u.byHome.M {
		if test(home) {
			for cluster := range clusters {
				found[cluster] = home
			}
		}
	}
	return found
}

// counting returns the workspaces that wait for a census, with their homes.
func (u *unsettled) counting() map[string]*shardset.Shard {
	u.mu.RLock()
	defer u.mu.RUnlock()
	found := make(map[string]*shardset.Shard, u.counted)
	for cluster, d := range u.byCluster.M {
		if len(found) == u.counted {
			break
		}
		if d.outlook == counting {
			found[cluster] = d.home
		}
	}
	return found
}

// oneMissing returns a workspace that is missing, one that is awaited if there is any, and how many are missing.
func (u *unsettled) oneMissing() (cluster string, awaited bool, count int) {
	u.mu.RLock()
	defer u.mu.RUnlock()
	if u.missing == 0 {
		return "", false, 0
	}
	for cluster, d := range u.byCluster.M {
		if d.lack == missing && (u.awaited == 0 || d.outlook != stuck) {
			return cluster, u.awaited > 0, u.missing
		}
	}
	return "", false, 0
}
