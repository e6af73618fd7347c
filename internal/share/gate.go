package share

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
)

var errLost = fmt.Errorf("the workspace is %w by this replica any more: its Lease was lost", trouble.ErrNotOwned)

// Gate lets work begin only in the slots that this replica owns, and knows the work that is under way. It is
// safe for concurrent use.
type Gate struct {
	changed func()

	mu   sync.Mutex
	term *term
	// A slot in draining takes no more work, and is given up when it has none.
	owned, draining Slots
	works           [SlotCount]int
}

// term is one unbroken time in which the replica's Lease can be relied on.
type term struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	until  time.Time
	timer  *time.Timer
}

// NewGate returns a gate that is shut. It calls changed, which must not block, when work can begin in other
// slots than before, and when the last work ends in a slot that is not open.
func NewGate(changed func()) *Gate { return &Gate{changed: changed} }

// isValid needs the lock. It reads the clock, as a process that was paused can run before its timers fire.
func (g *Gate) isValid() bool { return g.term != nil && time.Now().Before(g.term.until) }

// Extend says until when the Lease can be relied on. If that time has passed, or the one from the last call
// has, all slots are lost, their work is cancelled, and it reports false.
func (g *Gate) Extend(until time.Time) (valid bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	valid = time.Now().Before(until)
	if g.term != nil && (!valid || !g.isValid()) {
		g.term.timer.Stop()
		g.term.cancel(errLost)
		g.term, g.owned, g.draining = nil, Slots{}, Slots{}
		g.changed()
		return false
	}
	if valid && g.term == nil {
		t := new(term)
		t.ctx, t.cancel = context.WithCancelCause(context.Background())
		t.timer = time.AfterFunc(time.Until(until), g.expire)
		g.term = t
	}
	if valid {
		g.term.until = until
		g.term.timer.Reset(time.Until(until))
	}
	return valid
}

func (g *Gate) expire() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.term != nil && !g.isValid() {
		g.term.cancel(errLost)
		g.changed()
	}
}

// Open adds slots to those that are owned.
func (g *Gate) Open(slots Slots) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.isValid() {
		g.owned = g.owned.Union(slots)
		g.changed()
	}
}

// Keep gives up all other slots that have no work, and lets no more begin in the rest of them. It returns the slots
// that are still owned or have work.
func (g *Gate) Keep(slots Slots) (inUse Slots) {
	g.mu.Lock()
	defer g.mu.Unlock()
	var busy Slots
	for slot, count := range g.works {
		if count > 0 {
			busy.Add(slot)
		}
	}
	owned := g.owned.Intersection(slots.Union(busy))
	draining := owned.Without(slots)
	if owned != g.owned || draining != g.draining {
		g.owned, g.draining = owned, draining
		g.changed()
	}
	return owned.Union(busy)
}

// Interrupt cancels all work. The slots stay owned until it has ended.
func (g *Gate) Interrupt(cause error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.term != nil {
		g.term.cancel(cause)
	}
}

// Slots returns those that are owned, and those of them in which work can begin.
func (g *Gate) Slots() (owned, open Slots) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.isValid() {
		return Slots{}, Slots{}
	}
	return g.owned, g.owned.Without(g.draining)
}

// Work is something under way in one slot.
type Work struct {
	gate *Gate
	term *term
	slot int
	// The gate's lock guards ended.
	ended bool
}

// Begin returns nil unless the slot is open.
func (g *Gate) Begin(slot int) *Work {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.isValid() || !g.owned.Has(slot) || g.draining.Has(slot) || g.term.ctx.Err() != nil {
		return nil
	}
	g.works[slot]++
	return &Work{gate: g, term: g.term, slot: slot}
}

// Context ends when the work must stop.
func (w *Work) Context() context.Context { return w.term.ctx }

// Check returns an error if the work is under way and its slot was lost.
func (w *Work) Check() (underWay bool, _ error) {
	g := w.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	if !w.ended && (g.term != w.term || !g.isValid()) {
		return true, errLost
	}
	return !w.ended, nil
}

// End may be called more than once.
func (w *Work) End() {
	g := w.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	if w.ended {
		return
	}
	w.ended = true
	g.works[w.slot]--
	if isOpen := g.owned.Has(w.slot) && !g.draining.Has(w.slot); g.works[w.slot] == 0 && !isOpen {
		g.changed()
	}
}
