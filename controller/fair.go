package controller

import (
	"cmp"
	"context"
	"math"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
)

// fair is the plain queue below client-go's delays and backoff. An item is in one of three
// places: waiting for its turn, running, or parked.
type fair[T comparable] struct {
	factory *informer.Factory
	config  QueueConfig[T]
	meter   *meter[T]
	stop    context.CancelFunc

	mu            sync.Mutex
	ready, idle   sync.Cond
	turns         turns[T]
	running       map[T]*running[T]
	parked        shrink.Map[logicalcluster.Path, *parking[T]]
	getters, most int // the callers of Get, and the most workers so far
	otherShards   bool
	shut, drains  bool
}

// cause is why an item is added.
type cause int

const (
	change cause = iota
	// retry is an item that comes again after a time.
	retry
	replay
)

// running is an item between Get and Done.
type running[T comparable] struct {
	work *informer.Work
	lane *lane[T]
	// It has been added again meanwhile, as a change or as a replay.
	changed, replayed bool
}

func newFair[T comparable](f *informer.Factory, config QueueConfig[T]) *fair[T] {
	q := &fair[T]{factory: f, config: config, meter: newMeter[T](config.Name), turns: turns[T]{lanes: map[string]*lane[T]{}}, running: map[T]*running[T]{}}
	q.ready.L, q.idle.L = &q.mu, &q.mu
	ctx, stop := context.WithCancel(context.Background())
	q.stop = stop
	_ = f.OnWorkAllowed(ctx, q.unpark) // A factory that has stopped has nothing to tell.
	go q.sweepUntil(ctx)
	return q
}

func (q *fair[T]) add(item T, why cause) {
	workspace := q.config.Workspace(item)
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.shut {
		return
	}
	if q.put(workspace, item, why == replay); why != replay {
		q.turns.setRetry(item, why == retry)
	}
}

// put, begin and move need the lock.
func (q *fair[T]) put(workspace logicalcluster.Path, item T, isReplay bool) {
	if r := q.running[item]; r != nil {
		r.changed, r.replayed = r.changed || !isReplay, r.replayed || isReplay
		return
	}
	t := q.turns.tenants.M[workspace]
	if t == nil && q.parked.M[workspace] == nil {
		if work, err := q.begin(workspace); err == nil {
			work.End()
			t = q.turns.addTenant(workspace, work.Shard)
		}
	}
	if t == nil {
		q.park(workspace, item, isReplay)
	} else if q.turns.push(t, item, isReplay) {
		q.meter.Add(item)
		q.ready.Signal()
	}
}

func (q *fair[T]) begin(workspace logicalcluster.Path) (*informer.Work, error) {
	work, err := q.factory.BeginWork(workspace)
	if err == nil && (sealed.Of(work) > 1) != q.otherShards {
		q.otherShards = !q.otherShards
		q.ready.Broadcast()
	}
	return work, err
}

// move is for a workspace that has changed its shard or its owner.
func (q *fair[T]) move(t *tenant[T]) {
	changes, replays := q.turns.takeAll(t)
	for n, item := range append(changes, replays...) {
		q.meter.take(item)
		q.meter.Done(item)
		q.put(t.name, item, n >= len(changes))
	}
}

func (q *fair[T]) Get() (item T, shutDown bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.getters++
	defer func() { q.getters-- }()
	q.most = cmp.Or(q.config.Workers, max(q.most, q.getters+len(q.running)))
	for {
		limit := math.MaxInt
		if q.otherShards && !q.shut {
			limit = max(q.most/2, 1)
		}
		line, rank := q.turns.next(limit)
		switch {
		case line == nil && q.shut:
			return item, true
		case line == nil:
			q.ready.Wait()
			continue
		}
		t := line.tenant
		work, err := q.begin(t.name)
		if err == nil && work.Shard == t.lane.shard {
			item = q.turns.take(line, rank)
			q.meter.take(item)
			q.running[item] = &running[T]{work: work, lane: t.lane}
			t.lane.running++
			return item, false
		}
		if err == nil {
			work.End()
		}
		q.move(t)
	}
}

func (q *fair[T]) Done(item T) {
	workspace := q.config.Workspace(item)
	q.mu.Lock()
	defer q.mu.Unlock()
	r := q.running[item]
	if r == nil {
		return
	}
	delete(q.running, item)
	// Work that was cut short is not done. It is dropped if another replica has it now.
	cut := r.work.Context().Err() != nil
	r.work.End()
	r.lane.running--
	if q.meter.Done(item); r.changed || r.replayed || cut {
		q.put(workspace, item, !r.changed && !cut)
	}
	if q.ready.Signal(); len(q.running) == 0 {
		q.idle.Broadcast()
	}
}

func (q *fair[T]) context(item T) context.Context {
	q.mu.Lock()
	defer q.mu.Unlock()
	if r := q.running[item]; r != nil {
		return r.work.Context()
	}
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	return ended
}

func (q *fair[T]) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.turns.lines.M)
}

func (q *fair[T]) ShutDown()          { q.shutDown(false) }
func (q *fair[T]) ShutDownWithDrain() { q.shutDown(true) }

func (q *fair[T]) shutDown(drain bool) {
	q.stop()
	q.mu.Lock()
	q.shut, q.drains = true, drain
	q.ready.Broadcast()
	q.idle.Broadcast()
	for q.drains && len(q.running) > 0 {
		q.idle.Wait()
	}
	q.mu.Unlock()
	q.meter.ShutDown()
}

func (q *fair[T]) ShuttingDown() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.shut
}
