package controller

import (
	"cmp"
	"fmt"
	"slices"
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
	// mostChanges is how many are told apart during one reconcile.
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
	// changes have come meanwhile. Whether they are its own is known only when its writes have returned.
	changes []private.Stamp
	deletes []func()
}

// failure is a key whose last reconcile failed.
type failure struct {
	informer.StuckKey
	logAt time.Time
	// wrote has what that reconcile wrote.
	wrote []private.Stamp
}

// noteChange reports whether the key is to be added now. finish may be nil.
func (s *keyStates) noteChange(key string, stamp private.Stamp, finish func()) (add bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if finish != nil {
		s.deletes.Put(key, append(s.deletes.M[key], finish))
	}
	if a := s.running.M[key]; a != nil && len(a.changes) < mostChanges {
		a.changes = append(a.changes, stamp)
		return false
	}
	f := s.failing.M[key]
	return f == nil || !slices.Contains(f.wrote, stamp)
}

func (s *keyStates) begin(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running.Put(key, &attempt{deletes: s.deletes.M[key]})
	s.deletes.Delete(key)
}

// ending is what is left to do after a reconcile.
type ending struct {
	// changed says that the key is to be added again.
	changed bool
	// overdue is how long the key has failed, if it is time to log that.
	overdue time.Duration
}

func (s *keyStates) end(key string, result result, err error, journal *private.Journal) (end ending) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.running.M[key]
	s.running.Delete(key)
	if !result.isFinal() && len(a.deletes) > 0 {
		s.deletes.Put(key, append(a.deletes, s.deletes.M[key]...))
	} else {
		finishAll(a.deletes)
	}
	if !result.isRetried() && result != terminal {
		s.failing.Delete(key)
		return ending{changed: len(a.changes) > 0}
	}

	f := s.failing.M[key]
	if f == nil {
		f = &failure{StuckKey: informer.StuckKey{Key: key, Since: time.Now()}, logAt: time.Now().Add(quietFor)}
		s.failing.Put(key, f)
	}
	f.Attempts, f.Message, f.Terminal, f.wrote = f.Attempts+1, fmt.Sprintf("%.*s", longestMessage, err), result == terminal, nil
	for _, write := range journal.Writes() {
		if write.Direct && write.Stamp.UID != "" {
			f.wrote = append(f.wrote, write.Stamp)
		}
	}
	end.changed = slices.ContainsFunc(a.changes, func(stamp private.Stamp) bool { return !slices.Contains(f.wrote, stamp) })
	if !time.Now().Before(f.logAt) {
		end.overdue, f.logAt = time.Since(f.Since), time.Now().Add(repeatEvery)
	}
	return end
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

// noteRelease forgets a terminal failure, as no reconcile may come that would.
func (s *keyStates) noteRelease(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.failing.M[key]; f != nil && f.Terminal {
		s.failing.Delete(key)
	}
}

func (s *keyStates) fillIn(status *informer.ControllerStatus) {
	var failing, terminal []informer.StuckKey
	s.mu.Lock()
	status.Running = len(s.running.M)
	for _, f := range s.failing.M {
		if f.Terminal {
			terminal = append(terminal, f.StuckKey)
		} else {
			failing = append(failing, f.StuckKey)
		}
	}
	s.mu.Unlock()
	status.Failing, status.Terminal = len(failing), len(terminal)
	for _, kind := range [][]informer.StuckKey{failing, terminal} {
		slices.SortFunc(kind, func(a, b informer.StuckKey) int { return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Key, b.Key)) })
		status.Stuck = append(status.Stuck, kind[:min(len(kind), mostStuck)]...)
	}
}
