package share

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
)

// Gate lets work on a workspace begin only while this replica owns its shard and has
// claimed it, and knows the work that is under way. It is safe for concurrent use, and
// calls nothing under its lock.
type Gate struct {
	changed wakeup.Signal
	opened  func(cluster string)

	mu     sync.Mutex
	terms  map[string]*Term
	others sets.Set[string] // the shards that another replica is known to own
	works  map[string]sets.Set[*Work]
	claims *claims // nil where a single leader needs none
}

// NewGate returns a gate that is shut. It sends changed when it wants a workspace
// claimed. It calls opened when work that it refused may now begin: in one workspace,
// or with "" in any.
func NewGate(needsClaims bool, changed wakeup.Signal, opened func(cluster string)) *Gate {
	g := &Gate{changed: changed, opened: opened, terms: map[string]*Term{}, works: map[string]sets.Set[*Work]{}}
	if needsClaims {
		g.claims = newClaims()
	}
	return g
}

// Term is the time for which this replica owns one shard.
type Term struct {
	gate  *Gate
	shard string
	ctx   context.Context
	valid func() bool
	idle  wakeup.Signal

	// The gate's lock guards these.
	draining bool
	works    int
	worked   time.Time // when the last work ended
}

// Open begins a term. The contexts of its work end with ctx. valid reports whether its
// Leases still hold, which a process that was paused knows before any timer fires.
func (g *Gate) Open(ctx context.Context, shard string, valid func() bool) *Term {
	t := &Term{gate: g, shard: shard, ctx: ctx, valid: valid, idle: wakeup.NewSignal()}
	g.mu.Lock()
	g.terms[shard] = t
	g.mu.Unlock()
	g.opened("")
	return t
}

// Drain lets no more work begin, and reports whether what had begun ends before ctx
// does, and before an interrupt comes.
func (t *Term) Drain(ctx context.Context, interrupt wakeup.Signal) bool {
	for {
		t.gate.mu.Lock()
		t.draining = true
		works := t.works
		t.gate.mu.Unlock()
		if works == 0 {
			return true
		}
		select {
		case <-t.idle:
		case <-interrupt:
			return false
		case <-ctx.Done():
			return false
		}
	}
}

// Resume undoes Drain.
func (t *Term) Resume() {
	t.gate.mu.Lock()
	t.draining = false
	t.gate.mu.Unlock()
	t.gate.opened("")
}

// Close ends the term.
func (t *Term) Close() {
	t.gate.mu.Lock()
	defer t.gate.mu.Unlock()
	delete(t.gate.terms, t.shard)
}

// SetOthers says which shards other replicas own. The gate keeps its argument.
func (g *Gate) SetOthers(shards sets.Set[string]) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.others = shards
}

// WorkedWithin reports whether there was work on a shard in the last d.
func (g *Gate) WorkedWithin(shard string, d time.Duration) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	t := g.terms[shard]
	return t != nil && (t.works > 0 || time.Since(t.worked) < d)
}

// Owns reports whether a shard has a term that still holds, even one that is draining.
func (g *Gate) Owns(shard string) bool { return g.term(shard) != nil }

// HasOwner reports whether this replica owns a shard, or another is known to.
func (g *Gate) HasOwner(shard string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.terms[shard] != nil || g.others.Has(shard)
}

func (g *Gate) term(shard string) *Term {
	g.mu.Lock()
	t := g.terms[shard]
	g.mu.Unlock()
	if t == nil || !t.valid() {
		return nil
	}
	return t
}

// Work is something under way in one workspace.
type Work struct {
	// Context ends when the work must stop.
	Context context.Context

	term    *Term
	cluster string
	cancel  context.CancelCauseFunc
}

var (
	errNoOwner  = notYet("this replica does not own its shard, and no other is known to")
	errDraining = notYet("its shard is passing to another replica")
	errClaiming = notYet("the other replicas have yet to confirm that they do not work on it")
)

func notYet(text string) error {
	return fmt.Errorf("%w: %w", trouble.ErrNotSynced, &trouble.Error{Reason: trouble.Handover, Err: errors.New(text)})
}

// Begin starts work in a workspace on a shard. The error is ErrNotOwned if that is for
// another replica to do, and otherwise ErrNotSynced.
func (g *Gate) Begin(shard, cluster string, canMove bool) (*Work, error) {
	t := g.term(shard)
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case t == nil && g.others.Has(shard):
		return nil, fmt.Errorf("shard %s is %w", printable.String(shard), trouble.ErrNotOwned)
	case t == nil || g.terms[shard] != t:
		return nil, errNoOwner
	case t.draining || t.ctx.Err() != nil:
		return nil, errDraining
	case canMove && len(cluster) <= longestName && g.claims != nil && !g.claims.granted.Has(cluster):
		if g.claims.want(cluster) {
			g.changed.Send()
		}
		return nil, errClaiming
	}
	w := &Work{term: t, cluster: cluster}
	w.Context, w.cancel = context.WithCancelCause(t.ctx)
	if g.works[cluster] == nil {
		g.works[cluster] = sets.New[*Work]()
	}
	g.works[cluster].Insert(w)
	t.works++
	return w, nil
}

// End may be called more than once.
func (w *Work) End() {
	w.cancel(nil)
	g := w.term.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.works[w.cluster].Has(w) {
		return
	}
	if g.works[w.cluster].Delete(w).Len() == 0 {
		delete(g.works, w.cluster)
	}
	w.term.worked = time.Now()
	if w.term.works--; w.term.works == 0 {
		w.term.idle.Send()
	}
}

// stopWork needs the lock. It reports whether there was any.
func (g *Gate) stopWork(cluster string) bool {
	for w := range g.works[cluster] {
		w.cancel(fmt.Errorf("workspace %q is %w: another has claimed it", cluster, trouble.ErrNotOwned))
	}
	return len(g.works[cluster]) > 0
}
