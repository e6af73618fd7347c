package controller

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
	"github.com/shardwatch/shardwatch/internal/private"
)

// This file keeps what a controller knows of its keys beside the queue: which fail, and which have a delete to finish.

const (
	// A key that is postponed is logged after quietFor, and then once in each repeatEvery.
	quietFor    = time.Minute
	repeatEvery = time.Hour
	// mostStuck is how many keys of each kind the status names, and longestMessage how much of an error.
	mostStuck      = 20
	longestMessage = 1000
	// mostChanges is how many changes of a key are recorded during one reconcile. Any further change is handled at once, as if
	// no reconcile were running.
	mostChanges = 256
)

// keyStates is safe for concurrent use.
type keyStates struct {
	mu      sync.Mutex
	running shrink.Map[string, *attempt]
	failing shrink.Map[string, *failure]
	// deletes has what is to be called when the next reconcile of each key is done.
	deletes shrink.Map[string, []func()]
}

// attempt is a reconcile in flight.
type attempt struct {
	// changes arrived during the reconcile. Only after its writes have returned is it known whether it caused them.
	changes []private.Stamp
	deletes []func()
}

// failure is a key whose last reconcile failed.
type failure struct {
	informer.StuckKey
	logAt time.Time
	// wrote has what that reconcile wrote with its own context.
	wrote []private.Write
}

// comeback says when a change queues its key again.
type comeback int

const (
	// never is for a change that the failed reconcile made itself.
	never comeback = iota
	// afterBackoff is for a change that a terminal failure may or may not have made itself. Ignoring it could lose a real
	// change, because a terminal key is not retried.
	afterBackoff
	atOnce
)

// comebackOf takes a nil failure for a key that has none.
func (f *failure) comebackOf(change private.Stamp) comeback {
	if f == nil {
		return atOnce
	}
	switch at := slices.IndexFunc(f.wrote, func(write private.Write) bool { return write.Stamp == change }); {
	case at < 0:
		return atOnce
	case f.Terminal && !f.wrote[at].Certain:
		return afterBackoff
	}
	return never
}

// noteChange records a change, and returns when to queue its key. finish may be nil. If the key is being reconciled, end
// decides that later.
func (s *keyStates) noteChange(key string, stamp private.Stamp, finish func()) comeback {
	s.mu.Lock()
	defer s.mu.Unlock()
	if finish != nil {
		s.deletes.Put(key, append(s.deletes.M[key], finish))
	}
	if a := s.running.M[key]; a != nil && len(a.changes) < mostChanges {
		a.changes = append(a.changes, stamp)
		return never
	}
	return s.failing.M[key].comebackOf(stamp)
}

func (s *keyStates) begin(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running.Put(key, &attempt{deletes: s.deletes.M[key]})
	s.deletes.Delete(key)
}

// ending is what is left to do after a reconcile.
type ending struct {
	// comeback is that of the changes which came meanwhile.
	comeback comeback
	// overdue is how long the key has failed, if it is time to log that.
	overdue time.Duration
}

// end records the result of a reconcile. isDone is true if the reconcile has finished the deletes that came before it.
func (s *keyStates) end(key string, result result, err error, isDone bool, journal *private.Journal) (end ending) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.running.M[key]
	s.running.Delete(key)
	if !isDone && len(a.deletes) > 0 {
		s.deletes.Put(key, append(a.deletes, s.deletes.M[key]...))
	} else {
		finishAll(a.deletes)
	}
	if result.isRetried() || result == terminal {
		end.overdue = s.noteFailure(key, result, err, journal)
	} else {
		s.failing.Delete(key)
	}
	for _, change := range a.changes {
		end.comeback = max(end.comeback, s.failing.M[key].comebackOf(change))
	}
	return end
}

// noteFailure needs the lock, and returns [ending.overdue].
func (s *keyStates) noteFailure(key string, result result, err error, journal *private.Journal) time.Duration {
	f := s.failing.M[key]
	if f == nil {
		f = &failure{StuckKey: informer.StuckKey{Key: key, Since: time.Now()}, logAt: time.Now().Add(quietFor)}
		s.failing.Put(key, f)
	}
	message, _, _ := strings.Cut(err.Error(), "\ngoroutine ") // The log has a panic's stack.
	f.Attempts, f.Message, f.Terminal, f.wrote = f.Attempts+1, fmt.Sprintf("%.*s", longestMessage, message), result == terminal, nil
	for _, write := range journal.Writes() {
		if write.Direct && write.Stamp.UID != "" {
			f.wrote = append(f.wrote, private.Write{Stamp: write.Stamp, Certain: write.Certain})
		}
	}
	if time.Now().Before(f.logAt) {
		return 0
	}
	f.logAt = time.Now().Add(repeatEvery)
	return time.Since(f.Since)
}

func finishAll(deletes []func()) {
	for _, finish := range deletes {
		finish()
	}
}

// drop is for a key that is no longer this process's.
func (s *keyStates) drop(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	finishAll(s.deletes.M[key])
	s.deletes.Delete(key)
	s.failing.Delete(key)
}

// forgetTerminal forgets a terminal key whose object is deleted or released, because there may be no further reconcile to clear
// it.
func (s *keyStates) forgetTerminal(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.failing.M[key]; f != nil && f.Terminal {
		s.failing.Delete(key)
	}
}

// fillIn adds the state of the keys to status. It also forgets the terminal keys that have passed to another replica, because
// no reconcile here will clear them.
func (s *keyStates) fillIn(status *informer.ControllerStatus, isOthers func(key string) bool) {
	var failing, terminal []informer.StuckKey
	s.mu.Lock()
	status.BusyWorkers = len(s.running.M)
	for key := range s.failing.Keys() {
		if f := s.failing.M[key]; f.Terminal && isOthers(key) {
			s.failing.Delete(key)
		} else if f.Terminal {
			terminal = append(terminal, f.StuckKey)
		} else {
			failing = append(failing, f.StuckKey)
		}
	}
	s.mu.Unlock()
	status.FailingKeys, status.TerminalKeys = len(failing), len(terminal)
	for _, kind := range [][]informer.StuckKey{failing, terminal} {
		slices.SortFunc(kind, func(a, b informer.StuckKey) int { return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Key, b.Key)) })
		status.StuckKeys = append(status.StuckKeys, kind[:min(len(kind), mostStuck)]...)
	}
}
