package controller

import (
	"slices"
	"sort"

	"github.com/kcp-dev/logicalcluster/v3"

	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
)

// This file decides whose turn it is. It has no lock, and knows nothing of replicas.

// unchangedEvery is how many changes may pass a waiting retry or replay. Without a bound, one busy
// workspace could keep all others from their first reconcile.
const unchangedEvery = 100

// firstsInARow is how many first turns may pass the others. Without a bound, a stream of
// workspaces with one change each would get every turn.
const firstsInARow = 8

// cause is why an item is added. If it has several, the first of these counts.
type cause int

const (
	change cause = iota
	// retry is an item that comes again after a time.
	retry
	replay
	causes
)

// rank is a kind of turn. Lower values normally go first.
type rank int

const (
	// first is for a workspace that had no change waiting.
	first rank = iota
	// again is for one that has had its turn, and has more changes.
	again
	// last is for a retry or a replay.
	last
)

// turns has the items that wait for a worker.
type turns[T comparable] struct {
	tenants shrink.Map[logicalcluster.Path, *tenant[T]]
	lanes   map[laneName]*lane[T]
	lines   shrink.Map[T, *line[T]] // where each item waits
	load    *load

	clock uint64
	streak
}

// streak counts the turns that have passed those of a lower rank.
type streak struct {
	firsts int // first turns since the last of another kind
	passed int // changes that have been taken since the last turn of the rank last
}

func (s *streak) note(r rank) {
	s.firsts, s.passed = s.firsts+1, s.passed+1
	if r != first {
		s.firsts = 0
	}
	if r == last {
		s.passed = 0
	}
}

// choose gets the next line of each rank, and returns the line whose turn it is, or nil. isOverdue is true if that line goes
// ahead of a waiting line of the rank first.
func choose[T comparable](s *streak, heads [last + 1]*line[T]) (_ *line[T], _ rank, isOverdue bool) {
	other := again
	if s.passed >= unchangedEvery {
		other = last
	}
	order := [...]rank{first, other, again, last}
	if heads[first] != nil && heads[again] == nil && heads[last] == nil {
		s.firsts = 0
	}
	if s.firsts >= firstsInARow {
		order[0], order[1] = other, first
	}
	for _, r := range order {
		if heads[r] != nil {
			return heads[r], r, r != first && heads[first] != nil
		}
	}
	return nil, 0, false
}

// tenant is a workspace that has items waiting.
type tenant[T comparable] struct {
	name  logicalcluster.Path
	shard string
	lines [causes]line[T]
}

// line is a tenant's items of one cause, by priority and then by age. Those that have left it stay in the
// slice until they come to its front.
type line[T comparable] struct {
	tenant *tenant[T]
	cause  cause
	items  []waiting[T]
	length int
	// joined is the clock when it joined its lane, or zero while it is in none.
	joined uint64
	// served is the clock at its last turn.
	served uint64
	lane   laneName
}

type waiting[T comparable] struct {
	item     T
	priority int
}

// laneName groups the workspaces that are let through or held back together.
type laneName struct {
	shard string
	slow  bool
}

// lane has lines in the order of their turns. A ticket is no longer valid once its line has left or joined again.
//
// Each lane has its own streak. The streak of all lanes is not enough, because other lanes reset it while this one is held
// back.
type lane[T comparable] struct {
	tickets [last + 1][]ticket[T]
	streak
}

type ticket[T comparable] struct {
	line   *line[T]
	joined uint64
}

func (s *turns[T]) addTenant(name logicalcluster.Path, shard string) *tenant[T] {
	t := &tenant[T]{name: name, shard: shard}
	for why := range t.lines {
		t.lines[why] = line[T]{tenant: t, cause: cause(why)}
	}
	s.tenants.Put(name, t)
	return t
}

// push reports whether the item is new. A better cause or a priority moves it forward.
func (s *turns[T]) push(t *tenant[T], item T, why cause, priority int) bool {
	if priority > 0 {
		why = change
	}
	from, to := s.lines.M[item], &t.lines[why]
	if from != nil && from.cause <= why && priority == 0 {
		return false
	}
	if from != nil {
		from.length--
	}
	at := sort.Search(len(to.items), func(n int) bool { return to.items[n].priority < priority })
	to.items, to.length = slices.Insert(to.items, at, waiting[T]{item, priority}), to.length+1
	s.lines.Put(item, to)
	if to.joined == 0 {
		s.join(to, first)
	}
	return from == nil
}

// join puts a line at the end of its lane. r is used only for a line of changes. Other lines get the rank last.
func (s *turns[T]) join(l *line[T], r rank) {
	if l.cause != change {
		r = last
	}
	s.clock++
	l.joined, l.lane = s.clock, s.load.laneOf(l.tenant.name, l.tenant.shard)
	if s.lanes[l.lane] == nil {
		s.lanes[l.lane] = new(lane[T])
	}
	s.lanes[l.lane].tickets[r] = append(s.lanes[l.lane].tickets[r], ticket[T]{l, l.joined})
}

// rejoin puts a workspace's lines back into the right lane, such as after one of its reconciles has ended. They may have left
// their lane because the workspace had too many workers, or it may have become slow or quick.
func (s *turns[T]) rejoin(name logicalcluster.Path) {
	t := s.tenants.M[name]
	if t == nil {
		return
	}
	order := [...]cause{change, retry, replay}
	if t.lines[replay].served < t.lines[retry].served { // Those two take turns.
		order = [...]cause{change, replay, retry}
	}
	for _, why := range order {
		if l := &t.lines[why]; l.length > 0 && (l.joined == 0 || l.lane != s.load.laneOf(name, t.shard)) {
			s.join(l, again)
		}
	}
}

// next returns the line whose turn it is, among those that may have another worker, or nil.
func (s *turns[T]) next() (*line[T], rank) {
	var heads [last + 1]*line[T]
	for name, lane := range s.lanes {
		if !s.load.admitsLane(name) {
			continue
		}
		var own [last + 1]*line[T]
		for r := range heads {
			own[r] = s.head(&lane.tickets[r])
			if own[r] != nil && (heads[r] == nil || own[r].joined < heads[r].joined) {
				heads[r] = own[r]
			}
		}
		if l, r, isOverdue := choose(&lane.streak, own); isOverdue {
			return l, r
		} else if l == nil {
			delete(s.lanes, name)
		}
	}
	l, r, _ := choose(&s.streak, heads)
	return l, r
}

// head takes the lines out of the lane that are empty, or whose workspace has all the workers that it may have.
func (s *turns[T]) head(tickets *[]ticket[T]) *line[T] {
	for ; len(*tickets) > 0; *tickets = (*tickets)[1:] {
		next := &(*tickets)[0]
		if l, isValid := next.line, next.line.joined == next.joined; isValid && l.length > 0 && s.load.admitsWorkspace(l.tenant.name) {
			return l
		} else if isValid {
			l.joined = 0
		}
		*next = ticket[T]{}
	}
	return nil
}

// take uses up the turn that next returned.
func (s *turns[T]) take(l *line[T], r rank) waiting[T] {
	s.note(r)
	s.lanes[l.lane].note(r)
	taken := s.pop(l)
	l.joined, l.served = 0, s.clock
	if l.length > 0 {
		s.join(l, again)
	}
	return taken
}

func (s *turns[T]) pop(l *line[T]) waiting[T] {
	for s.lines.M[l.items[0].item] != l {
		l.items = l.items[1:]
	}
	taken, t := l.items[0], l.tenant
	l.items, l.length = l.items[1:], l.length-1
	s.lines.Delete(taken.item)
	if t.lines[change].length+t.lines[retry].length+t.lines[replay].length == 0 {
		s.tenants.Delete(t.name)
	}
	return taken
}

// takeAll removes a tenant, and returns its items by cause.
func (s *turns[T]) takeAll(t *tenant[T]) (all [causes][]waiting[T]) {
	for why := range t.lines {
		for t.lines[why].length > 0 {
			all[why] = append(all[why], s.pop(&t.lines[why]))
		}
	}
	return all
}
