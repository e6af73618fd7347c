package watchlist_test

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shardwatch/shardwatch/watchlist"
)

// resume runs a new stream for ten seconds, or until an event of the type last. It
// returns the last checkpoint, after a trip through its text.
func (r *rig) resume(from watchlist.Checkpoint, last watchlist.EventType, opts ...watchlist.Option) (to watchlist.Checkpoint) {
	ctx, cancel := context.WithTimeout(r.t.Context(), 10*time.Second)
	defer cancel()
	r.state = ""
	for event := range must(watchlist.New[*Widget](must(watchlist.NewClient(r.config)), gvr, opts...)).Resume(ctx, from) {
		if r.record(event); !event.Checkpoint.IsZero() {
			from = event.Checkpoint
		}
		if event.Type == last {
			break
		}
	}
	if err := json.Unmarshal(must(json.Marshal(from)), &to); err != nil || to != from {
		r.t.Fatalf("the checkpoint %v came back as %v, %v", from, to, err)
	}
	return to
}

func TestACheckpointResumesOnlyItsOwnStreamAndOnlyWhileItIsKept(t *testing.T) {
	bubble(t, func(_ *testing.T, r *rig) {
		r.create("x")
		at := r.resume(watchlist.Checkpoint{}, "")
		r.expect(0, snapshotOf("x")...)
		r.resume(at, "")
		r.expect(0, "Synced")

		r.create("y")
		r.resume(at, "")
		r.expect(0, "Synced", "Added y")
		r.resume(at, "", watchlist.WithFieldSelector("metadata.name=y"))
		r.expect(0, snapshotOf("y")...)

		for _, lose := range []func(){func() { r.shard.Compact() }, r.shard.RollBack} {
			at = r.resume(at, "")
			r.after(0)
			lose()
			r.resume(at, "")
			if events, want := r.after(0), then("Stale", snapshotOf("x", "y")); !slices.Equal(events[max(len(events)-len(want), 0):], want) {
				t.Errorf("the events are %v", events)
			}
		}
	})
}

func TestACheckpointAmongDeletesOfOneVersionLosesNone(t *testing.T) {
	bubble(t, func(_ *testing.T, r *rig) {
		r.shard.Workspace("root:stays").Bind(r.export)
		r.create("x", "y")
		at := r.resume(watchlist.Checkpoint{}, "")
		r.after(0)
		r.ws.BeginMove(r.kcp.Shard("b")).Leave()
		at = r.resume(at, watchlist.Deleted)
		r.expect(0, "Synced", "Deleted x")
		r.resume(at, "")
		r.expect(0, "Synced", "Deleted x", "Deleted y")
	})
}

func TestTheTextOfACheckpointIsCheckedAndStaysReadable(t *testing.T) {
	for text, want := range map[string]string{"": "", " 1.c0ffee.1234\n": "1.c0ffee.1234", "1234": "is not", "2.ab.1": "is not", "1.ab.": "is not", "1.xyz.5": "is not"} {
		var c watchlist.Checkpoint
		if err := c.UnmarshalText([]byte(text)); err != nil && (want == "" || !strings.Contains(err.Error(), want)) || err == nil && string(must(c.MarshalText())) != want {
			t.Errorf("%q gave %v and the error %v, want %q", text, c, err, want)
		}
	}
}
