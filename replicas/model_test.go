package replicas_test

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"pgregory.net/rapid"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/replicas"
)

// The model test plays random histories on replicas whose reconciles take time, and
// are slow to notice that their context has ended. A plain run is a sample with a fixed
// seed; -rapid.checks=N draws new ones. The seed does not fix the order of goroutines.

type history struct {
	SingleLeader bool
	Replicas     int
	Steps        []step
}

type step struct {
	Action string
	A, B   int
	Pause  time.Duration
}

var actions = []string{
	"write", "write", "create", "delete", "start", "start", "stop", "crash", "pause", "cut off", "cut off", "reconnect",
	"move", "move", "move", "go on moving", "go on moving", "add a shard", "remove a shard", "fail a shard", "heal",
}

var histories = rapid.Custom(func(t *rapid.T) (h history) {
	// rapid prefers small numbers.
	evenly := func(n int) int { return rapid.IntRange(0, 1<<20).Draw(t, "") * 7919 % 104729 % n }
	h.SingleLeader, h.Replicas = evenly(8) == 7, 1+evenly(4)
	pauses := []time.Duration{0, 0, 100 * time.Millisecond, time.Second, 3 * time.Second, 12 * time.Second, 40 * time.Second}
	for range rapid.IntRange(1, 25).Draw(t, "") {
		h.Steps = append(h.Steps, step{actions[evenly(len(actions))], evenly(60), evenly(60), pauses[evenly(len(pauses))]})
	}
	return h
})

func TestRandomHistories(t *testing.T) {
	chosen := false
	flag.Visit(func(f *flag.Flag) { chosen = chosen || f.Name == "rapid.checks" || f.Name == "rapid.seed" })
	if !chosen {
		equal(t, "flags", []error{flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "25")}, []error{nil, nil})
	}
	equal(t, "flags", flag.Set("rapid.nofailfile", "true"), nil)
	var transcript string
	t.Cleanup(func() { t.Log(transcript) })
	rapid.Check(t, func(t *rapid.T) {
		m := &model{history: histories.Draw(t, "history"), live: map[string]bool{}, working: map[*visit]bool{}}
		rapid.SyncTest(t, func(t *rapid.T) { m.play(t) })
		if m.broken != "" {
			transcript = m.transcript()
			t.Fatal(m.broken)
		}
	})
}

// model is a world, and the truth about it.
type model struct {
	*world
	history
	running []*replica
	started int
	moves   map[*fake.Workspace]*move
	created int

	truth sync.Mutex
	// live says which keys exist. No name is used twice.
	live    map[string]bool
	working map[*visit]bool
	broken  string
}

type move struct {
	rest     []func()
	from, to *fake.Shard
	began    time.Time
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

const finalizer = "demo.example/model"

// fail needs the lock.
func (m *model) fail(rule, format string, args ...any) {
	if m.broken == "" {
		m.broken = rule
		m.logf("FAILED: "+rule+": "+format, args...)
	}
}

func (m *model) absent(r *replica, key, how string) {
	m.truth.Lock()
	defer m.truth.Unlock()
	if m.live[key] {
		m.fail("no absence is invented", "%s has %s for %s", r.name, how, key)
	}
}

func (m *model) enter(r *replica, key string) (leave func()) {
	cluster, _, _ := strings.Cut(key, "|")
	v := &visit{r, cluster, r.pauses.Load()}
	m.truth.Lock()
	defer m.truth.Unlock()
	for other := range m.working {
		if other.replica != r && other.cluster == cluster && other.counts() && v.counts() {
			m.fail("no two replicas work in one workspace", "%s and %s in %s", other.replica.name, r.name, cluster)
		}
	}
	m.working[v] = true
	return func() {
		m.truth.Lock()
		defer m.truth.Unlock()
		delete(m.working, v)
	}
}

func generations(obj object) (wanted, observed int64) {
	observed, _, _ = unstructured.NestedInt64(obj.Object, "status", "observed")
	return obj.GetGeneration(), observed
}

func (m *model) reconcileOne(ctx context.Context, r *replica, key string) error {
	defer m.enter(r, key)()
	obj, err := r.widgets.Lister().GetByKey(key)
	if apierrors.IsNotFound(err) {
		m.absent(r, key, "NotFound")
		return nil
	}
	if err != nil {
		return err
	}
	select {
	case <-time.After(3 * time.Second):
	case <-ctx.Done():
		time.Sleep(time.Second)
	}
	r.network.thaw(context.Background())

	obj, client := obj.DeepCopy(), r.client(logicalcluster.From(obj))
	switch wanted, observed := generations(obj); {
	case obj.GetDeletionTimestamp() != nil:
		obj.SetFinalizers(nil)
		_, err = client.Update(ctx, obj, metav1.UpdateOptions{})
	case wanted != observed:
		obj.Object["status"] = map[string]any{"observed": wanted}
		_, err = client.UpdateStatus(ctx, obj, metav1.UpdateOptions{})
	case obj.GetName() == "x":
		// Each workspace is nearly always being worked in, so that an overlap would show.
		err = controller.RequeueAfter(500 * time.Millisecond)
	}
	return err
}

func (m *model) setLive(ws *fake.Workspace, name string, live bool) {
	m.truth.Lock()
	defer m.truth.Unlock()
	m.live[fmt.Sprintf("%s|default/%s", ws.Cluster(), name)] = live
}

func (m *model) startOne() {
	var opts []replicas.Option
	if m.SingleLeader {
		opts = append(opts, replicas.WithSingleLeader())
	}
	r := m.start(fmt.Sprint("r", m.started), opts...)
	must(r.widgets.AddHandler(context.Background(), informer.Handler[object]{OnDelete: func(obj object) { m.absent(r, keyOf(obj), "a delete") }}))
	m.logf("start %s", r.name)
	m.running, m.started = append(m.running, r), m.started+1
}

func (m *model) play(t fake.TB) {
	m.world, m.moves = newWorld(t, 0), map[*fake.Workspace]*move{}
	m.reconcile = m.reconcileOne
	m.factory = []informer.FactoryOption{informer.WithMoveGrace(5 * time.Minute)}
	m.logf("single leader %t", m.SingleLeader)
	for range 4 {
		m.setLive(m.addShard(), "x", true)
	}
	for range m.Replicas {
		m.startOne()
	}
	pass(5 * time.Second)
	for _, s := range m.Steps {
		m.onReplica(s)
		m.onWorkspace(s)
		time.Sleep(s.Pause)
		// The grace is for moves that take less time.
		for ws, move := range m.moves {
			if s.Pause > 30*time.Second && s.B%2 == 0 || time.Since(move.began) > 4*time.Minute {
				m.goOnMoving(ws, len(move.rest))
			}
		}
	}
	m.settle()
}

func (r *replica) setReach(to reach) {
	if now, _ := r.network.get(); (now == frozen) != (to == frozen) {
		r.pauses.Add(1)
	}
	r.network.set(to)
}

func (m *model) onReplica(s step) {
	if s.Action == "start" && len(m.running) < 5 {
		m.startOne()
	}
	if len(m.running) == 0 {
		return
	}
	r := m.running[s.A%len(m.running)]
	switch now, _ := r.network.get(); {
	case s.Action == "stop" && now != frozen:
		r.cancel()
		m.running = without(r, m.running)
	case s.Action == "crash":
		r.crash()
		m.running = without(r, m.running)
	case s.Action == "pause":
		r.setReach(frozen)
	case s.Action == "cut off":
		r.setReach([]reach{nothing, noLeases, noShards}[s.B%3])
	case s.Action == "reconnect":
		r.setReach(everything)
	default:
		return
	}
	now, _ := r.network.get()
	m.logf("%s %s (reach %d)", s.Action, r.name, now)
}

func (m *model) goOnMoving(ws *fake.Workspace, steps int) {
	for move := m.moves[ws]; move != nil && steps > 0; steps-- {
		m.logf("%s goes on moving", ws.Cluster())
		if move.rest[0](); len(move.rest) == 1 {
			delete(m.moves, ws)
		}
		move.rest = move.rest[1:]
	}
}

func (m *model) onWorkspace(s step) {
	shards := m.kcp.Shards()
	ws, shard := m.workspaces[s.A%len(m.workspaces)], shards[s.B%len(shards)]
	if s.Action == "go on moving" || s.Action == "move" && m.moves[ws] != nil {
		for _, ws := range m.workspaces {
			m.goOnMoving(ws, 1)
		}
		return
	}
	if m.moves[ws] != nil || ws.Shard() == nil {
		return
	}
	all := ws.List(gvr)
	name := all[s.B%len(all)].GetName()
	switch s.Action {
	case "write":
		touch(ws, name)
	case "create":
		m.created++
		obj := widgets.New("default", fmt.Sprint("y", m.created))
		obj.SetFinalizers([]string{finalizer})
		m.setLive(ws, obj.GetName(), true)
		ws.Create(obj)
	case "delete":
		if name != "x" {
			m.setLive(ws, name, false)
			ws.Delete(gvr, "default", name)
		}
	case "move":
		if shard == ws.Shard() {
			return
		}
		from, begun := ws.Shard(), ws.BeginMove(shard)
		m.moves[ws] = &move{[]func(){begun.Arrive, begun.Leave}, from, shard, time.Now()}
		if s.A/7%2 == 0 {
			slices.Reverse(m.moves[ws].rest)
		}
		m.logf("%s begins to move from %s, leaving first: %t", ws.Cluster(), from.Name(), s.A/7%2 == 0)
		m.goOnMoving(ws, s.B/7%3)
	case "add a shard":
		m.setLive(m.addShard(), "x", true)
	case "remove a shard":
		m.removeShard(shard)
	case "fail a shard":
		if shard.Fail(http.StatusServiceUnavailable); s.A%2 == 0 {
			shard.Cut()
		}
	case "heal":
		shard.Heal()
	default:
		return
	}
	m.logf("%s: %s, %s, %s", s.Action, ws.Cluster(), name, shard.Name())
}

func (m *model) removeShard(shard *fake.Shard) {
	for _, move := range m.moves {
		if move.from == shard || move.to == shard {
			return
		}
	}
	if shard.Name() == "root" {
		return
	}
	for _, obj := range shard.List(gvr) {
		m.setLive(m.kcp.Workspace("root:"+logicalcluster.From(obj).String()), obj.GetName(), false)
	}
	shard.Remove()
}

// settle ends the faults. The replicas must then share the shards evenly, and catch up.
func (m *model) settle() {
	m.logf("settle")
	for ws, move := range m.moves {
		m.goOnMoving(ws, len(move.rest))
	}
	for _, shard := range m.kcp.Shards() {
		shard.Heal()
	}
	for _, r := range m.running {
		r.setReach(everything)
	}
	if len(m.running) == 0 {
		m.startOne()
	}
	for range 100 {
		if pass(5 * time.Second); m.unsettled() == "" {
			return
		}
	}
	why := m.unsettled()
	m.truth.Lock()
	defer m.truth.Unlock()
	m.fail("it settles", "%s", why)
}

func (m *model) unsettled() string {
	inUse := 0
	for _, shard := range m.kcp.Shards() {
		objects := shard.List(gvr)
		inUse += min(len(objects), 1)
		for _, obj := range objects {
			if wanted, observed := generations(obj); wanted != observed || obj.GetDeletionTimestamp() != nil {
				return keyOf(obj) + " is not reconciled"
			}
		}
	}
	var counts []int
	owned := 0
	for _, r := range m.running {
		// A shard that has left the source stays with its owner for a while.
		counts = append(counts, len(slices.DeleteFunc(r.owned(), func(name string) bool {
			at := slices.IndexFunc(m.kcp.Shards(), func(s *fake.Shard) bool { return s.Name() == name })
			return at < 0 || len(m.kcp.Shards()[at].List(gvr)) == 0
		})))
		owned += counts[len(counts)-1]
	}
	if owned != inUse || !m.SingleLeader && slices.Max(counts)-slices.Min(counts) > 1 {
		return fmt.Sprintf("the replicas own %v of %d shards", counts, inUse)
	}
	return ""
}
