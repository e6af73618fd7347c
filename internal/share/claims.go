package share

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Owning a shard is not enough to work on a workspace: it may have moved there from a
// shard whose owner has not noticed yet. So a replica claims each workspace before its
// first work there, and every other replica answers that it has stopped. The group
// carries the claims and the answers. This file keeps track of this replica's.

// claimPause is the least wait before a claim that met another is made again. It gets
// jitter, so that one of the two comes first.
const claimPause = 250 * time.Millisecond

// longestName is that of a workspace that can move. A key can have any text in its place,
// which must not fill a Lease.
const longestName = 63

// claims is guarded by the gate's lock.
type claims struct {
	// A workspace is in one of these at most. wanted has when it may be claimed.
	wanted           map[string]time.Time
	pending, granted sets.Set[string]
	// sweepAt is the size at which granted is next searched for workspaces that have gone.
	sweepAt int
}

func newClaims() *claims {
	return &claims{wanted: map[string]time.Time{}, pending: sets.New[string](), granted: sets.New[string]()}
}

// want reports whether it is new.
func (c *claims) want(cluster string) bool {
	if _, known := c.wanted[cluster]; known || c.pending.Has(cluster) {
		return false
	}
	c.wanted[cluster] = time.Time{}
	return true
}

// NextClaim returns up to limit workspaces in which work waits. They are pending until
// [Gate.Settle].
func (g *Gate) NextClaim(limit int) (clusters []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	for cluster, from := range g.claims.wanted {
		if len(clusters) < limit && !from.After(now) {
			delete(g.claims.wanted, cluster)
			g.claims.pending.Insert(cluster)
			clusters = append(clusters, cluster)
		}
	}
	return clusters
}

// Settle grants the pending workspaces, but for those in which another replica is
// still busy. They are claimed again later.
func (g *Gate) Settle(busy sets.Set[string]) {
	g.mu.Lock()
	c := g.claims
	granted := c.pending.Difference(busy)
	for cluster := range c.pending.Intersection(busy) {
		c.wanted[cluster] = time.Now().Add(claimPause)
	}
	maps.Copy(c.granted, granted)
	clear(c.pending)
	g.mu.Unlock()
	for cluster := range granted {
		g.opened(cluster)
	}
}

// Yield takes another replica's claim. It tells work in those workspaces to stop, and
// returns the ones in which that has yet to happen.
func (g *Gate) Yield(clusters []string) (busy []string) {
	var again []string
	g.mu.Lock()
	c := g.claims
	for _, cluster := range clusters {
		if g.stopWork(cluster) {
			busy = append(busy, cluster)
		}
		if c.granted.Delete(cluster); c.pending.Has(cluster) {
			c.pending.Delete(cluster)
			again = append(again, cluster)
		}
	}
	g.mu.Unlock()
	// Whoever waits asks again, and by then the directory may know who is right.
	if len(again) > 0 {
		time.AfterFunc(wait.Jitter(claimPause, 4), func() {
			for _, cluster := range again {
				g.opened(cluster)
			}
		})
	}
	return busy
}

// DropClaims is for when the other replicas may have taken this one for dead.
func (g *Gate) DropClaims() {
	g.mu.Lock()
	g.claims = newClaims()
	g.mu.Unlock()
	g.opened("")
}

// SweepClaims forgets the workspaces that are gone, once there may be many.
func (g *Gate) SweepClaims(exists func(cluster string) bool) {
	g.mu.Lock()
	var granted []string
	if len(g.claims.granted) > max(g.claims.sweepAt, 1024) {
		granted = g.claims.granted.UnsortedList()
	}
	g.mu.Unlock()
	if granted == nil {
		return
	}
	gone := slices.DeleteFunc(granted, exists)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.claims.granted = g.claims.granted.Delete(gone...).Clone()
	g.claims.sweepAt = 2 * len(g.claims.granted)
}
