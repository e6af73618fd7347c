package dispatch_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shardwatch/shardwatch/internal/core/dispatch"
	"github.com/shardwatch/shardwatch/internal/core/store"
)

type note = dispatch.Note[int]

// rig is a dispatcher in a synctest bubble.
type rig struct {
	*dispatch.Dispatcher[int]
	t       *testing.T
	running sync.WaitGroup
}

func withRig(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t}
		r.Dispatcher = dispatch.New[int](&r.running)
		defer r.Close()
		test(t, r)
	})
}

// ear is a listener that keeps what it hears.
type ear struct {
	*dispatch.Listener[int]
	t     *testing.T
	mu    sync.Mutex
	heard []note
	gate  chan struct{} // if set, each call waits for it before it returns
}

func (r *rig) listen(ctx context.Context, scope store.Scope, gate chan struct{}, replay ...dispatch.Note[int]) *ear {
	e := &ear{t: r.t, gate: gate}
	var err error
	e.Listener, err = r.Listen(ctx, scope, replay, func(n note) {
		e.mu.Lock()
		e.heard = append(e.heard, n)
		e.mu.Unlock()
		if gate != nil {
			<-gate
		}
	})
	if err != nil {
		r.t.Fatal(err)
	}
	return e
}

func (r *rig) send(notes ...note) {
	for _, n := range notes {
		r.Send(n)
	}
	r.Flush()
	synctest.Wait()
}

func (e *ear) expect(want ...note) {
	e.t.Helper()
	synctest.Wait()
	e.mu.Lock()
	defer e.mu.Unlock()
	if !slices.Equal(e.heard, want) {
		e.t.Errorf("heard %+v\nwant  %+v", e.heard, want)
	}
	e.heard = nil
}

func added(key string, obj int) note   { return note{Kind: dispatch.Add, Key: key, Object: obj} }
func deleted(key string, obj int) note { return note{Kind: dispatch.Delete, Key: key, Object: obj} }
func initial(key string, obj int) note { return note{Key: key, Object: obj, Initial: true} }

func updated(key string, old, obj int) note {
	return note{Kind: dispatch.Update, Key: key, Old: old, Object: obj}
}

func closed(c <-chan struct{}) bool {
	synctest.Wait()
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestListenersHearTheirClustersInOrderAndWaitForNoOther(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		stuck := r.listen(t.Context(), store.Scope{}, make(chan struct{}))
		all, alpha := r.listen(t.Context(), store.Scope{}, nil), r.listen(t.Context(), store.InCluster("alpha"), nil)
		r.EndInitial(store.Scope{})
		if closed(alpha.Synced()) {
			t.Error("a cluster's listener has synced with the whole")
		}
		r.EndInitial(store.InCluster("alpha"))
		notes := []note{added("alpha|x", 1), added("alphabet|x", 2), updated("alpha|x", 1, 3), updated("alpha|x", 3, 4), deleted("alpha|x", 4)}
		r.send(notes...)
		all.expect(notes...)
		alpha.expect(slices.Delete(slices.Clone(notes), 1, 2)...)
		stuck.expect(notes[0])
		if listeners, waiting := r.Backlog(); listeners != 3 || waiting != 4 {
			t.Errorf("the backlog is %d notes for %d listeners, want 4 for 3", waiting, listeners)
		}
		close(stuck.gate)
		stuck.expect(notes[1:]...)
	})
}

func TestAListenerSyncsWhenItHasReturnedFromItsFirstList(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		e := r.listen(t.Context(), store.InCluster("alpha"), make(chan struct{}), dispatch.Note[int]{Key: "alpha|x", Object: 1})
		other := r.listen(t.Context(), store.InCluster("beta"), nil)
		r.send(added("alpha|y", 2), updated("alpha|x", 1, 3))
		r.EndInitial(store.InCluster("alpha"))
		r.EndInitial(store.InCluster("alpha"))
		r.send(added("alpha|z", 4))
		for range 3 {
			if closed(e.Synced()) {
				t.Error("it synced during its first list")
			}
			e.gate <- struct{}{}
		}
		if !closed(e.Synced()) || closed(other.Synced()) {
			t.Errorf("synced: alpha %t, beta %t", closed(e.Synced()), closed(other.Synced()))
		}
		close(e.gate)
		e.expect(initial("alpha|x", 1), initial("alpha|y", 2), updated("alpha|x", 1, 3), added("alpha|z", 4))
	})
}

func TestAnIdleListenerHasNoGoroutine(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		e := r.listen(t.Context(), store.Scope{}, nil)
		e.Every(time.Hour, func() {})
		for n := range 3 {
			r.send(deleted("alpha|x", n))
			e.expect(deleted("alpha|x", n))
			idle := make(chan struct{})
			go func() { r.running.Wait(); close(idle) }()
			if !closed(idle) {
				t.Fatal("a goroutine is still running")
			}
		}
	})
}

func TestRemovalDropsWhatWaitsAndEndsAfterTheCallInProgress(t *testing.T) {
	for _, way := range []string{"Remove", "context", "Close"} {
		t.Run(way, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				busy, idle := r.listen(ctx, store.Scope{}, make(chan struct{})), r.listen(ctx, store.InCluster("beta"), nil)
				r.send(deleted("alpha|x", 1), deleted("alpha|y", 2))
				remove := map[string]func(){"Remove": func() { busy.Remove(); idle.Remove() }, "context": cancel, "Close": r.Close}[way]
				remove()
				remove()
				if closed(busy.Done()) || !closed(idle.Done()) {
					t.Errorf("done: the busy one %t, the idle one %t", closed(busy.Done()), closed(idle.Done()))
				}
				close(busy.gate)
				r.send(deleted("beta|z", 3))
				busy.expect(deleted("alpha|x", 1))
				idle.expect()
				if listeners, _ := r.Backlog(); listeners != 0 || !closed(busy.Done()) {
					t.Errorf("%d listeners are left, and the busy one is done: %t", listeners, closed(busy.Done()))
				}
			})
		})
	}
}

func TestAHandlerMayEndItself(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var removes *dispatch.Listener[int]
		var removals, cancels int
		removes, _ = r.Listen(t.Context(), store.Scope{}, nil, func(note) { removals++; removes.Remove() })
		canceller, _ := r.Listen(ctx, store.Scope{}, nil, func(note) { cancels++; cancel() })
		r.send(added("alpha|x", 1), added("alpha|y", 2))
		if removals != 1 || cancels != 1 || !closed(removes.Done()) || !closed(canceller.Done()) {
			t.Errorf("the handlers ran %d and %d times, want once each and then done", removals, cancels)
		}
	})
}

func TestNothingIsHeardAfterTheEnd(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		r.listen(ctx, store.Scope{}, nil, dispatch.Note[int]{Key: "alpha|x"}).expect()
		r.Close()
		if _, err := r.Listen(t.Context(), store.Scope{}, nil, func(note) {}); !errors.Is(err, dispatch.ErrClosed) {
			t.Errorf("Listen after Close gave %v", err)
		}
	})
}

func TestResyncRepeatsWithoutPilingUpUntilRemoval(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		e, rounds := r.listen(t.Context(), store.Scope{}, make(chan struct{})), 0
		e.Every(time.Minute, func() {
			rounds++
			e.Send([]dispatch.Note[int]{{Kind: dispatch.Update, Key: "alpha|x", Old: rounds, Object: rounds}})
		})
		time.Sleep(time.Minute - time.Millisecond)
		e.expect()
		time.Sleep(time.Millisecond)
		e.expect(updated("alpha|x", 1, 1))

		time.Sleep(time.Hour)
		close(e.gate)
		e.expect(updated("alpha|x", 2, 2))
		time.Sleep(time.Minute)
		e.expect(updated("alpha|x", 3, 3))

		e.Remove()
		time.Sleep(time.Hour)
		e.expect()
	})
}

// stick returns a listener that is in a call, with backlog notes waiting.
func (r *rig) stick(backlog int) (e *ear, release func()) {
	e = r.listen(r.t.Context(), store.Scope{}, make(chan struct{}))
	e.EndInitial()
	for n := range backlog + 1 {
		r.Send(added(fmt.Sprint("filler|", n), n))
	}
	r.send()
	return e, func() {
		close(e.gate)
		synctest.Wait()
		e.heard = e.heard[backlog+1:]
	}
}

func TestAResyncThatBlocksHoldsUpNoNote(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		release, heard := make(chan struct{}), make(chan string, 1)
		defer close(release)
		l, _ := r.Listen(t.Context(), store.Scope{}, nil, func(n note) { heard <- n.Key })
		l.Every(time.Minute, func() { <-release })
		time.Sleep(time.Hour)
		r.Send(note{Key: "alpha|x"})
		r.Flush()
		if key := <-heard; key != "alpha|x" {
			t.Errorf("it heard of %s", key)
		}
	})
}
