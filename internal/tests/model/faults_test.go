package model_test

import (
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/fake"
)

// aim picks the resources that a fault hits: all, widgets or bindings.
func (s *step) aim(at *shard) (string, []fake.FaultOption) {
	only := []schema.GroupVersionResource{{}, {}, widgets.GVR, bindings}[s.choose(4)]
	at.widgets = at.widgets || only != bindings
	at.bindings = at.bindings || only != widgets.GVR
	if only.Empty() {
		return at.Name(), nil
	}
	return only.Resource + " on " + at.Name(), []fake.FaultOption{fake.Only(only)}
}

// oneShotFault applies a fault that needs no healing.
func (w *world) oneShotFault(s step) {
	at := w.shards[s.Shard]
	if at.removed {
		return
	}
	kind := s.choose(8)
	if kind >= 6 {
		s.Variant, at.deaf = 0, true
	}
	target, opts := s.aim(at)
	switch kind {
	case 0, 1:
		w.logf("cut %s", target)
		at.Cut(opts...)
	case 2:
		w.logf("close the watches of %s", target)
		at.CloseWatches(opts...)
	case 3, 4:
		w.logf("compact and cut %s", target)
		at.Compact(opts...)
		at.Cut(opts...)
	case 5:
		code := []int{http.StatusGone, http.StatusTooManyRequests, http.StatusInternalServerError}[s.choose(3)]
		w.logf("end the watches of %s with %d", target, code)
		at.SendError(code, opts...)
	case 6:
		w.logf("the connections to %s go dead", target)
		at.GoDead()
	case 7:
		w.logf("roll back %s", target)
		at.rolledBack, at.rolledBackAt = true, time.Now()
		at.RollBack()
	}
}

// fault applies a fault that lasts, and makes the streams meet it.
func (w *world) fault(s step) {
	at := w.shards[s.Shard]
	if at.removed {
		return
	}
	kind := s.choose(10)
	switch kind {
	case 0:
		w.logf("%s is down", at.Name())
		at.widgets, at.bindings = true, true
		at.Down()
		return
	case 1:
		how := unservedWays[s.choose(len(unservedWays))]
		w.logf("%s stops serving widgets: %v", at.Name(), how)
		at.widgets = true
		at.Unserve(widgets.GVR, how)
		return
	case 9:
		w.logf("a gateway answers for %s", at.Name())
		at.widgets, at.bindings = true, true
		at.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) { http.NotFound(w, r) })
		at.Cut()
		return
	}
	target, opts := s.aim(at)
	switch kind {
	case 2:
		w.logf("stall %s", target)
		at.Stall(opts...)
	case 3:
		code := []int{http.StatusForbidden, http.StatusTooManyRequests, http.StatusServiceUnavailable}[s.choose(3)]
		w.logf("fail %s with %d", target, code)
		at.Fail(code, opts...)
	case 4:
		// Flaps on top of each other, or one shared by two streams that take turns,
		// could keep a stream from ever getting through.
		if at.flapping {
			return
		}
		w.logf("flap %s", target)
		at.flapping = true
		if opts != nil {
			at.Flap(opts...)
		} else {
			at.Flap(fake.Only(widgets.GVR))
			at.Flap(fake.Only(bindings))
		}
	case 5:
		w.logf("withhold the end bookmark of %s", target)
		at.WithholdBookmark(opts...)
	case 6:
		w.logf("refuse WatchList of %s", target)
		at.RefuseWatchList(opts...)
	default:
		// An event is about 300 bytes, so this falls within a snapshot or a move's deletes.
		size := 400 + 300*s.choose(4)
		w.logf("break off each answer of %s after %d bytes", target, size)
		at.breakOff(size, opts...)
	}
	if s.choose(2) == 0 {
		w.logf("and compact")
		at.Compact(opts...)
	}
	at.Cut(opts...)
}

func (w *world) heal(s step) {
	at := w.shards[s.Shard]
	if at.removed || !at.widgets && !at.bindings {
		return
	}
	w.logf("heal %s", at.Name())
	if w.withdrawn {
		w.withdrawn = false
		w.export.SetServed(widgets.GVR, true)
	}
	at.flapping = false
	at.heals.Add(1)
	at.Heal()
}

func (s *shard) breakOff(size int, opts ...fake.FaultOption) {
	heals := s.heals.Load()
	healed := func() bool { return s.heals.Load() > heals }
	s.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(&shortWriter{w, size, healed}, r)
	}, opts...)
}

// shortWriter resets its stream once a number of bytes have gone out.
type shortWriter struct {
	http.ResponseWriter
	left   int
	healed func() bool // a watch can outlive the fault
}

func (w *shortWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *shortWriter) Write(p []byte) (int, error) {
	if w.healed() {
		return w.ResponseWriter.Write(p)
	}
	n, err := w.ResponseWriter.Write(p[:min(len(p), w.left)])
	if w.left -= n; err == nil && n < len(p) {
		_ = http.NewResponseController(w.ResponseWriter).Flush() // The stream ends either way.
		panic(http.ErrAbortHandler)
	}
	return n, err
}
