package controller

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
	"github.com/shardwatch/shardwatch/internal/share"
)

// fair is the plain queue below client-go's delays and backoff. An item is in one of four places: waiting
// for its turn, running, withheld until its writes are cached, or parked.
type fair[T comparable] struct {
	factory *informer.Factory
	config  QueueConfig[T]
	hooks   queueHooks[T]
	meter   *meter[T]
	// addAfter is that of the queue above.
	addAfter func(T, time.Duration)
	ctx      context.Context // ends with the shutdown
	stop     context.CancelFunc
	// backlog is nil without replicas, and taskQueue is the queue's name there.
	backlog   *share.Backlog
	taskQueue string
	// join tells the factory that the queue has workers.
	join func()

	mu           sync.Mutex
	ready, idle  sync.Cond
	turns        turns[T]
	load         *load
	running      map[T]*running
	withheld     shrink.Map[T, *running]
	parked       shrink.Map[logicalcluster.Path, *parking[T]]
	priorities   shrink.Map[T, int] // for the next turn of each item
	tasks        shrink.Map[T, []task]
	getters      int // the callers of Get
	shut, drains bool
}

// queueHooks are where the queue of a [Controller] differs.
type queueHooks[T comparable] struct {
	// knowsOwnChanges is true if the caller already ignores the adds that a failing item's own writes cause.
	knowsOwnChanges bool
	// onDrop is called, under the lock, for an item that is left to another replica.
	onDrop func(T)
	// exists reports whether an item's object is cached, so that a takeover would queue it.
	exists func(T) bool
}

// running is an item between Get and Done, and then while it is withheld.
type running struct {
	job
	work     *informer.Work
	priority int
	// added counts how often it has been added again meanwhile.
	added [causes]int
	// failed, requeued and succeeded say that AddRateLimited, AddAfter and Forget were called for it.
	failed, requeued, succeeded bool
	tasks                       []task
}

func newFair[T comparable](f *informer.Factory, config QueueConfig[T], hooks queueHooks[T]) *fair[T] {
	q := &fair[T]{factory: f, config: config, hooks: hooks, meter: newMeter[T](config.Name), load: newLoad(), running: map[T]*running{}}
	q.turns = turns[T]{lanes: map[laneName]*lane[T]{}, load: q.load}
	q.ready.L, q.idle.L = &q.mu, &q.mu
	q.ctx, q.stop = context.WithCancel(context.Background())
	q.join = sync.OnceFunc(func() {
		_ = f.OnWorkAllowed(q.ctx, q.unpark) // A factory that has stopped has nothing to tell.
		q.unpark(logicalcluster.Path{})
	})
	if q.backlog = sealed.Of(f).Backlog(); q.backlog != nil {
		q.taskQueue = q.backlog.AddQueue(config.Name, q.adopt)
	}
	go wait.UntilWithContext(q.ctx, q.sweep, sweepEvery)
	return q
}

func (q *fair[T]) add(item T, why cause) {
	workspace := q.config.Workspace(item)
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.shut {
		q.put(workspace, item, why)
	}
}

// put, move and next need the lock.
func (q *fair[T]) put(workspace logicalcluster.Path, item T, why cause) {
	if r := cmp.Or(q.running[item], q.withheld.M[item]); r != nil {
		r.added[why]++
		return
	}
	t := q.turns.tenants.M[workspace]
	if t == nil && q.parked.M[workspace] == nil {
		if work, err := q.factory.BeginWork(workspace); err == nil {
			work.End()
			t = q.turns.addTenant(workspace, work.Shard)
		}
	}
	if t == nil {
		q.park(workspace, item, why)
		return
	}
	if q.turns.push(t, item, why, q.priorities.M[item]) {
		q.meter.Add(item)
	}
	q.ready.Signal()
}

// move is for a workspace that has changed its shard or its owner.
func (q *fair[T]) move(t *tenant[T]) {
	for why, all := range q.turns.takeAll(t) {
		for _, w := range all {
			q.meter.take(w.item)
			q.meter.Done(w.item)
			q.put(t.name, w.item, cause(why))
		}
	}
}

func (q *fair[T]) next() (*line[T], rank) {
	if len(q.turns.lines.M) == 0 {
		return nil, 0
	}
	q.load.shards, q.load.workspaces = sealed.Of(q.factory).Spread()
	// Some sources do not report their workspaces, so also count those that have items.
	q.load.workspaces = max(q.load.workspaces, len(q.turns.tenants.M), len(q.load.inWorkspace))
	if q.shut { // No others will come.
		q.load.shards, q.load.workspaces = 0, 0
	}
	for _, workspace := range q.load.measure() {
		q.turns.rejoin(workspace)
	}
	return q.turns.next()
}

func (q *fair[T]) Get() (item T, shutDown bool) {
	q.join()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.getters++
	defer func() { q.getters-- }()
	if workers := cmp.Or(q.config.Workers, q.getters+len(q.running)); workers > q.load.workers {
		q.load.workers = workers
		q.rejoinBusy()
	}
	for {
		line, rank := q.next()
		switch {
		case line == nil && q.shut:
			return item, true
		case line == nil:
			q.ready.Wait()
			continue
		}
		t := line.tenant
		work, err := q.factory.BeginWork(t.name)
		if err == nil && work.Shard == t.shard {
			return q.start(q.turns.take(line, rank), t, work), false
		}
		if err == nil {
			work.End()
		}
		q.move(t)
	}
}

// rejoinBusy needs the lock. It is for when a workspace may have more workers than before.
func (q *fair[T]) rejoinBusy() {
	for workspace := range q.load.inWorkspace {
		q.turns.rejoin(workspace)
	}
}

// start needs the lock.
func (q *fair[T]) start(w waiting[T], t *tenant[T], work *informer.Work) T {
	r := &running{job: job{t.name, t.shard, time.Now()}, work: work, priority: w.priority, tasks: q.tasks.M[w.item]}
	q.tasks.Delete(w.item)
	q.noteUnbinds(r)
	q.running[w.item] = r
	q.load.begin(&r.job)
	q.priorities.Delete(w.item)
	q.meter.take(w.item)
	if len(q.turns.lines.M) > 0 {
		q.ready.Signal() // One Done can free several workers.
	}
	return w.item
}

func (q *fair[T]) Done(item T) {
	var isRoutine bool
	q.withRunning(item, func(r *running) { isRoutine = r.requeued && len(r.tasks) > 0 })
	isRoutine = isRoutine && q.hooks.exists(item)
	q.mu.Lock()
	defer q.mu.Unlock()
	r := q.running[item]
	if r == nil {
		return
	}
	delete(q.running, item)
	q.endTasks(item, r, isRoutine)
	// Work that was cut short is not done. It is dropped if another replica has it now.
	if r.work.Context().Err() != nil {
		r.added[change], r.failed = 1, false
	}
	r.work.End()
	q.load.end(&r.job)
	q.turns.rejoin(r.workspace)
	q.meter.Done(item)
	if !q.withhold(item, r) {
		q.putBack(item, r)
	}
	q.ready.Signal()
	if len(q.running) == 0 {
		q.idle.Broadcast()
	}
}

// putBack needs the lock.
func (q *fair[T]) putBack(item T, r *running) {
	if why := slices.IndexFunc(r.added[:], func(count int) bool { return count > 0 }); why >= 0 {
		q.put(r.workspace, item, cause(why))
	}
}

// withRunning calls do under the lock, if the item is between Get and Done.
func (q *fair[T]) withRunning(item T, do func(*running)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if r := q.running[item]; r != nil {
		do(r)
	}
}

func (q *fair[T]) prioritize(item T, priority int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if priority > q.priorities.M[item] && !q.shut {
		q.priorities.Put(item, priority)
	}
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
	if !q.shut && q.backlog != nil {
		q.backlog.RemoveQueue(q.taskQueue)
	}
	q.shut, q.drains = true, drain
	for item := range q.withheld.Keys() {
		q.release(item)
	}
	q.rejoinBusy()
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
