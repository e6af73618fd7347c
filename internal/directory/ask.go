package directory

import (
	"math"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
)

// These bound the requests that are under way to one shard.
const (
	ordinarySlots = 6
	slowSlots     = 2
	// A workspace that has had lastingFailures unanswered rounds in a row also needs one
	// of lastingSlots, which stays taken for restAfterFailure. A shard in trouble then
	// is asked 20 times a second, however many workspaces wait for it.
	lastingFailures  = 4
	lastingSlots     = 2
	restAfterFailure = 100 * time.Millisecond
)

// question is what has to be asked about a workspace. One goroutine asks, in
// rounds, for as long as the question is open.
type question struct {
	// wanted says that a caller needs to know which shard has the workspace now.
	wanted bool
	// first is the shard to begin with, and resource one that it may be asked for.
	first    *shardset.Shard
	resource schema.GroupVersionResource
	// everywhere says to go on to the shards where the workspace was never seen.
	everywhere bool
	// recheck says that a shard may have it that was thought not to.
	recheck bool

	asking   bool
	failures int           // unanswered rounds in a row
	hurry    chan struct{} // ends the pause between two rounds
	// lost is since when no shard has answered for it, or zero. refused says that
	// its home has meanwhile answered as it would during a move.
	lost    time.Time
	refused bool
	// silent is the shard that last failed to say whether it has the workspace.
	silent    *shard
	lastAsked time.Time
	// round is when the last finished round began, and nowhere when the last began
	// that proved the workspace to be on no shard.
	round, nowhere Tick
	// refusedByAll is [Place.RefusedByAll].
	refusedByAll Tick
	err          error // why the last round found no shard
}

// answer is a shard saying that it has a workspace.
type answer struct {
	asked, received Tick
	version         string // the shard's, at that time
	unbound         bool   // the workspace has no binding there
}

func (ws *workspace) open() bool { return ws.unsettled || ws.recheck || ws.wanted }

func (ws *workspace) noteNews(now Tick) {
	ws.news = now
	ws.askNow()
}

func (ws *workspace) askNow() {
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
	retry, warned := newBackoff(), false
	for ws.open() && d.ctx.Err() == nil {
		select {
		case <-ws.hurry:
		default:
		}
		result := d.askRound(ws)
		if result == answered {
			retry, ws.failures = newBackoff(), 0
			continue
		}
		ws.failures++
		if ws.err != nil && !warned && time.Now().After(d.patienceEnds(ws)) && d.config.OnStuck != nil {
			cause := ws.err
			d.unlocked(func() { d.config.OnStuck(ws.name, cause) })
			warned = true
		}
		pause := retry.Step()
		if result == undecided {
			pause = wait.Jitter(undecidedPause, 0.25)
		}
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
	ws.asking, ws.hurry, ws.lost, ws.refused, ws.silent = false, nil, time.Time{}, false, nil
	ws.failures = 0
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
	return ws.lost.Add(max(d.config.Grace, shardset.MinLinger))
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
	ws := d.active.M[cluster]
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
	ws := d.active.M[cluster]
	if !ws.everywhere && time.Since(ws.lastAsked) >= time.Second {
		ws.askNow()
	}
	ws.wanted, ws.everywhere, ws.resource = true, true, resource
	d.startAsking(ws)
}
