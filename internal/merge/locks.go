package merge

import (
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
)

// clusterLocks has a lock for each cluster, which exists only while it is in use.
// Its zero value is ready.
type clusterLocks struct {
	mu    sync.Mutex
	inUse map[string]*clusterLock
	spare sync.Pool // of *clusterLock
}

type clusterLock struct {
	sync.Mutex
	users int // guarded by the lock of the clusterLocks
}

// with calls do under a cluster's lock.
func (c *clusterLocks) with(cluster string, do func()) {
	l := c.join(cluster)
	defer c.leave(cluster, l)
	l.Lock()
	defer l.Unlock()
	do()
}

func (c *clusterLocks) join(cluster string) *clusterLock {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.inUse[cluster]
	if l == nil {
		if l, _ = c.spare.Get().(*clusterLock); l == nil {
			l = new(clusterLock)
		}
		if c.inUse == nil {
			c.inUse = map[string]*clusterLock{}
		}
		c.inUse[cluster] = l
	}
	l.users++
	return l
}

func (c *clusterLocks) leave(cluster string, l *clusterLock) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if l.users--; l.users == 0 {
		delete(c.inUse, cluster)
		c.spare.Put(l)
	}
}

// freeze calls do while no cluster can change but those that it is given.
func (c *clusterLocks) freeze(do func(changing sets.Set[string])) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do(sets.KeySet(c.inUse))
}
