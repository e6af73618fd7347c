package fake

import (
	"errors"
	"math"
)

// This file has the faults that happen once and need no healing.

// Cut breaks the shard's connections, and its watches through the front-proxy. With [Only], it breaks only that resource's
// watches. Events that were in transit may be lost.
func (s *Shard) Cut(opts ...FaultOption) {
	s.k.t.Helper()
	o := newFaultOptions(opts)
	s.must("Cut", func() error {
		if err := o.validate(s.k); err != nil {
			return err
		}
		if len(o.resources) == 0 {
			s.server.cut()
		}
		s.endWatches(o.coversWatch, (*watcher).abort)
		return nil
	})
}

// CloseWatches ends the open watches cleanly, after the changes made so far.
func (s *Shard) CloseWatches(opts ...FaultOption) {
	s.k.t.Helper()
	o := newFaultOptions(opts)
	s.must("CloseWatches", func() error {
		if err := o.validate(s.k); err != nil {
			return err
		}
		s.endWatches(o.coversWatch, (*watcher).finish)
		return nil
	})
}

// SendError ends the open watches with an ERROR event that has this code, from
// 400 to 599, after the changes made so far.
func (s *Shard) SendError(code int, opts ...FaultOption) {
	s.k.t.Helper()
	o := newFaultOptions(opts)
	s.must("SendError", func() error {
		if err := errors.Join(validateCode(code), o.validate(s.k, optionRetryAfter)); err != nil {
			return err
		}
		s.endWatches(o.coversWatch, func(w *watcher) { w.fail(injected(code, o)) })
		return nil
	})
}

// GoDead makes the currently open connections to the shard drop all data, permanently, without closing them. New connections
// work, and so does the front-proxy.
func (s *Shard) GoDead() {
	s.k.t.Helper()
	s.must("GoDead", func() error {
		s.server.silence()
		return nil
	})
}

// Compact drops the history, so a request with any earlier resource version or continue token gets 410. Open watches continue.
func (s *Shard) Compact(opts ...FaultOption) {
	s.k.t.Helper()
	o := newFaultOptions(opts)
	s.must("Compact", func() error {
		if err := o.validate(s.k); err != nil {
			return err
		}
		s.version++
		for _, resource := range o.resources {
			s.collectionOf(resource.GroupResource()).forget(s.version)
		}
		if len(o.resources) == 0 {
			s.forget()
		}
		return nil
	})
}

// forget drops the history of every resource, those not yet asked for too.
func (s *Shard) forget() {
	s.oldest = s.version
	for _, c := range s.collections {
		c.forget(s.version)
	}
}

// RollBack acts as if the shard's storage were rebuilt from an export of its objects. The objects keep their content and UIDs.
// But they and the shard get a resource version that is far below any earlier one. Open watches stay open and silent.
func (s *Shard) RollBack() {
	s.k.t.Helper()
	s.must("RollBack", func() error {
		const step = 10
		if s.first < step*step {
			return errors.New("its version cannot go lower")
		}
		s.first -= s.first / step
		s.version = s.first
		s.forget()
		for _, c := range s.collections {
			for _, objects := range c.clusters {
				for k, o := range objects {
					objects[k] = o.withVersion(s.version)
				}
			}
			for w := range c.watchers {
				w.after = math.MaxUint64
			}
		}
		return nil
	})
}
