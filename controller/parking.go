package controller

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
)

// This file keeps the items on which this replica may not work now.

const (
	// parkFor is how long a change in another replica's workspace is kept, in case that replica has crashed. Replays are not
	// kept, because a takeover queues every object that exists.
	parkFor    = 2 * time.Minute
	sweepEvery = 30 * time.Second
)

// parking is one workspace's items.
type parking[T comparable] struct{ shrink.Map[T, parked] }

type parked struct {
	cause cause
	order uint64
	last  time.Time // when it was last added
}

// park needs the lock.
func (q *fair[T]) park(workspace logicalcluster.Path, item T, why cause) {
	p := q.parked.M[workspace]
	if p == nil {
		p = new(parking[T])
		q.parked.Put(workspace, p)
	}
	q.turns.clock++
	old, waits := p.M[item]
	if waits {
		why = min(why, old.cause)
	}
	p.Put(item, parked{why, cmp.Or(old.order, q.turns.clock), time.Now()})
}

// unpark tries one workspace again, or all of them if the path is empty.
func (q *fair[T]) unpark(workspace logicalcluster.Path) {
	workspaces := []logicalcluster.Path{workspace}
	if workspace.Empty() {
		q.mu.Lock()
		workspaces = slices.Collect(maps.Keys(q.parked.M))
		q.mu.Unlock()
	}
	for _, workspace := range workspaces {
		q.retry(workspace)
	}
}

func (q *fair[T]) retry(workspace logicalcluster.Path) {
	q.mu.Lock()
	defer q.mu.Unlock()
	p := q.parked.M[workspace]
	if p == nil {
		return
	}
	switch work, err := q.factory.BeginWork(workspace); {
	case err == nil:
		work.End()
		q.parked.Delete(workspace)
		for _, item := range slices.SortedFunc(maps.Keys(p.M), func(a, b T) int { return cmp.Compare(p.M[a].order, p.M[b].order) }) {
			q.put(workspace, item, p.M[item].cause)
		}
	case errors.Is(err, informer.ErrNotOwned):
		_, hasOwner := sealed.Of(q.factory).ClusterOf(workspace.String())
		for item := range p.Keys() {
			isOld := p.M[item].cause == replay || time.Since(p.M[item].last) > parkFor
			if isOld && !hasOwner {
				q.finish(q.tasks.M[item])
			}
			if !q.hasTask(item) && isOld {
				p.Delete(item)
				q.priorities.Delete(item)
				q.config.RateLimiter.Forget(item)
				q.hooks.onDrop(item)
			}
		}
		if len(p.M) == 0 {
			q.parked.Delete(workspace)
		}
	}
}

func (q *fair[T]) sweep(context.Context) {
	q.unpark(logicalcluster.Path{})
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, workspace := range q.load.forgive() {
		q.turns.rejoin(workspace)
	}
	q.rejoinBusy() // The others may have gone, for whom workers were kept.
	q.ready.Signal()
}
