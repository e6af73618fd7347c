package share

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
)

// A new owner reconciles every object that exists, but cannot see what was deleted. So every replica keeps each
// delete until the owner says that it is finished. The owner repeats those that it has not finished, for replicas
// that have started since. Any other replica repeats one of which nobody has spoken for a while, as the owner may
// have missed it. News that is lost therefore costs only a second reconcile.
//
// When a replica leaves, the others may be leaving too. So it tells of each of its tasks itself, whatever it hears meanwhile. It
// also repeats as many as fit in every report, because its last report may be all that a later replica finds.

const (
	// repeatAfter is how long a replica waits for others to speak of a task that is not its own.
	repeatAfter = 10 * time.Second
	// rememberFor is the least time for which a finished task is known, in case a late watch brings it again.
	rememberFor = time.Minute
	// keepFor is how long the tasks of a removed queue are still repeated. It is also how long a task is kept for a queue that
	// this process does not have, once nobody speaks of it.
	keepFor = 10 * time.Minute
	// newsBytes is about the size of the largest [News].
	newsBytes = 64 << 10
	// MaxItemBytes is the size of the largest item.
	MaxItemBytes = 2 << 10
)

// Task is an item of a queue that has to be worked on by whoever owns its slot.
type Task struct {
	ID    string `json:"id"`
	Queue string `json:"queue"`
	Item  string `json:"item"`
	Slot  uint8  `json:"slot"`
	// Unbound identifies the workspace's binding, if some replica has seen it unbind. An owner that has missed the unbind could
	// otherwise take the workspace for one that has left its source, and drop the task.
	Unbound string `json:"unbound,omitempty"`
	// cluster is empty for a task that this replica has only heard of.
	cluster string
}

// NewTask gives the same ID on all replicas that name the same cause, such as the UID of a deleted object.
func NewTask(queue, item, cluster, cause string) Task {
	hash := sha256.Sum256([]byte(queue + "\x00" + item + "\x00" + cause))
	return Task{ID: base64.RawURLEncoding.EncodeToString(hash[:9]), Queue: queue, Item: item, Slot: uint8(SlotOf(cluster)), cluster: cluster}
}

// News is what a replica tells the others of its backlog.
type News struct {
	Unfinished []Task   `json:"unfinished,omitempty"`
	Finished   []string `json:"finished,omitempty"`
	// IsPartial says that more is to be told for the first time.
	IsPartial bool `json:"-"`
}

// Backlog has the tasks that are not known to be finished. It is safe for concurrent use, and calls no queue under its lock.
type Backlog struct {
	gate    *Gate
	unbound func(cluster string) string
	changed func()

	mu     sync.Mutex
	queues map[string]func(Task)
	// removed says when each queue was removed, until keepFor has passed.
	removed map[string]time.Time
	tasks   shrink.Map[string, *openTask]
	// finished has the IDs from two spans of rememberFor. The newer one began at finishedSince.
	finished      [2]sets.Set[string]
	finishedSince time.Time
	// unsaid has the IDs of the finished tasks that the others have yet to hear of.
	unsaid []string
	// urgencies counts the reasons to write at once, and answered those that a write has dealt with.
	urgencies, answered int
	isLeaving           bool
}

type openTask struct {
	Task
	// heard is when it was opened, or when a replica last spoke of it. It is zero if it is to be told at once.
	heard time.Time
	// told says that some replica has told of it. After Leave, only this replica counts.
	told bool
}

// NewBacklog takes two functions that must not block, or use the backlog. unbound returns what this replica knows for
// [Task.Unbound]. changed is called when there is urgent news.
func NewBacklog(gate *Gate, unbound func(cluster string) string, changed func()) *Backlog {
	return &Backlog{gate: gate, unbound: unbound, changed: changed, queues: map[string]func(Task){}, removed: map[string]time.Time{}}
}

// AddQueue calls take with each task of a queue that another replica has told of, until RemoveQueue is called. It
// returns the queue's name, with a number if there is one of that name already.
func (b *Backlog) AddQueue(given string, take func(Task)) (name string) {
	b.mu.Lock()
	name = given
	for n := 2; b.queues[name] != nil; n++ {
		name = fmt.Sprintf("%s#%d", given, n)
	}
	b.queues[name] = take
	var waiting []Task
	for _, t := range b.tasks.M {
		if t.Queue == name {
			waiting = append(waiting, t.Task)
		}
	}
	b.mu.Unlock()
	for _, task := range waiting {
		take(task)
	}
	return name
}

// RemoveQueue takes the result of AddQueue. The queue's tasks are still repeated for a while, for a replica that has the queue.
func (b *Backlog) RemoveQueue(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.queues, name)
	b.removed[name] = time.Now()
}

// Open keeps a task that the others are likely to know, and reports false if it has been finished already.
func (b *Backlog) Open(task Task) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if t := b.tasks.M[task.ID]; t != nil {
		t.cluster = task.cluster
	} else if !b.isFinished(task.ID) {
		b.tasks.Put(task.ID, &openTask{Task: task, heard: time.Now()})
	}
	return b.tasks.M[task.ID] != nil
}

// Forward keeps a task that only this replica knows. If it cannot work on it, it tells the others at once.
func (b *Backlog) Forward(task Task) {
	_, open := b.gate.Slots()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tasks.Put(task.ID, &openTask{Task: task})
	if !open.Has(int(task.Slot)) {
		b.urgencies++
		b.changed()
	}
}

// IsOpen reports whether a task is kept.
func (b *Backlog) IsOpen(id string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.tasks.M[id] != nil
}

// Unbound returns the [Task.Unbound] of a task that is kept.
func (b *Backlog) Unbound(id string) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	if t := b.tasks.M[id]; t != nil {
		return t.Unbound
	}
	return ""
}

// IsEmpty reports whether no task is kept.
func (b *Backlog) IsEmpty() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.tasks.M) == 0
}

// Finish ends a task on all replicas.
func (b *Backlog) Finish(id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.close(id)
	b.unsaid = append(b.unsaid, id)
}

// close and isFinished need the lock.
func (b *Backlog) close(id string) {
	if time.Since(b.finishedSince) >= rememberFor {
		b.finished, b.finishedSince = [2]sets.Set[string]{sets.New[string](), b.finished[0]}, time.Now()
	}
	b.tasks.Delete(id)
	b.finished[0].Insert(id)
}

func (b *Backlog) isFinished(id string) bool {
	return time.Since(b.finishedSince) < 2*rememberFor && (b.finished[0].Has(id) || b.finished[1].Has(id))
}

// Hear takes another replica's news.
func (b *Backlog) Hear(news News) {
	var calls []func()
	b.mu.Lock()
	for _, id := range news.Finished {
		b.close(id)
	}
	for _, task := range news.Unfinished {
		if b.isFinished(task.ID) {
			b.unsaid = append(b.unsaid, task.ID)
			continue
		}
		t := b.tasks.M[task.ID]
		if t == nil {
			t = &openTask{Task: task, heard: time.Now()}
			b.tasks.Put(task.ID, t)
			if take := b.queues[task.Queue]; take != nil {
				calls = append(calls, func() { take(task) })
			}
		}
		// If the other replica does not know of the unbind, this one still has to speak.
		if t.Unbound = cmp.Or(b.unbound(t.cluster), task.Unbound, t.Unbound); !b.isLeaving && t.Unbound == task.Unbound {
			t.heard, t.told = time.Now(), true
		}
	}
	b.mu.Unlock()
	for _, call := range calls {
		call()
	}
}

// Leave makes every task urgent news until this replica has told of it.
func (b *Backlog) Leave() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.isLeaving = true
	for _, t := range b.tasks.M {
		t.heard, t.told = time.Time{}, false
	}
	b.urgencies += len(b.unsaid)
}

// HasTasksToPassOn reports whether a replica that leaves has yet to tell of a task that it had then, or has forwarded since.
func (b *Backlog) HasTasksToPassOn() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.hasTasksToPassOn()
}

func (b *Backlog) hasTasksToPassOn() bool {
	if !b.isLeaving {
		return false
	}
	for _, t := range b.tasks.M {
		if t.heard.IsZero() {
			return true
		}
	}
	return false
}

// IsUrgent reports whether there is news that should not wait for the next renewal.
func (b *Backlog) IsUrgent() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.urgencies > b.answered || b.hasTasksToPassOn()
}

// News returns what is to be told next. Call told once it has been written, and before the next call of News.
func (b *Backlog) News() (news News, told func()) {
	owned, _ := b.gate.Slots()
	b.mu.Lock()
	defer b.mu.Unlock()
	fresh, repeated := b.due(owned)
	room := newsBytes
	fit := func(tasks []*openTask) (taken []*openTask) {
		for _, t := range tasks {
			text, _ := json.Marshal(t.Task) // It is plain data.
			room -= len(text)
			if room < 0 {
				break
			}
			taken, news.Unfinished = append(taken, t), append(news.Unfinished, t.Task)
		}
		return taken
	}
	// A task may have been finished by opening another, so new ones come first.
	taken := fit(fresh)
	news.Finished = slices.Clone(b.unsaid[:min(len(b.unsaid), max(room/16, 0))])
	urgencies := b.urgencies
	news.IsPartial = len(taken) < len(fresh) || len(news.Finished) < len(b.unsaid)
	room -= 16 * len(news.Finished)
	taken = append(taken, fit(repeated)...)
	return news, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.unsaid, b.answered = slices.Clone(b.unsaid[len(news.Finished):]), urgencies
		if news.IsPartial {
			b.urgencies++
		}
		for _, t := range taken {
			t.heard, t.told = time.Now(), true
		}
	}
}

// due needs the lock. It returns the tasks to tell of for the first time, and those to repeat, oldest first.
func (b *Backlog) due(owned Slots) (fresh, repeated []*openTask) {
	maps.DeleteFunc(b.removed, func(_ string, at time.Time) bool { return time.Since(at) >= keepFor })
	for id := range b.tasks.Keys() {
		t := b.tasks.M[id]
		t.Unbound = cmp.Or(b.unbound(t.cluster), t.Unbound)
		silence, hasQueue := time.Since(t.heard), b.queues[t.Queue] != nil || !b.removed[t.Queue].IsZero()
		switch isDue := b.isLeaving || t.heard.IsZero() || hasQueue && (owned.Has(int(t.Slot)) || silence >= repeatAfter); {
		case isDue && !t.told:
			fresh = append(fresh, t)
		case isDue:
			repeated = append(repeated, t)
		case !hasQueue && silence >= keepFor:
			b.tasks.Delete(id)
		}
	}
	slices.SortFunc(repeated, func(a, b *openTask) int { return cmp.Or(a.heard.Compare(b.heard), cmp.Compare(a.ID, b.ID)) })
	return fresh, repeated
}
