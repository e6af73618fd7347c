package replicas_test

import (
	"flag"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"pgregory.net/rapid"

	"github.com/shardwatch/shardwatch/fake"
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
	"write", "write", "create", "create", "delete", "delete", "unbind", "toggle the backend",
	"start", "start", "start", "stop", "crash", "crash", "pause", "disturb", "disturb", "disturb", "reconnect", "reconnect",
	"delete Leases", "overwrite a Lease", "move", "move", "go on moving", "fail a shard", "heal",
}

var histories = rapid.Custom(func(t *rapid.T) (h history) {
	// rapid prefers small numbers.
	evenly := func(n int) int { return rapid.IntRange(0, 1<<20).Draw(t, "") * 7919 % 104729 % n }
	h.SingleLeader, h.Replicas = evenly(4) == 3, 1+evenly(3)
	pauses := []time.Duration{0, 0, 100 * time.Millisecond, time.Second, 3 * time.Second, 3 * time.Second, 12 * time.Second, 20 * time.Second}
	for range rapid.IntRange(1, 20).Draw(t, "") {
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
		m := &model{history: histories.Draw(t, "history")}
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
	judge
	running []*replica
	started int
	moves   map[*fake.Workspace][]func()
	unbound map[*fake.Workspace]bool
	created int
}

func (m *model) play(t fake.TB) {
	m.world, m.moves, m.unbound = newWorld(t, 2), map[*fake.Workspace][]func(){}, map[*fake.Workspace]bool{}
	m.populate(4)
	m.begin(m.world)
	m.logf("single leader %t", m.SingleLeader)
	for range m.Replicas {
		m.startOne()
	}
	pass(3 * time.Second)
	for _, s := range m.Steps {
		m.onReplica(s)
		m.onLeases(s)
		m.onWorkspace(s)
		m.passKnowledge(m.running, s.Pause)
	}
	m.settle()
}

func (m *model) startOne() {
	var mode replicas.Option
	if m.SingleLeader {
		mode = replicas.WithSingleLeader()
	}
	r := m.start(fmt.Sprint("r", m.started), mode)
	m.logf("start %s", r.name)
	m.follow(r)
	m.running, m.started = append(m.running, r), m.started+1
}

func (m *model) setReach(r *replica, to reach) {
	if now, _ := r.network.get(); (now == frozen) != (to == frozen) {
		r.pauses.Add(1)
	}
	r.network.set(to)
}

func (m *model) onReplica(s step) {
	if s.Action == "start" && len(m.running) < 4 {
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
		m.setReach(r, frozen)
	case s.Action == "disturb":
		m.setReach(r, []reach{nothing, noLeases, noShards, slowLeases, slowLeases, lateWatches, lateWatches, lateLeaseWatch, noFirstShard}[s.B%9])
	case s.Action == "reconnect":
		m.setReach(r, everything)
	default:
		return
	}
	now, _ := r.network.get()
	m.logf("%s %s (reach %d)", s.Action, r.name, now)
}

func (m *model) onLeases(s step) {
	pass(0) // The replicas must not write in between.
	all := m.provider.List(leases)
	if len(all) == 0 || s.Action != "delete Leases" && s.Action != "overwrite a Lease" {
		return
	}
	if s.Action == "overwrite a Lease" || s.B%2 == 0 {
		all = all[s.A%len(all):][:1]
	}
	m.noteDisturbedLeases(m.running)
	for _, lease := range all {
		m.logf("%s: %s", s.Action, lease.GetName())
		if s.Action == "delete Leases" {
			m.provider.Delete(leases, "default", lease.GetName())
		} else {
			equal(m, "the change", unstructured.SetNestedField(lease.Object, []string{"", "intruder"}[s.B%2], "spec", "holderIdentity"), nil)
			m.provider.Update(lease)
		}
	}
}

func (m *model) goOnMoving(ws *fake.Workspace, steps int) {
	for ; len(m.moves[ws]) > 0 && steps > 0; steps-- {
		m.logf("%s goes on moving", ws.Cluster())
		m.moves[ws][0]()
		m.moves[ws] = m.moves[ws][1:]
	}
}

func (m *model) onWorkspace(s step) {
	pass(0)
	shards := m.kcp.Shards()
	ws, shard := m.workspaces[s.A%len(m.workspaces)], shards[s.B%len(shards)]
	if s.Action == "go on moving" || s.Action == "move" && len(m.moves[ws]) > 0 {
		for _, ws := range m.workspaces {
			m.goOnMoving(ws, 1)
		}
		return
	}
	if len(m.moves[ws]) > 0 || m.unbound[ws] {
		return
	}
	all := ws.List(gvr)
	name := all[s.B%len(all)].GetName()
	switch {
	case s.Action == "write":
		touch(ws, name)
	case s.Action == "create", s.Action == "delete" && len(all) == 1:
		m.created++
		name = fmt.Sprint("y", m.created)
		m.noteCreate(keyIn(ws, name))
		ws.Create(widgets.New("default", name))
	case s.Action == "delete":
		m.noteDelete(keyIn(ws, name))
		ws.Delete(gvr, "default", name)
	case s.Action == "unbind":
		for _, obj := range all {
			m.noteDelete(keyOf(obj))
		}
		m.unbound[ws] = true
		ws.Unbind(m.export)
	case s.Action == "toggle the backend":
		m.backendDown.Store(!m.backendDown.Load())
	case s.Action == "move" && shard != ws.Shard():
		move := ws.BeginMove(shard)
		if m.moves[ws] = []func(){move.Arrive, move.Leave}; s.A/7%2 == 0 {
			slices.Reverse(m.moves[ws])
		}
		m.logf("%s begins to move, leaving first: %t", ws.Cluster(), s.A/7%2 == 0)
		m.goOnMoving(ws, s.B/7%3)
	case s.Action == "fail a shard":
		if shard.Fail(http.StatusServiceUnavailable); s.A%2 == 0 {
			shard.Cut()
		}
		m.noteFault(shard.Name() == "root")
	case s.Action == "heal":
		shard.Heal()
		m.noteHeal(shard.Name() == "root")
	default:
		return
	}
	m.logf("%s: %s, %s, %s", s.Action, ws.Cluster(), name, shard.Name())
}

// settle ends the faults. The replicas must then share the slots evenly, and catch up.
func (m *model) settle() {
	m.logf("settle")
	m.backendDown.Store(false)
	for _, ws := range m.workspaces {
		m.goOnMoving(ws, 2)
	}
	for _, shard := range m.kcp.Shards() {
		shard.Heal()
	}
	for _, r := range m.running {
		m.setReach(r, everything)
	}
	if len(m.running) == 0 {
		m.startOne()
	}
	for n := range 60 {
		m.isWindingDown.Store(n >= 10)
		if pass(3 * time.Second); m.unsettled() == "" {
			return
		}
	}
	m.fail("it settles", "%s", m.unsettled())
}

func (m *model) unsettled() string {
	if why := m.whyUnreconciled(m.running); why != "" {
		return why
	}
	counts, total := loads(m.running...), 0
	for _, count := range counts {
		total += count
	}
	if total != 256 || !m.SingleLeader && slices.Max(counts)-slices.Min(counts) > 1 {
		return fmt.Sprintf("the replicas own %v slots", counts)
	}
	return ""
}
