package place

// This file has the promises that the checker holds the rules to.

// simFault is a promise that was broken.
type simFault uint8

const (
	simNoFault simFault = iota
	simInventedDelete
	simFalseNotFound
	simWentBack
	simMissedOwnWrite
	simWrongRelease
	simLostDelete
	simNeverQuiet
	simStaleCache
	simWrongPhase
	simUnanswerable
)

func (f simFault) String() string {
	return [...]string{
		simNoFault:        "all promises hold",
		simInventedDelete: "a delete was invented",
		simFalseNotFound:  "a read said NotFound for an object that exists",
		simWentBack:       "the cache went back in time",
		simMissedOwnWrite: "a read was older than the process's own write",
		simWrongRelease:   "an object was released although the export can see it",
		simLostDelete:     "a deleted object was only released",
		simNeverQuiet:     "the requests never end",
		simStaleCache:     "the cache stays different from the server",
		simWrongPhase:     "the state stays wrong about where the workspace is",
		simUnanswerable:   "reads of an absent object stay unanswered",
	}[f]
}

// simMoment is what was true of the object for some time.
type simMoment struct {
	write  uint8
	hidden bool
}

// simPast is every moment so far. A cache may be late, so it may show any moment from seen to last.
type simPast struct {
	moments [12]simMoment
	// seen is the earliest moment that agrees with all that the cache has shown.
	seen, last uint8
}

func (w *simWorld) notePresent() {
	w.noteLeaving()
	p := &w.past
	if now := (simMoment{w.kcp.write, w.isHidden()}); now != p.moments[p.last] {
		p.last++
		p.moments[p.last] = now
	}
}

// expect moves on to the first moment that agrees with what the cache shows.
func (w *simWorld) expect(otherwise simFault, agrees func(simMoment) bool) {
	for i := w.past.seen; i <= w.past.last; i++ {
		if agrees(w.past.moments[i]) {
			w.past.seen = i
			return
		}
	}
	w.fail(otherwise)
}

func (w *simWorld) fail(f simFault) {
	if w.fault == simNoFault {
		w.fault = f
	}
}

func (w *simWorld) checkDelete() {
	w.expect(simInventedDelete, func(m simMoment) bool { return m.write == 0 })
}

func (w *simWorld) checkRelease() {
	w.expect(simWrongRelease, func(m simMoment) bool { return m.hidden })
	if w.past.moments[w.past.seen].write == 0 && !w.mayMissDelete() {
		w.fail(simLostDelete)
	}
}

// checkRead is for a read that returns the cached object, or NotFound if there is none.
func (w *simWorld) checkRead() {
	write, fault := w.informer.shown.write, simWentBack
	if write == 0 {
		if w.limits.censusMisled {
			w.own = simOwnWrite{}
			return
		}
		fault = simFalseNotFound
	}
	// The export cannot tell a workspace that it has never seen from one that does not exist.
	isUnknown := w.state.Home == nil
	agrees := func(m simMoment) bool { return m.write == write || isUnknown && m.hidden }
	w.expect(fault, agrees)
	if w.ownWriteIsCached() {
		w.past.seen, w.own = max(w.past.seen, w.own.moment), simOwnWrite{}
		w.expect(simMissedOwnWrite, agrees)
	}
}

// checkQuiet is for a world in which kcp and the process have nothing left to do.
func (w *simWorld) checkQuiet() {
	want := w.kcp.write
	if w.isHidden() {
		want = 0
	}
	isPresent := w.kcp.binding != simUnbound && !w.isLeaving()
	mustSayNotFound := want == 0 && !w.isHidden()
	switch {
	case w.informer.shown.write != want:
		w.fail(simStaleCache)
	case isPresent && !w.state.IsPlaced(), !isPresent && !w.state.HasEnded():
		w.fail(simWrongPhase)
	case !w.informer.settled, mustSayNotFound && !w.saysNotFound():
		w.fail(simUnanswerable)
	}
}
