package place

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/watchlist"
)

// This file asks shards for a workspace's marker. Its unexported methods need the directory's
// lock, unless they say otherwise.

// Urgency is how much an answer is needed.
type Urgency uint8

const (
	notWanted Urgency = iota
	// Eventually is for when many workspaces are asked for at once.
	Eventually
	// Soon is for when someone waits.
	Soon
)

// A shard's questions wait in lanes, so that those which hang or are many delay no ordinary delete.
const (
	ordinaryLane = iota
	bulkLane
	// doubtfulLane is for a workspace that may be moving. kcp keeps such a request waiting.
	doubtfulLane
	// failingLane is for the questions that have failed quickTries times. It pauses after each failure, so a failing shard gets
	// at most ten requests a second, however many workspaces wait.
	failingLane
	laneCount
)

var laneWidth = [laneCount]int{ordinaryLane: 6, bulkLane: 2, doubtfulLane: 2, failingLane: 1}

const (
	quickTries = 4
	firstRetry = 250 * time.Millisecond
	// failingRound is the time in which the failing lane tries each question once. A round takes longer if the pauses would
	// otherwise be shorter than leastRest.
	failingRound = 2 * time.Second
	leastRest    = 100 * time.Millisecond
	// loggedTry is the number of failures at which a question is logged.
	loggedTry = 16

	// While a workspace's objects are deleted without a break, each answer is out of date at once.
	// After freeAnswers in a row, the next question waits, for twice as long each time.
	freeAnswers  = 3
	firstPause   = 50 * time.Millisecond
	longestPause = time.Second
)

type lane struct {
	queue   []*question
	running int
}

// question is one workspace on one shard. It is sent until it is answered or dropped.
type question struct {
	ws       *workspace
	shard    *shard
	failures int
	timer    *time.Timer // while it waits to join a lane
	dropped  bool
	sent     bool
}

// Answer is a shard's confirmation that it had a workspace at a version.
type Answer struct {
	Shard   *shardset.Shard
	Version Version
	// Asked is from before the request was sent.
	Asked Tick
}

// asking is the part of a workspace that this file keeps.
type asking struct {
	wanted    Urgency
	questions []*question
	err       error // of the last that failed
	answer    Answer
	// inARow counts the answers that came with no break, of which the last was at answeredAt.
	inARow     uint8
	answeredAt time.Time
}

// Want asks a shard to confirm that it has a workspace. If no shard can be asked, a census looks for the workspace. A request
// that is already in progress may be used for that, so call Want again if the result is too old.
func (d *Directory) Want(cluster string, urgency Urgency) {
	d.mu.Lock()
	defer d.mu.Unlock()
	ws := d.findOrAdd(cluster)
	if urgency <= ws.wanted {
		return
	}
	if ws.wanted == Eventually && !slices.ContainsFunc(ws.questions, func(q *question) bool { return q.sent }) {
		d.stopAsking(ws) // They change lanes.
	}
	ws.wanted = urgency
	d.finish(ws)
}

// shouldAsk reports whether to ask a shard for a workspace. While the workspace is placed, only its home is asked, because
// informers expose that shard's objects meanwhile. A response from another shard could be older than those objects.
func (ws *workspace) shouldAsk(on sighting) bool {
	switch {
	case !on.shard.Checked() || on.shard.Removed():
		return false
	case ws.state.IsPlaced():
		return ws.wanted != notWanted && on.shard.Shard == ws.state.Home
	}
	return len(on.markers) > 0 || on.shard.blind && (ws.state.Phase == Unsure || ws.wanted != notWanted)
}

func (d *Directory) planQuestions(ws *workspace) {
	ws.questions = slices.DeleteFunc(ws.questions, func(q *question) bool {
		needed := slices.ContainsFunc(ws.on, func(on sighting) bool { return on.shard == q.shard && ws.shouldAsk(on) })
		if !needed {
			q.drop()
		}
		return !needed
	})
	for _, on := range ws.on {
		if ws.shouldAsk(on) && !slices.ContainsFunc(ws.questions, func(q *question) bool { return q.shard == on.shard }) {
			q := &question{ws: ws, shard: on.shard}
			ws.questions = append(ws.questions, q)
			d.enqueue(q, ws.pause())
		}
	}
	if len(ws.questions) == 0 {
		ws.questions, ws.err = nil, nil
	}
}

func (ws *workspace) pause() time.Duration {
	if ws.inARow < freeAnswers || !ws.state.IsPlaced() {
		return 0
	}
	return time.Until(ws.answeredAt.Add(ws.pace()))
}

func (ws *workspace) pace() time.Duration {
	return min(firstPause<<(max(ws.inARow, freeAnswers)-freeAnswers), longestPause)
}

func (d *Directory) stopAsking(ws *workspace) {
	for _, q := range ws.questions {
		q.drop()
	}
	ws.questions, ws.err = nil, nil
}

func (q *question) drop() {
	q.dropped = true
	if q.timer != nil {
		q.timer.Stop()
	}
}

func (d *Directory) enqueue(q *question, after time.Duration) {
	if after > 0 {
		q.timer = time.AfterFunc(after, func() {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.enqueue(q, 0)
		})
		return
	}
	kind := ordinaryLane
	switch {
	case q.failures >= quickTries:
		kind = failingLane
	case q.failures > 0 || !q.ws.state.IsPlaced():
		kind = doubtfulLane
	case q.ws.wanted == Eventually:
		kind = bulkLane
	}
	l := &q.shard.lanes[kind]
	l.queue = append(l.queue, q)
	if l.running < laneWidth[kind] && !d.closed {
		l.running++
		d.config.Shared.Running.Go(func() { d.drain(l, kind == failingLane) })
	}
}

// drain takes the lock itself.
func (d *Directory) drain(l *lane, rests bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for len(l.queue) > 0 && d.ctx.Err() == nil {
		q := l.queue[0]
		l.queue[0], l.queue = nil, l.queue[1:]
		if q.dropped || d.send(q) || !rests {
			continue
		}
		rest := max(failingRound/time.Duration(len(l.queue)+1), leastRest)
		d.unlocked(func() { d.sleep(time.Now().Add(wait.Jitter(rest, 0.25)), nil) })
	}
	l.running--
}

func (d *Directory) unlocked(do func()) {
	d.mu.Unlock()
	defer d.mu.Lock()
	do()
}

// send gives up the lock during the request.
func (d *Directory) send(q *question) (ended bool) {
	ws, answer := q.ws, Answer{Shard: q.shard.Shard, Asked: d.Now()}
	var marker *Marker
	var err error
	q.sent = true
	inARow := time.Since(ws.answeredAt) <= 2*ws.pace()
	d.unlocked(func() { marker, answer.Version, err = d.ask(q.shard.Shard, ws.name) })
	switch {
	case q.dropped || d.ctx.Err() != nil:
		return true
	case err != nil:
		d.retry(q, err)
		return false
	}
	ws.inARow = min(ws.inARow+1, freeAnswers+8)
	if !inARow {
		ws.inARow = 1
	}
	ws.answer, ws.answeredAt, ws.wanted = answer, time.Now(), notWanted
	ws.outdateOthers(q.shard)
	ws.bindings.noteAnswer(idOf(marker), answer.Asked)
	d.apply(ws, input{Kind: answered, Shard: answer.Shard, At: answer.Version}, marker, false)
	return true
}

func (d *Directory) retry(q *question, cause error) {
	ws := q.ws
	// Only the text is kept, as a 404 inside an error would look like an absent object.
	ws.err = fmt.Errorf("shard %s does not say whether it has the workspace: %s", printable.String(q.shard.Name), cause.Error())
	q.failures++
	after := time.Duration(0)
	if q.failures < quickTries {
		after = wait.Jitter(firstRetry<<(q.failures-1), 0.25)
	}
	d.enqueue(q, after)
	switch q.failures {
	case 1:
		d.touch(ws)
	case loggedTry:
		err := ws.err
		d.unlocked(func() {
			d.config.Shared.Log().Error(err, "No shard confirms that it has a workspace; its objects stay, and its deletes are held",
				"cluster", printable.String(ws.name), "reason", string(trouble.Moving), "advice", trouble.Moving.Advice())
		})
	}
}

// ask needs no lock. It also notices a shard that was restored, or replaced by another at its URL.
func (d *Directory) ask(shard *shardset.Shard, cluster string) (marker *Marker, version Version, err error) {
	markers, link := d.Markers.On(shard), shard.Link()
	if markers == nil {
		return nil, 0, errNoMarker // The shard has been removed.
	}
	fetchMarker := fetch[apisv1alpha2.APIBinding]
	if link.Service.Kind == shardset.Direct {
		fetchMarker = fetch[corev1alpha1.LogicalCluster]
	}
	version, err = markers.ReadVersion(func() (version Version, err error) {
		marker, version, err = fetchMarker(d, link, cluster)
		return version, err
	})
	return marker, version, err
}

var errNoMarker = errors.New("it lists no marker there")

// fetch lists a workspace's marker. It needs no lock. An administrator gets an empty list for any workspace, so only a list
// with a marker proves that the shard has the workspace.
func fetch[T any, P interface {
	*T
	watchlist.Object
}](d *Directory, link *shardset.Link, cluster string) (*Marker, Version, error) {
	resource := link.Service.Markers()
	// A workspace nearly always has one marker, and a server responds fastest to a list with the limit 1.
	page, err := shardset.List[T](d.ctx, link, logicalcluster.NewPath(cluster), resource, 1, "")
	if err == nil && page.Metadata.Continue != "" {
		page, err = shardset.List[T](d.ctx, link, logicalcluster.NewPath(cluster), resource, 0, "")
	}
	var markers []*Marker
	for n := range page.Items {
		if m := d.read(P(&page.Items[n]), link.Service); m != nil {
			markers = append(markers, m)
		}
	}
	if err == nil && markers == nil {
		err = errNoMarker
	}
	return chief(markers), page.Version(), err
}
