package watchlist

import (
	"cmp"
	"time"
)

// step is what a stream does next. Each step is a type that has only the data which it needs. It makes
// one attempt, and transitions.go chooses the next step from the result.
type step interface{ phase() Phase }

// streaming takes a snapshot by WatchList, and then reads the changes from the same response.
type streaming struct{ snapshotHistory }

// listing takes a snapshot by LIST.
type listing struct {
	snapshotHistory
	// unpaged asks for all objects at once, because pages keep failing or expiring.
	unpaged bool
	// noWatchList says that the server seems not to support WatchList. That is certain only if
	// this LIST succeeds, because a bad selector gets the same response.
	noWatchList bool
}

// snapshotHistory is what the steps that take a snapshot know about earlier attempts.
type snapshotHistory struct {
	// failures counts this step's failures in a row.
	failures int
	// notFoundRetries is how many more 404s are retried, because a probe has just found the resource
	// served. Several servers can share one address and disagree. If a 404 led back to the probe, the probe
	// could always reach one server, and the snapshot always the other.
	notFoundRetries int
	// replacesWatch says that watches keep failing, so the stream takes snapshots at intervals.
	replacesWatch bool
	// probesGet404 says that probes have got a 404 for a long time. A gateway may refuse only
	// lists with a limit, so the stream now tries a WatchList, and a LIST without pages.
	probesGet404 bool
	// fallback is the watch that was given up, unless its position has expired. If no snapshot
	// works, the stream tries it again. It does so even after a 404, because only
	// a 404 for the watch itself shows that the position is useless.
	fallback watching
}

// justServed is the history after a probe has found the resource served.
var justServed = snapshotHistory{notFoundRetries: 2}

// distrusts404 reports whether a 404 may apply to only one kind of request.
func (h snapshotHistory) distrusts404() bool { return h.probesGet404 || h.hasFallback() }

func (h snapshotHistory) hasFallback() bool { return h.fallback.at.resume != "" }

// watching reads the changes since a position.
type watching struct {
	at position
	// knownServed says that the server has just shown that it serves the resource, and that its
	// version is not below the position.
	knownServed bool
	// unconfirmed says that status 200 alone is not enough to report Synced.
	unconfirmed bool
	buffering   buffering
	// failures counts the watches in a row that failed. otherRequestsWork says that the server
	// accepted another kind of request after the last of them.
	failures          int
	otherRequestsWork bool
	lastGot404        bool
	round             checkRound
	// silentSince is the time of the first successful probe since the last event. failedProbes counts
	// the probes in a row that followed a silent watch and failed.
	silentSince  time.Time
	failedProbes int
	// emptyWatches counts the watches with no new event since the last healthy one.
	// lastEmptyTime is how long the last of them took.
	emptyWatches  int
	lastEmptyTime time.Duration
	sinceList     sinceList
	// isLastTry says that the stream had given up on watches. One more failure leads back to snapshots.
	isLastTry bool
}

// asFallback returns the watch to try between failed snapshots.
func (s watching) asFallback() watching {
	fallback := watching{at: s.at, failedProbes: s.failedProbes, unconfirmed: true}
	if s.failedProbes > 0 {
		// Silence will lead straight back to snapshots, so this one watch must be short enough to pass a buffer.
		fallback.buffering = bodyBuffered
	}
	return fallback
}

// sinceList is the best result of any watch since a snapshot by LIST.
type sinceList int

const (
	oneWasHealthy sinceList = iota // or the snapshot was a WatchList
	noneWasHealthy
	noneWasAccepted
)

// buffering is what a proxy may hold back until the response ends. Changes then arrive
// only if the watch is short.
type buffering int

const (
	unbuffered buffering = iota
	bodyBuffered
	headersBuffered
)

// checking sends another kind of request before a watch is resumed. It follows a watch that was silent,
// or that keeps being refused. If every kind of request fails, the server has a problem and the position
// is still good.
type checking struct {
	watch watching
	// reached is [watchResult.reached].
	reached string
	request checkRequest
}

// checkRequest is what the step [checking] sends.
type checkRequest int

const (
	byProbe checkRequest = iota
	byWatchList
	byUnpagedList
)

// checkRound chooses the requests that follow refused watches. It begins with probes, which cost the server little.
// A WatchList and a LIST without pages follow, because a gateway may allow only one of those.
type checkRound struct {
	began         time.Time
	probes        int
	sentWatchList bool
}

// A round's probes end at either limit. Without the time, requests that hang would make a round last for hours.
const (
	mostProbes     = 6
	longestProbing = 4 * time.Minute
)

func (r *checkRound) next() checkRequest {
	r.began = cmp.Or(r.began, time.Now())
	switch {
	case r.probes < mostProbes && time.Since(r.began) < longestProbing:
		r.probes++
		return byProbe
	case !r.sentWatchList:
		r.sentWatchList = true
		return byWatchList
	}
	*r = checkRound{}
	return byUnpagedList
}

// unserved probes an endpoint that does not serve the resource, until it does.
type unserved struct {
	// dropAt is when [Limits.UnservedGrace] ends. It is zero once that has happened.
	dropAt time.Time
	// notFound counts the probes that got a 404 after that time.
	notFound int
	// failures counts the probes in a row that failed in another way.
	failures int
}

func (streaming) phase() Phase { return PhaseWatchList }
func (listing) phase() Phase   { return PhaseList }
func (watching) phase() Phase  { return PhaseWatch }
func (checking) phase() Phase  { return PhaseProbe }
func (unserved) phase() Phase  { return PhaseProbe }
