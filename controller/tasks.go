package controller

import (
	"crypto/rand"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/share"
)

// This file lets an item pass to another replica, if a takeover would not queue it. It does nothing without replicas.

// requeuedFor is how long a task stays unfinished while its item succeeds and asks to come again. Its
// object may have been created anew, and be reconciled at intervals.
const requeuedFor = time.Hour

// task is one of the factory's backlog, which the next run of an item is to finish.
type task struct {
	id    string
	since time.Time
	// isForwarded says that this replica has made it for the owner.
	isForwarded bool
}

// newTask reports false for an item that cannot be sent.
func (q *fair[T]) newTask(item T, cause string) (_ share.Task, ok bool) {
	if q.backlog == nil {
		return share.Task{}, false
	}
	text, err := json.Marshal(item)
	cluster := sealed.Of(q.factory).ClusterOf(q.config.Workspace(item).String())
	return share.NewTask(q.config.Name, string(text), cluster, cause), err == nil && len(text) <= share.MaxItemBytes
}

// owe must be followed by an add. All replicas that hear of the same event must name the same cause.
func (q *fair[T]) owe(item T, cause string) {
	if t, ok := q.newTask(item, cause); ok && q.backlog.Open(t) {
		q.keepTask(item, task{id: t.ID})
	}
}

// forward is owe for an event that only this replica has heard of.
func (q *fair[T]) forward(item T) {
	if q.backlog == nil {
		return
	}
	if t, ok := q.newTask(item, rand.Text()); ok && q.backlog.Forward(t) {
		q.keepTask(item, task{id: t.ID, isForwarded: true})
	}
}

// adopt takes a task that another replica has told of.
func (q *fair[T]) adopt(t share.Task) {
	var item T
	if json.Unmarshal([]byte(t.Item), &item) == nil { // Otherwise it is for another queue of the same name.
		sealed.Of(q.factory).CatchUp(q.config.Workspace(item).String()) // The other replica's watch may be ahead.
		q.keepTask(item, task{id: t.ID})
		q.add(item, change)
	}
}

func (q *fair[T]) keepTask(item T, t task) {
	q.mu.Lock()
	defer q.mu.Unlock()
	t.since = time.Now()
	others := slices.DeleteFunc(q.tasks.M[item], func(other task) bool {
		isReplaced := t.isForwarded && other.isForwarded
		if isReplaced {
			q.backlog.Finish(other.id)
		}
		return isReplaced || other.id == t.id
	})
	q.tasks.Put(item, append(others, t))
}

// The functions below need the lock.

// hasTask forgets those of an item that other replicas have finished.
func (q *fair[T]) hasTask(item T) bool {
	open := slices.DeleteFunc(q.tasks.M[item], func(t task) bool { return !q.backlog.IsOpen(t.id) })
	if q.tasks.Delete(item); len(open) > 0 {
		q.tasks.Put(item, open)
	}
	return len(open) > 0
}

// endTasks is for a run that has ended. If the item has to come again, one of its tasks is enough to see to that.
func (q *fair[T]) endTasks(item T, r *running) {
	if len(r.tasks) == 0 {
		return
	}
	latest := r.tasks[len(r.tasks)-1]
	wasCut := r.work.Context().Err() != nil || q.shut && !r.succeeded
	if wasCut || r.failed || r.requeued && (!r.succeeded || time.Since(latest.since) < requeuedFor) {
		r.tasks = r.tasks[:len(r.tasks)-1]
		q.tasks.Put(item, append([]task{latest}, q.tasks.M[item]...))
	}
	for _, t := range r.tasks {
		q.backlog.Finish(t.id)
	}
}
