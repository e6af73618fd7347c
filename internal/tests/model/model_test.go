// Package model_test plays random histories of writes and faults on the fake,
// and holds an informer with the default move grace to its guarantees: after each step, every delete, release, NotFound,
// complete list, "gone" and finished wait must have been true at an allowed time, and no
// read may be older than a write through the factory that had returned.
// Once the faults end, the informer must equal the servers.
//
// A plain run is a quick sample with a fixed seed. With -rapid.checks=N the seed
// is new each time, and a failure names it. The seed fixes the histories but not
// the order of goroutines or the jitter of retries, so a failure may not come
// back every time; the shortest transcript that failed is always printed.
package model_test

import (
	"flag"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	"pgregory.net/rapid"

	"github.com/shardwatch/shardwatch/fake"
)

// A history is plain data, drawn before it is played. Each step means something
// in any state, if only nothing, so a history shrinks by dropping steps.
type history struct {
	FromSlice  bool // or else from a list that the steps edit
	Direct     bool // that list has the shards themselves, so requests need an identity
	Selector   bool // the informer has one
	Unserved   fake.Unserved
	Compaction bool
	Packing    bool
	Saved      bool // restarts go on from a saved cache
	Workspaces bool // Factory.Workspaces is checked too
	Homes      [len(workspaceNames)]int
	StartAfter int // steps that come before the factory starts
	Steps      []step
}

type step struct {
	Action                    string
	Workspace, Shard, Variant int
	Pause                     time.Duration
}

// noPause goes on to the next step while this one's events are on their way.
const noPause = -1

// pauses lie on both sides of the informer's timeouts.
var pauses = []time.Duration{
	0, noPause, 100 * time.Millisecond, 400 * time.Millisecond, 3 * time.Second, 12 * time.Second, 40 * time.Second, 80 * time.Second,
}

// evenly picks without rapid's preference for small numbers, and still shrinks to 0.
func evenly(t *rapid.T, n int) (picked int) {
	for range 10 {
		if picked *= 2; rapid.Bool().Draw(t, "") {
			picked++
		}
	}
	return picked % n
}

var histories = rapid.Custom(func(t *rapid.T) history {
	h := history{
		FromSlice:  rapid.Bool().Draw(t, ""),
		Unserved:   unservedWays[evenly(t, len(unservedWays))],
		Selector:   evenly(t, 3) == 2,
		Compaction: rapid.Bool().Draw(t, ""),
		Packing:    rapid.Bool().Draw(t, ""),
		Saved:      rapid.Bool().Draw(t, ""),
		Workspaces: rapid.Bool().Draw(t, ""),
		StartAfter: rapid.IntRange(0, 8).Draw(t, ""),
	}
	h.Direct = !h.FromSlice && rapid.Bool().Draw(t, "")
	for i := range h.Homes {
		h.Homes[i] = evenly(t, len(shardNames))
	}
	t.Repeat(map[string]func(*rapid.T){"step": func(t *rapid.T) {
		h.Steps = append(h.Steps, step{
			Action:    weightedActions[evenly(t, len(weightedActions))],
			Workspace: evenly(t, len(workspaceNames)),
			Shard:     evenly(t, len(shardNames)),
			Variant:   evenly(t, 1024),
			Pause:     pauses[evenly(t, len(pauses))],
		})
	}})
	return h
})

func TestMain(m *testing.M) {
	klog.SetLogger(logr.Discard())
	m.Run()
}

func TestRandomHistories(t *testing.T) {
	chosen := false
	flag.Visit(func(f *flag.Flag) { chosen = chosen || f.Name == "rapid.checks" || f.Name == "rapid.seed" })
	if !chosen {
		must(t, flag.Set("rapid.seed", "1")) // With -short, rapid plays a fifth of its sample.
	}
	must(t, flag.Set("rapid.nofailfile", "true"))

	var shortest []string
	t.Cleanup(func() {
		if shortest != nil {
			t.Log("the shortest transcript that failed:\n" + strings.Join(shortest, "\n"))
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		h, record := histories.Draw(t, "history"), new(transcript)
		rapid.SyncTest(t, func(t *rapid.T) { play(t, h, record) })
		if record.broken != "" {
			if shortest == nil || len(record.lines) < len(shortest) {
				shortest = record.lines
			}
			t.Fatal(record.broken)
		}
	})
}

// play fails through record. A goroutine that outlives it fails the bubble.
func play(t fake.TB, h history, record *transcript) {
	w := newWorld(t, h, record)
	defer w.stop()
	for n, s := range h.Steps {
		if n == h.StartAfter {
			w.start()
		}
		actions[s.Action].do(w, s)
		w.observe()
		if w.pause(s.Pause); record.failed() {
			return
		}
	}
	w.settle()
}

func must(t fake.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
