package replicas_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/informer"
)

// judge makes three checks on the model's reconciles: no two replicas work in one workspace at once, none reads a
// state from before another's write, and every change and delete is reconciled. It excuses what the package does:
// a paused process, a replica that has never seen a Lease before it was deleted, and a delete whose witnesses all die.
type judge struct {
	w           *world
	backendDown atomic.Bool
	// isWindingDown ends the writes that keep all workers busy, behind which retries wait.
	isWindingDown atomic.Bool

	mu      sync.Mutex
	keys    map[string]*fate
	working sets.Set[*visit]
	// blindUntil has the replicas that cannot know of a Lease that was disturbed at disturbedAt.
	blindUntil  map[*replica]time.Time
	disturbedAt time.Time
	// calmFor is how long the Leases have worked, and connectedFor how long each replica has reached everything.
	calmFor      time.Duration
	leasesAreOut bool
	connectedFor map[*replica]time.Duration
	broken       string
}

// fate is the truth about one key. No name is used twice.
type fate struct {
	exists bool
	// writes counts those of its status that have returned. reserved says that the backend has something for it.
	writes   int64
	reserved bool
	// witnesses are the replicas that have cached it, or must have been told of its delete. knownFor is for how long each has known of that.
	witnesses sets.Set[*replica]
	knownFor  map[*replica]time.Duration
}

// visit is one reconcile.
type visit struct {
	replica *replica
	cluster string
	pauses  int64 // the replica's when it began
}

// counts is false for a replica that has crashed, or has been paused at any time since.
func (v *visit) counts() bool {
	return !v.replica.crashed.Load() && v.pauses%2 == 0 && v.replica.pauses.Load() == v.pauses
}

func (j *judge) begin(w *world) {
	j.w, j.keys, j.working = w, map[string]*fate{}, sets.New[*visit]()
	j.blindUntil, j.connectedFor = map[*replica]time.Time{}, map[*replica]time.Duration{}
	w.reconcile = j.reconcileOne
	for _, ws := range w.workspaces {
		j.noteCreate(keyIn(ws, "x"))
	}
}

func (j *judge) locked(do func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	do()
}

func (j *judge) fail(rule, format string, args ...any) {
	j.w.logf("FAILED: "+rule+": "+format, args...)
	j.locked(func() { j.broken = rule })
}

func (j *judge) noteCreate(key string) {
	j.locked(func() {
		j.keys[key] = &fate{exists: true, witnesses: sets.New[*replica](), knownFor: map[*replica]time.Duration{}}
	})
}

func (j *judge) noteDelete(key string) { j.locked(func() { j.keys[key].exists = false }) }

func (j *judge) noteFault(ofLeases bool) { j.leasesAreOut = j.leasesAreOut || ofLeases }
func (j *judge) noteHeal(ofLeases bool)  { j.leasesAreOut = j.leasesAreOut && !ofLeases }

const leaseDuration = 15 * time.Second

func (j *judge) noteDisturbedLeases(running []*replica) {
	j.calmFor = 0
	j.locked(func() {
		j.disturbedAt = time.Now()
		for _, r := range running {
			if j.connectedFor[r] < time.Second { // It may have missed the present holder.
				j.blindUntil[r] = time.Now().Add(leaseDuration)
			}
		}
	})
}

func (j *judge) follow(r *replica) {
	j.locked(func() { j.blindUntil[r] = j.disturbedAt.Add(leaseDuration) })
	must(r.widgets.AddHandler(context.Background(), informer.Handler[object]{
		OnAdd: func(obj object, _ bool) { j.locked(func() { j.keys[keyOf(obj)].witnesses.Insert(r) }) },
		OnDelete: func(obj object) {
			j.checkAbsence(r, keyOf(obj), "a delete")
			j.locked(func() { j.keys[keyOf(obj)].knownFor[r] += 0 })
		},
		// A workspace that has moved and unbound unseen may be on another shard, for all that this replica knows.
		OnRelease: func(obj object) { j.locked(func() { j.keys[keyOf(obj)].witnesses.Delete(r) }) },
	}))
}

// passKnowledge lets time pass. Replicas that were connected for long enough then know of the deletes that others do.
func (j *judge) passKnowledge(running []*replica, d time.Duration) {
	pass(0)
	type witness struct {
		*replica
		key string
	}
	knew, owned := sets.New[witness](), sets.New[witness]()
	owns := func(w witness) bool {
		cluster, _, _ := strings.Cut(w.key, "|")
		return w.Status().Replicas.AssignmentOf(logicalcluster.Name(cluster)).Owner == w.name
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	for key, fate := range j.keys {
		for r := range fate.knownFor {
			if knew.Insert(witness{r, key}); owns(witness{r, key}) {
				owned.Insert(witness{r, key})
			}
		}
	}
	j.mu.Unlock()
	pass(d)
	j.mu.Lock()
	if j.calmFor += d; j.leasesAreOut {
		j.calmFor = 0
	}
	connected := map[*replica]time.Duration{}
	for _, r := range running {
		if now, _ := r.network.get(); now == everything && !j.leasesAreOut {
			connected[r] = j.connectedFor[r] + d
		}
	}
	j.connectedFor = connected
	for w := range knew {
		fate := j.keys[w.key]
		fate.knownFor[w.replica] += d
		for _, r := range running {
			together := min(fate.knownFor[w.replica], j.calmFor, connected[w.replica], connected[r])
			// An owner repeats a delete with each renewal. Another replica waits, and a follower needs a leader.
			if isOwner := owned.Has(w) && owns(w); together >= 35*time.Second || isOwner && min(together, d) >= 12*time.Second {
				fate.witnesses.Insert(r)
			}
		}
	}
}

func (j *judge) checkAbsence(r *replica, key, how string) {
	j.mu.Lock()
	exists := j.keys[key].exists
	j.mu.Unlock()
	if exists {
		j.fail("no absence is invented", "%s has %s for %s", r.name, how, key)
	}
}

// enter returns how many writes the reconcile must see.
func (j *judge) enter(v *visit, key string) (writes int64) {
	var other *replica
	j.locked(func() {
		isBlind := func(r *replica) bool { return time.Now().Before(j.blindUntil[r]) }
		for o := range j.working {
			if o.replica != v.replica && o.cluster == v.cluster && o.counts() && v.counts() && !isBlind(v.replica) && !isBlind(o.replica) {
				other = o.replica
			}
		}
		j.working.Insert(v)
		if writes = j.keys[key].writes; isBlind(v.replica) {
			writes = 0
		}
	})
	if other != nil {
		j.fail("no two replicas work in one workspace", "%s and %s in %s", other.name, v.replica.name, v.cluster)
	}
	return writes
}

func statusOf(obj object, field string) int64 {
	value, _, _ := unstructured.NestedInt64(obj.Object, "status", field)
	return value
}

func (j *judge) reconcileOne(ctx context.Context, r *replica, key string) error {
	cluster, _, _ := strings.Cut(key, "|")
	v := &visit{r, cluster, r.pauses.Load()}
	writes := j.enter(v, key)
	defer j.locked(func() { j.working.Delete(v) })
	record := func(change func(*fate)) {
		j.locked(func() {
			if v.counts() {
				change(j.keys[key])
			}
		})
	}
	obj, err := r.widgets.Lister().WithContext(ctx).GetByKey(key)
	switch {
	case apierrors.IsNotFound(err) && j.backendDown.Load():
		return errors.New("the backend is down")
	case apierrors.IsNotFound(err):
		j.checkAbsence(r, key, "NotFound")
		j.locked(func() { j.keys[key].reserved = false })
		return nil
	case err != nil:
		return err
	case statusOf(obj, "writes") < writes && v.counts():
		j.fail("no read is older than the last owner's write", "%s has %s after %d writes, and not %d", r.name, key, statusOf(obj, "writes"), writes)
	}
	record(func(f *fate) { f.reserved = true })
	if j.isWindingDown.Load() && statusOf(obj, "observed") == obj.GetGeneration() {
		return nil
	}
	select {
	case <-time.After(4 * time.Second):
	case <-ctx.Done():
		time.Sleep(time.Second)
	}
	r.network.thaw(context.Background())

	// Each workspace is nearly always being worked in and written to, so that a fault would show.
	obj = obj.DeepCopy()
	obj.Object["status"] = map[string]any{"observed": obj.GetGeneration(), "writes": statusOf(obj, "writes") + 1}
	if _, err = r.client(logicalcluster.Name(cluster)).UpdateStatus(ctx, obj, metav1.UpdateOptions{}); err != nil {
		return err
	}
	j.w.logf("%s has written %s, %d times", r.name, key, statusOf(obj, "writes"))
	record(func(f *fate) { f.writes = max(f.writes, statusOf(obj, "writes")) })
	return nil
}

func (j *judge) whyUnreconciled(running []*replica) (why string) {
	for _, shard := range j.w.kcp.Shards() {
		for _, obj := range shard.List(gvr) {
			if statusOf(obj, "observed") != obj.GetGeneration() {
				return keyOf(obj) + " is not reconciled"
			}
		}
	}
	j.locked(func() {
		for key, fate := range j.keys {
			if !fate.exists && fate.reserved && fate.witnesses.HasAny(running...) {
				why = "the delete of " + key + " is not reconciled"
			}
		}
	})
	return why
}
