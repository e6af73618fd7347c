package place

import (
	"fmt"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
)

// This file joins the parts of the checker's world, and tries every order of their events.

var simShards = [simMaxShards]*shardset.Shard{{Name: "A"}, {Name: "B"}, {Name: "C"}}

// simBudget is how often each kind of event may happen.
type simBudget struct {
	moves, writes, ownWrites, touches uint8
	// bindings counts both unbinding and binding again, and claims both rejecting and accepting.
	bindings, claims           uint8
	relists, outages, restores uint8
	// others counts the requests and censuses that other informers cause.
	others uint8
}

// simBounds says which worlds are searched.
type simBounds struct {
	simBudget
	// shards is how many the source names. With outside, kcp has one more, and with partial the
	// source says that there may be more.
	shards           uint8
	outside, partial bool
	// claimed says that the export sees the object through a permission claim.
	claimed bool
	// cold lets the process start at any time. Otherwise it syncs before anything happens.
	cold bool
	// censusOnly leaves out the requests for one marker, to show that a start needs none.
	censusOnly bool
	// empty leaves out the worlds that begin with an object.
	empty bool
	logic simLogic
}

// simLogic is the code under test.
type simLogic struct {
	rules  []rule
	shows  func(State, *shardset.Shard, Version, Access) bool
	judge  func(State, Object, Stream, Access) Verdict
	settle func(State, Stream, Access) Verdict
}

func simRealLogic() simLogic {
	return simLogic{slices.Clone(rules), State.Shows, State.Judge, State.Settle}
}

func (b *simBounds) destinations() uint8 {
	if b.outside {
		return b.shards + 1
	}
	return b.shards
}

func (b *simBounds) shardName(x uint8) string {
	if x == b.shards {
		return "a shard outside the source"
	}
	return simShards[x].Name
}

func (b *simBounds) highestVersion() uint8 {
	return min(simMaxVersion, 3+2*b.moves+b.writes+b.ownWrites+b.touches+3*b.bindings+3*b.claims)
}

// simWorld is one state of the search. It can be copied and compared.
type simWorld struct {
	bound *simBounds
	state State

	left     simBudget
	kcp      simKCP
	dir      simDirectory
	known    simKnown
	own      simOwnWrite
	informer simInformer
	past     simPast
	limits   simLimits
	fault    simFault
	// started is for the process, and busy says that users may act.
	started, busy bool
}

// simEvent is something that may happen next.
type simEvent struct {
	name string
	// owed is an event that happens sooner or later. Nothing may rely on the others.
	owed bool
	when func(*simWorld) bool
	do   func(*simWorld)
}

func newSimWorld(b *simBounds, withObject bool) simWorld {
	w := simWorld{bound: b, left: b.simBudget, busy: b.cold}
	for x := range b.shards {
		w.kcp.logs[x].now = 1
	}
	if b.claimed {
		w.kcp.access = Accepted
	}
	w.recordMarker(0, markerAdded)
	if withObject {
		w.writeObject()
	}
	w.past.moments[0].write = w.kcp.write
	return w
}

func (w *simWorld) home() (x uint8, ok bool) {
	index := slices.Index(simShards[:], w.state.Home)
	return uint8(max(index, 0)), index >= 0
}

func (w *simWorld) start() {
	w.started, w.limits = true, simLimits{unconfirmedMove: !w.isOpen()}
	w.past = simPast{moments: [len(w.past.moments)]simMoment{w.past.moments[w.past.last]}}
	for x := range w.bound.shards {
		w.dir.at[x], w.informer.streams[x].at = w.kcp.logs[x].now, w.kcp.logs[x].now
	}
}

func (w *simWorld) apply(e *simEvent) {
	e.do(w)
	w.notePresent()
	w.inform()
}

// simSearch is a breadth-first search, so a counterexample is among the shortest.
type simSearch struct {
	bound *simBounds
	// users may act once the world is busy, and process once it has started.
	users, kcp, process, phases []simEvent
	// steps has an entry for each state, in the order in which they were found.
	steps []simStep
}

// simStep says how a state was reached. A first state has no event.
type simStep struct {
	from  int
	event *simEvent
}

func newSimSearch(b *simBounds) *simSearch {
	s := &simSearch{bound: b, users: simUserEvents(b), kcp: simKCPEvents()}
	for i := range s.kcp {
		s.kcp[i].owed = true // kcp finishes whatever a user has begun.
	}
	s.process = append(simOwnWriteEvents(), simRestoreEvents()...)
	for x := range b.shards {
		s.process = slices.Concat(s.process, simMarkerEvents(b, x), simObjectEvents(b, x), simAskEvents(b, x))
	}
	s.process = append(s.process, simCensusEvents(b)...)
	s.phases = []simEvent{{
		name: "the process starts",
		when: func(w *simWorld) bool { return !w.started },
		do:   (*simWorld).start,
	}, {
		name: "the process has synced",
		when: func(w *simWorld) bool { return !w.busy && w.started && s.nextOwed(w) == nil },
		do:   func(w *simWorld) { w.busy = true },
	}}
	return s
}

// possible appends the events that may happen next.
func (s *simSearch) possible(w *simWorld, to []*simEvent) []*simEvent {
	add := func(events []simEvent) {
		for i := range events {
			if events[i].when(w) {
				to = append(to, &events[i])
			}
		}
	}
	add(s.phases)
	add(s.kcp)
	if w.busy {
		add(s.users)
	}
	if w.started {
		add(s.process)
	}
	return to
}

func (s *simSearch) nextOwed(w *simWorld) *simEvent {
	for _, events := range [][]simEvent{s.kcp, s.process} {
		for i := range events {
			if events[i].owed && events[i].when(w) {
				return &events[i]
			}
		}
	}
	return nil
}

// isCaughtUp reports whether only the process's requests can still change anything. Every fair
// run comes to such a state.
func (w *simWorld) isCaughtUp() bool {
	for x := range w.bound.shards {
		l, stream := &w.kcp.logs[x], w.informer.streams[x]
		hasAllMarkers := w.dir.listed[x] && l.nextMarkerEvent(w.dir.at[x]) == 0
		hasAllObjects := stream.broken || stream.listed && !l.hasObjectEvent(stream.at)
		if !hasAllMarkers || !hasAllObjects {
			return false
		}
	}
	return w.isOpen()
}

// finish lets all owed events happen, and checks that nothing is stuck then. It returns them.
func (s *simSearch) finish(w *simWorld, events []*simEvent) []*simEvent {
	const patience = 50
	for range patience {
		e := s.nextOwed(w)
		if e == nil {
			w.checkQuiet()
			return events
		}
		events = append(events, e)
		if w.apply(e); w.fault != simNoFault {
			return events
		}
	}
	w.fail(simNeverQuiet)
	return events
}

// run returns the first broken promise with the events that led to it, or the empty string.
func (s *simSearch) run() (counterexample string) {
	// Only hashes are kept. With 10 million states, the chance that any two collide is below 1 in 300,000.
	seed, seen := maphash.MakeSeed(), map[uint64]struct{}{}
	level := []simWorld{newSimWorld(s.bound, false), newSimWorld(s.bound, true)}
	if s.bound.empty {
		level = level[:1]
	}
	s.steps = make([]simStep, len(level))
	var nextLevel []simWorld
	var events, rest []*simEvent
	var next simWorld
	for index := 0; len(level) > 0; level, nextLevel = nextLevel, level[:0] {
		for i := range level {
			w := &level[i]
			if w.isCaughtUp() {
				next = *w
				if rest = s.finish(&next, rest[:0]); next.fault != simNoFault && !next.isBeyondLimits() {
					return s.explain(index, rest, next.fault)
				}
			}
			events = s.possible(w, events[:0])
			for _, e := range events {
				next = *w
				if next.apply(e); next.isBeyondLimits() {
					continue
				}
				if next.fault != simNoFault {
					return s.explain(index, []*simEvent{e}, next.fault)
				}
				known := len(seen)
				if seen[maphash.Comparable(seed, next)] = struct{}{}; len(seen) > known {
					nextLevel, s.steps = append(nextLevel, next), append(s.steps, simStep{index, e})
				}
			}
			index++
		}
	}
	return ""
}

// explain replays the way to a state and some more events, and prints what each has changed.
func (s *simSearch) explain(index int, events []*simEvent, fault simFault) string {
	for ; s.steps[index].event != nil; index = s.steps[index].from {
		events = slices.Insert(events, 0, s.steps[index].event)
	}
	w := newSimWorld(s.bound, index == 1)
	var text strings.Builder
	fmt.Fprintf(&text, "%v, after these events:\n  A has the workspace, with %d objects\n", fault, index)
	for _, e := range events {
		before, wasBusy := w.describe(), w.busy
		if w.apply(e); !wasBusy && !w.busy && w.fault == simNoFault {
			continue // The steps of a warm start would only distract.
		}
		if after := w.describe(); after != before || !wasBusy {
			fmt.Fprintf(&text, "  %-48s -> %s\n", e.name, after)
		} else {
			fmt.Fprintf(&text, "  %s\n", e.name)
		}
	}
	return text.String()
}

func (w *simWorld) describe() string {
	s, home, cache := w.state, "no shard", "unknown"
	if s.Home != nil {
		home = s.Home.Name
	}
	if write := w.informer.shown.write; write != 0 {
		cache = fmt.Sprint("write ", write)
	} else if w.saysNotFound() {
		cache = "NotFound"
	}
	phase := [...]string{Unsure: "Unsure", Assumed: "Assumed", Here: "Here", Gone: "Gone", Left: "Left"}[s.Phase]
	return fmt.Sprintf("%s on %s, Marker %d From %d Whole %d Through %d Counted %d Claims %.1q; cache: %s",
		phase, home, s.Marker, s.From, s.Whole, s.Through, s.Counted, s.Claims, cache)
}
