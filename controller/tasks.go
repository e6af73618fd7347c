package controller

import (
	"crypto/rand"
	"slices"

	"github.com/go-json-experiment/json"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/share"
)

// This file lets an item pass to another replica, if a takeover would not queue it. It does nothing without replicas.

// task is an entry of the factory's backlog. The next run of its item should finish it.
type task struct {
	id string
	// isForwarded says that this replica has made it in a call of AddAndForward.
	isForwarded bool
}

// newTask reports false for an item that cannot be sent.
func (q *fair[T]) newTask(item T, cause string) (_ share.Task, ok bool) {
	text, err := json.Marshal(item)
	if err != nil || len(text) > share.MaxItemBytes {
		klog.Background().Error(err, "An item cannot pass to another replica, as it is not JSON of at most 2 kB", "queue", q.config.Name, "bytes", len(text))
		return share.Task{}, false
	}
	cluster, _ := sealed.Of(q.factory).ClusterOf(q.config.Workspace(item).String())
	return share.NewTask(q.taskQueue, string(text), cluster, cause), true
}

// owe records a task for an item, so that the item can pass to another replica. The caller must then add the item. All replicas
// that receive the same event should give the same cause.
func (q *fair[T]) owe(item T, cause string) {
	if q.backlog == nil {
		return
	}
	if t, ok := q.newTask(item, cause); ok && q.backlog.Open(t) {
		q.keepTask(item, task{id: t.ID})
	}
}

// forward is like owe, but for an event that only this replica has received. Its task replaces the item's previous forwarded
// task.
func (q *fair[T]) forward(item T) {
	if q.backlog == nil {
		return
	}
	if t, ok := q.newTask(item, rand.Text()); ok {
		q.backlog.Forward(t)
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
	q.hasTask(item)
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

// hasTask reports whether an item has an unfinished task. It also forgets the item's finished tasks.
func (q *fair[T]) hasTask(item T) bool {
	open := slices.DeleteFunc(q.tasks.M[item], func(t task) bool { return !q.backlog.IsOpen(t.id) })
	q.tasks.Delete(item)
	if len(open) > 0 {
		q.tasks.Put(item, open)
	}
	return len(open) > 0
}

// noteUnbinds tells the factory what other replicas have said of the workspace of a run that begins.
func (q *fair[T]) noteUnbinds(r *running) {
	for _, t := range r.tasks {
		if binding := q.backlog.Unbound(t.id); binding != "" {
			sealed.Of(q.factory).NoteUnbind(r.workspace.String(), binding)
		}
	}
}

// endTasks finishes the tasks of a run that has ended, or keeps them for the next run. isRoutine is true if the run called
// AddAfter for an object that exists.
func (q *fair[T]) endTasks(item T, r *running, isRoutine bool) {
	wasCut := r.work.Context().Err() != nil || q.shut && !r.succeeded
	if isUnfinished := wasCut || r.failed || r.requeued && !isRoutine; !isUnfinished {
		q.finish(r.tasks)
	} else if len(r.tasks) > 0 {
		q.tasks.Put(item, append(r.tasks, q.tasks.M[item]...))
	}
}

func (q *fair[T]) finish(tasks []task) {
	for _, t := range tasks {
		q.backlog.Finish(t.id)
	}
}
