package directory

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
)

// outcome is how a round of asking has ended.
type outcome int

const (
	// answered needs no pause before the next round, if there is one.
	answered outcome = iota
	unanswered
	// undecided is a workspace that its shard has long disowned, and that may be on
	// one that is in trouble. That can last, and its arrival would be seen anyway.
	undecided
)

const undecidedPause = 20 * time.Second

// round is one attempt to find the shard that has a workspace.
type round struct {
	began   Tick
	first   *shardset.Shard
	asked   []*shard
	failure error // of the first shard that did not say
	// early says that the workspace may yet turn up, so that refusals from outside the share are
	// not worth a check. unchecked says that there was such a refusal.
	early, unchecked bool
}

func (d *Directory) askRound(ws *workspace) outcome {
	r, recheck := &round{began: d.Now(), first: ws.first}, ws.recheck
	ws.lastAsked = time.Now()
	if result, over := d.askEach(ws, r, ws.suspects(), false); over {
		return result
	}
	ws.lost = cmp.Or(ws.lost, time.Now())
	overdue := (ws.wanted || ws.unsettled) && !time.Now().Before(d.patienceEnds(ws))
	disowned := overdue && r.failure == nil
	r.early = !ws.everywhere && (!overdue || d.whyMayBeSomewhere(ws) != nil)
	if ws.unsettled {
		// No watch would show it arrive outside the share.
		remote := d.records(d.source.Remote)
		if ws.silent != nil && ws.silent.Remote {
			remote = slices.Insert(remote, 0, ws.silent) // If it fails again, the others' refusals need no check.
		}
		if result, over := d.askEach(ws, r, remote, false); over {
			return result
		}
	}
	if ws.everywhere || disowned && d.whyMayBeSomewhere(ws) == nil {
		// To call it gone every shard must answer, so start with the one that did not.
		if result, over := d.askEach(ws, r, append([]*shard{ws.silent}, d.allShards()...), !ws.everywhere); over {
			return result
		}
	}

	ws.round, ws.err = r.began, r.failure
	if r.failure == nil && recheck {
		ws.recheck = false
	}
	if r.failure == nil && overdue {
		everyoneAsked := !r.unchecked && !slices.ContainsFunc(d.allShards(), func(s *shard) bool { return r.mayAsk(s) })
		if everyoneAsked && d.source.Err == nil {
			ws.refusedByAll = r.began
		}
		if ws.err = d.whyMayBeSomewhere(ws); ws.err == nil && everyoneAsked {
			d.declareGone(ws, r.began)
		}
	}
	if !ws.open() || ws.nowhere == r.began {
		d.update(ws)
	} else {
		d.config.OnChange(ws.name, false)
		d.wake(ws)
	}
	switch {
	case !ws.open():
		return answered
	case disowned && !ws.everywhere:
		return undecided
	}
	return unanswered
}

func (r *round) mayAsk(s *shard) bool {
	return s != nil && !s.Removed() && s.Link().Service.SeesMoves() && !slices.Contains(r.asked, s)
}

// askEach asks one shard after another. The round is over once one has the
// workspace, or there is news that makes its answers out of date.
func (d *Directory) askEach(ws *workspace, r *round, shards []*shard, stopAtFailure bool) (_ outcome, over bool) {
	for _, s := range shards {
		if !r.mayAsk(s) {
			continue
		}
		r.asked = append(r.asked, s)
		doubted := s.Remote && d.watch != nil
		r.unchecked = r.unchecked || doubted && r.early
		a, err := d.askShard(ws, s, doubted && !r.early && r.failure == nil)
		switch {
		case ws.news > r.began || d.ctx.Err() != nil:
			return answered, true
		case err == nil && !s.Removed():
			// If the shard that had to answer did not, the question may come again.
			passedOver := len(r.asked) > 1 && r.asked[0].Shard == r.first
			ws.unsettled, ws.round = ws.unsettled || passedOver, r.began
			d.confirm(ws, s, a)
			if d.update(ws); passedOver {
				return unanswered, true
			}
			return answered, true
		}
		if ws.home != nil && s == ws.home.shard && !apierrors.IsTooManyRequests(err) && !apierrors.IsUnauthorized(err) {
			ws.refused = true
		}
		if !errors.Is(err, shardset.ErrNotHere) && r.failure == nil {
			ws.silent = s
			r.failure = fmt.Errorf("shard %s does not say whether it has the workspace: %w", printable.String(s.Name), cmp.Or(err, errRemoved))
		}
		if r.failure != nil && stopAtFailure {
			break
		}
	}
	return unanswered, false
}

var errRemoved = errors.New("it has left the source")

// suspects returns the shards that hold something of a workspace, in the order
// to ask them.
func (ws *workspace) suspects() (shards []*shard) {
	rank := func(p *presence) int {
		switch {
		case ws.unsettled && p == ws.likeliest(), !ws.unsettled && p.shard.Shard == ws.first && !ws.ignores(p):
			return 0
		case p == ws.home:
			return 1
		}
		return 2
	}
	for _, p := range slices.SortedStableFunc(slices.Values(ws.on), func(a, b *presence) int { return rank(a) - rank(b) }) {
		// The origin of a move has nothing to add, and may keep the request waiting.
		if p.left != leftByMove || ws.recheck {
			shards = append(shards, p.shard)
		}
	}
	return shards
}

func (d *Directory) allShards() []*shard {
	return append(d.records(d.source.Shards), d.records(d.source.Remote)...)
}

func (d *Directory) records(given []*shardset.Shard) (shards []*shard) {
	for _, s := range given {
		shards = append(shards, d.shards[s])
	}
	return shards
}

// askShard asks whether a shard has a workspace, and gives up the lock meanwhile.
func (d *Directory) askShard(ws *workspace, s *shard, checkRefusal bool) (a answer, err error) {
	slots, resource := s.ordinary, ws.resource
	if ws.unsettled || !ws.lost.IsZero() {
		slots = s.slow
	}
	p := ws.presenceOn(s.Shard)
	if p != nil && resource.Empty() {
		resource = p.resource
	}
	// A shard itself answers for a workspace that has moved there and then unbound.
	// Its watch of bindings may have missed both.
	checkBinding := ws.bound != nil && s.Link().Service.Kind == shardset.Direct && (p == nil || len(p.bindings) == 0)
	lasting, hurry := ws.failures >= lastingFailures, ws.hurry
	d.unlocked(func() {
		if lasting {
			select {
			case s.lasting <- struct{}{}:
				defer func() {
					if err != nil && !errors.Is(err, shardset.ErrNotHere) {
						time.AfterFunc(restAfterFailure, func() { <-s.lasting })
					} else {
						<-s.lasting
					}
				}()
			case <-hurry:
			case <-d.ctx.Done():
			}
		}
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
		case <-d.ctx.Done():
			err = d.ctx.Err()
			return
		}
		a.asked = d.Now()
		if a.version, err = d.config.Ask(d.ctx, s.Shard, ws.name, resource); checkRefusal && errors.Is(err, shardset.ErrNotHere) {
			a.version, err = d.askAgain(s, ws.name, resource)
		}
		if err == nil && checkBinding {
			var bound bool
			bound, err = d.config.HasBinding(d.ctx, s.Shard, ws.name)
			a.unbound = !bound
		}
	})
	a.received = d.Now()
	return a, err
}

// askAgain is for a refusal by a shard outside the share. One that forbids everything also disowns
// every workspace, and no watch would show that. So it must list its bindings, and then refuse again.
func (d *Directory) askAgain(s *shard, cluster string, resource schema.GroupVersionResource) (version string, err error) {
	if err := d.config.ListBindings(d.ctx, s.Shard); err != nil && (!apierrors.IsNotFound(err) || apierrors.IsUnexpectedServerError(err)) {
		return "", fmt.Errorf("its APIBindings cannot be listed: %w", err)
	}
	return d.config.Ask(d.ctx, s.Shard, cluster, resource)
}

// confirm takes a shard's answer that it has the workspace.
func (d *Directory) confirm(ws *workspace, s *shard, a answer) {
	p := ws.presenceOn(s.Shard)
	if p == nil {
		p = ws.addPresence(s)
	}
	switch {
	case ws.home == nil:
		ws.home = p
	case ws.unsettled, ws.gone != 0, ws.refused, p != ws.home && (rivals(p, ws.home) || !ws.home.cached()):
		// Even if the home is the same, the workspace may have been away meanwhile.
		ws.home, ws.arrived, p.first = p, d.Now(), a
		for _, other := range ws.on {
			other.superseded = other != p
		}
	}
	p.unbound = p.unbound || a.unbound && len(p.bindings) == 0
	p.left, p.superseded, p.first, p.last = notLeft, false, cmp.Or(p.first, a), a
	ws.gone, ws.unsettled, ws.lastSeen = 0, false, time.Now()
	ws.lost, ws.refused, ws.err = time.Time{}, false, nil
	ws.wanted, ws.everywhere, ws.recheck, ws.first = false, false, false, nil
}

// whyMayBeSomewhere returns nil if the watches agree that no shard has a workspace.
// Asking is not enough: a shard also disowns it to a user who lacks the right to ask.
func (d *Directory) whyMayBeSomewhere(ws *workspace) error {
	if d.source.Err != nil {
		return fmt.Errorf("the workspace may be on a new shard, and the source of shards is failing: %w", d.source.Err)
	}
	for _, s := range d.allShards() {
		p, name := ws.presenceOn(s.Shard), printable.String(s.Name)
		switch {
		case !s.Link().Service.SeesMoves(), s.Remote:
		case p != nil && len(p.bindings) > 0:
			return fmt.Errorf("shard %s has the workspace's binding, but refuses its requests", name)
		case p != nil && p.informers > 0 && p.left == notLeft && (d.watch == nil || p.service().Kind == shardset.Direct):
			return fmt.Errorf("shard %s has the workspace's objects, but refuses its requests", name)
		case d.watch != nil && !s.following:
			return fmt.Errorf("the workspace may be on shard %s, whose APIBindings cannot be watched", name)
		}
	}
	return nil
}

func (d *Directory) declareGone(ws *workspace, roundBegan Tick) {
	ws.nowhere, ws.lost = roundBegan, time.Time{}
	ws.unsettled, ws.wanted, ws.everywhere = false, false, false
	if ws.home != nil {
		ws.gone = cmp.Or(ws.gone, d.Now())
	}
	for _, p := range ws.on {
		p.left = leftForGood
	}
}
