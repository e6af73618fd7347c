package controller

import (
	"github.com/kcp-dev/logicalcluster/v3"

	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
)

// This file decides whose turn it is. It has no lock, and knows nothing of replicas.

// replayEvery is how many changes may pass a waiting replay. Without a bound, one busy
// workspace could keep all others from their first reconcile.
const replayEvery = 100

// firstsInARow is how many first turns may pass the others. Without a bound, a stream of
// workspaces with one change each would get every turn.
const firstsInARow = 8

// rank is a kind of turn.
type rank int

const (
	// first is for a workspace that had no change waiting.
	first rank = iota
	// again is for one that has had its turn, and has more changes.
	again
	// last is for a replay.
	last
)

// turns has the items that wait for a worker.
type turns[T comparable] struct {
	tenants shrink.Map[logicalcluster.Path, *tenant[T]]
	lanes   map[string]*lane[T]
	lines   shrink.Map[T, *line[T]] // where each item waits
	retries shrink.Map[T, struct{}] // those among the changes that are no news

	clock  uint64
	firsts int // first turns since the last of another kind
	passed int // changes that have been taken since the last replay
}

// tenant is a workspace that has items waiting.
type tenant[T comparable] struct {
	name             logicalcluster.Path
	lane             *lane[T]
	changes, replays line[T]
}

// line is a tenant's items of one kind. Those that have left it stay in the slice until
// they come to its front.
type line[T comparable] struct {
	tenant *tenant[T]
	items  []T
	length int
	joined uint64 // the clock when it joined its lane, or zero while it is not there
}

// lane is one shard's lines, in the order of their turns.
type lane[T comparable] struct {
	shard   string
	ranks   [last + 1][]*line[T]
	running int
}

func (s *turns[T]) addTenant(name logicalcluster.Path, shard string) *tenant[T] {
	if s.lanes[shard] == nil {
		s.lanes[shard] = &lane[T]{shard: shard}
	}
	t := &tenant[T]{name: name, lane: s.lanes[shard]}
	t.changes.tenant, t.replays.tenant = t, t
	s.tenants.Put(name, t)
	return t
}

// push reports whether the item is new. A change moves it out of the replay.
func (s *turns[T]) push(t *tenant[T], item T, isReplay bool) bool {
	to, r := &t.changes, first
	if isReplay {
		to, r = &t.replays, last
	}
	from := s.lines.M[item]
	if from != nil && (isReplay || from == to) {
		return false
	}
	if from != nil {
		from.length--
	}
	to.items, to.length = append(to.items, item), to.length+1
	s.lines.Put(item, to)
	if to.joined == 0 {
		s.join(to, r)
	}
	return from == nil
}

func (s *turns[T]) setRetry(item T, isRetry bool) {
	if isRetry && s.lines.M[item] != nil {
		s.retries.Put(item, struct{}{})
	} else {
		s.retries.Delete(item)
	}
}

func (s *turns[T]) join(l *line[T], r rank) {
	s.clock++
	l.joined, l.tenant.lane.ranks[r] = s.clock, append(l.tenant.lane.ranks[r], l)
}

// next returns the line whose turn it is, among the lanes that run fewer than limit items,
// or nil.
func (s *turns[T]) next(limit int) (*line[T], rank) {
	var heads [last + 1]*line[T]
	for shard, lane := range s.lanes {
		empty := true
		for r := range heads {
			head := lane.head(rank(r))
			if empty = empty && head == nil; head != nil && lane.running < limit && (heads[r] == nil || head.joined < heads[r].joined) {
				heads[r] = head
			}
		}
		if empty && lane.running == 0 {
			delete(s.lanes, shard)
		}
	}
	other := again
	if s.passed >= replayEvery {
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
			return heads[r], r
		}
	}
	return nil, 0
}

func (l *lane[T]) head(r rank) *line[T] {
	for len(l.ranks[r]) > 0 {
		if head := l.ranks[r][0]; head.length > 0 {
			return head
		}
		l.drop(r)
	}
	return nil
}

func (l *lane[T]) drop(r rank) {
	l.ranks[r][0].joined = 0
	l.ranks[r][0], l.ranks[r] = nil, l.ranks[r][1:]
}

// take uses up the turn that next returned.
func (s *turns[T]) take(l *line[T], r rank) T {
	item := s.front(l)
	// Retries can keep coming for good, so a replay waits behind one only.
	if _, isRetry := s.retries.M[item]; isRetry {
		s.passed += replayEvery
	}
	s.pop(l)
	if l.tenant.lane.drop(r); l.length > 0 {
		s.join(l, max(r, again))
	}
	if s.firsts++; r != first {
		s.firsts = 0
	}
	if s.passed++; r == last {
		s.passed = 0
	}
	return item
}

func (s *turns[T]) front(l *line[T]) T {
	for s.lines.M[l.items[0]] != l {
		l.items = l.items[1:]
	}
	return l.items[0]
}

func (s *turns[T]) pop(l *line[T]) T {
	item, t := s.front(l), l.tenant
	s.retries.Delete(item)
	l.items, l.length = l.items[1:], l.length-1
	if s.lines.Delete(item); t.changes.length+t.replays.length == 0 {
		s.tenants.Delete(t.name)
	}
	return item
}

// takeAll removes a tenant, and returns its items.
func (s *turns[T]) takeAll(t *tenant[T]) (changes, replays []T) {
	for t.changes.length > 0 {
		changes = append(changes, s.pop(&t.changes))
	}
	for t.replays.length > 0 {
		replays = append(replays, s.pop(&t.replays))
	}
	return changes, replays
}
