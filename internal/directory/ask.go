package directory

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shardwatch/shardwatch/internal/endpoints"
	"github.com/shardwatch/shardwatch/internal/printable"
)

// These bound the requests that are under way to one shard.
const (
	ordinarySlots = 6
	slowSlots     = 2
)

// question is what has to be asked about a workspace. One goroutine asks, in
// rounds, for as long as the question is open.
type question struct {
	// wanted says that a caller needs to know which shard has the workspace now.
	wanted bool
	// first is the shard to begin with, and resource one that it may be asked for.
	first    *endpoints.Shard
	resource schema.GroupVersionResource
	// everywhere says to go on to the shards where the workspace was never seen.
	everywhere bool
	// recheck says that a shard may have it that was thought not to.
	recheck bool

	asking bool
	hurry  chan struct{} // ends the pause between two rounds
	lost   time.Time     // since when its home has not answered for it, or zero
	// round is when the last finished round began, and nowhere when the last began
	// that proved the workspace to be on no shard.
	round, nowhere Tick
	err            error // why the last round found no shard
}

// answer is a shard saying that it has a workspace.
type answer struct {
	asked, received Tick
	version         string // the shard's, at that time
}

func (ws *workspace) open() bool { return ws.unsettled || ws.recheck || ws.wanted }

func (ws *workspace) noteNews(now Tick) {
	ws.news = now
	select {
	case ws.hurry <- struct{}{}:
	default:
	}
}

func (d *Directory) startAsking(ws *workspace) {
	if ws.open() && !ws.asking && !d.closed {
		ws.asking, ws.hurry = true, make(chan struct{}, 1)
		d.config.Running.Go(func() { d.ask(ws) })
	}
}

func (d *Directory) ask(ws *workspace) {
	d.mu.Lock()
	defer d.mu.Unlock()
	retry := newBackoff()
	for ws.open() && d.ctx.Err() == nil {
		select {
		case <-ws.hurry:
		default:
		}
		if d.askRound(ws) {
			retry = newBackoff()
			continue
		}
		pause := retry.Step()
		if left := time.Until(d.patienceEnds(ws)); left > 0 {
			pause = min(pause, left)
		}
		d.unlocked(func() {
			select {
			case <-time.After(pause):
			case <-ws.hurry:
			case <-d.ctx.Done():
			}
		})
	}
	ws.asking, ws.hurry, ws.lost = false, nil, time.Time{}
	d.file(ws)
}

func newBackoff() wait.Backoff {
	return wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 0.25, Steps: math.MaxInt32, Cap: 4 * time.Second}
}

func (d *Directory) unlocked(do func()) {
	d.mu.Unlock()
	defer d.mu.Lock()
	do()
}

// patienceEnds is when a lost workspace may be called gone, if no shard has it.
// Until then its destination may not be in the source yet.
func (d *Directory) patienceEnds(ws *workspace) time.Time {
	return ws.lost.Add(max(d.config.Grace, endpoints.MinLinger))
}

// askRound asks one shard after another until one has the workspace. It reports
// whether the next round, if one is needed, can begin at once.
func (d *Directory) askRound(ws *workspace) (progress bool) {
	began, recheck, first, stuck := d.Now(), ws.recheck, ws.first, false
	var failure error // of a shard that did not say
	var asked []*shard
	askEach := func(shards []*shard) (over bool) {
		for _, s := range shards {
			if slices.Contains(asked, s) || s.Removed() || !s.Link().Service.SeesMoves() {
				continue
			}
			asked = append(asked, s)
			a, err := d.askShard(ws, s)
			switch {
			case ws.news > began || d.ctx.Err() != nil:
				return true
			case err == nil && !s.Removed():
				// If the shard that had to answer did not, the question will come again.
				if stuck = len(asked) > 1 && asked[0].Shard == first; stuck {
					ws.unsettled = true
				}
				d.confirm(ws, s, a)
				ws.round = began
				d.update(ws)
				return true
			case !errors.Is(err, endpoints.ErrNotHere) && failure == nil:
				failure = fmt.Errorf("shard %s does not say whether it has the workspace: %w", printable.String(s.Name), cmp.Or(err, errRemoved))
			}
			if ws.home != nil && s == ws.home.shard && ws.lost.IsZero() {
				ws.lost = time.Now()
			}
		}
		return false
	}
	if askEach(ws.suspects()) {
		return !stuck
	}
	if ws.lost.IsZero() {
		ws.lost = time.Now()
	}
	overdue := (ws.wanted || ws.unsettled) && !time.Now().Before(d.patienceEnds(ws))
	if (ws.everywhere || overdue && failure == nil) && askEach(d.allShards()) {
		return !stuck
	}

	ws.round, ws.err = began, failure
	if failure == nil && recheck {
		ws.recheck = false
	}
	if failure == nil && overdue {
		if ws.err = d.whyMayBeSomewhere(ws, asked); ws.err == nil {
			d.declareGone(ws, began)
		}
	}
	d.update(ws)
	return !ws.open()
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

func (d *Directory) allShards() (shards []*shard) {
	for _, s := range d.source.Shards {
		shards = append(shards, d.shards[s])
	}
	return shards
}

// askShard sends one request, and gives up the lock meanwhile.
func (d *Directory) askShard(ws *workspace, s *shard) (a answer, err error) {
	slots, resource := s.ordinary, ws.resource
	if ws.unsettled || !ws.lost.IsZero() {
		slots = s.slow
	}
	if p := ws.presenceOn(s.Shard); p != nil && resource.Empty() {
		resource = p.resource
	}
	d.unlocked(func() {
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
		case <-d.ctx.Done():
			err = d.ctx.Err()
			return
		}
		a.asked = d.Now()
		a.version, err = d.config.Ask(d.ctx, s.Shard, ws.name, resource)
	})
	a.received = d.Now()
	return a, err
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
	case ws.unsettled, ws.gone != 0, !ws.lost.IsZero(), p != ws.home && rivals(p, ws.home):
		// Even if the home is the same, the workspace may have been away meanwhile.
		ws.home, ws.arrived, p.first = p, d.Now(), a
		for _, other := range ws.on {
			other.superseded = other != p
		}
	}
	p.left, p.superseded, p.first, p.last = notLeft, false, cmp.Or(p.first, a), a
	ws.gone, ws.unsettled, ws.lost, ws.err = 0, false, time.Time{}, nil
	ws.wanted, ws.everywhere, ws.recheck, ws.first = false, false, false, nil
}

// whyMayBeSomewhere follows a round in which each shard said that it does not have
// a workspace. That is also what a shard says to a user who lacks the right to ask,
// so the bindings must agree.
func (d *Directory) whyMayBeSomewhere(ws *workspace, asked []*shard) error {
	if d.source.Err != nil {
		return fmt.Errorf("the workspace may be on a new shard, and the source of shards is failing: %w", d.source.Err)
	}
	for _, s := range d.allShards() {
		p, name := ws.presenceOn(s.Shard), printable.String(s.Name)
		switch {
		case !s.Link().Service.SeesMoves():
		case !slices.Contains(asked, s):
			return fmt.Errorf("shard %s has yet to be asked", name)
		case p != nil && len(p.bindings) > 0:
			return fmt.Errorf("shard %s has the workspace's binding, but refuses its requests", name)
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

// Pin keeps all that is known of a workspace until Unpin. Whoever waits to learn
// more, by [Directory.Judge] or [Directory.Confirm], must hold a pin.
func (d *Directory) Pin(cluster string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	ws := d.findOrAdd(cluster)
	ws.pins++
	d.file(ws)
}

// Unpin undoes one call of Pin.
func (d *Directory) Unpin(cluster string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	ws := d.active[cluster]
	if ws.pins--; ws.pins == 0 {
		ws.wanted, ws.everywhere = false, false
	}
	d.file(ws)
}

// Confirm has the shards asked, all of them if need be, which has a workspace
// now. The result shows in its [Place]. A request that is already under way may
// end the question, so call again if the result is older than needed.
func (d *Directory) Confirm(cluster string, resource schema.GroupVersionResource) {
	d.mu.Lock()
	defer d.mu.Unlock()
	ws := d.active[cluster]
	ws.wanted, ws.everywhere, ws.resource = true, true, resource
	d.startAsking(ws)
}
