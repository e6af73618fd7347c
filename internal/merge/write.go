package merge

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/ownership"
	"github.com/shardwatch/shardwatch/internal/syncstate"
)

// askAfter is how long a wait for a write sends no request. The write's own event
// nearly always ends it sooner.
const askAfter = 50 * time.Millisecond

// WaitForWrite waits until the cache shows a write or something later. The caller
// sets the write's key, UID, version and whether it is final.
func (c *Cache[T]) WaitForWrite(ctx context.Context, w syncstate.Write) error {
	dir := c.shared.Directory
	w.Cluster, w.Began = keys.Cluster(w.Key), dir.Now()
	ask := time.NewTimer(askAfter)
	defer ask.Stop()
	changed, stop := c.Tracker.NotifyWrite(&w)
	defer stop()
	for {
		if done, err := c.showsWrite(&w); done {
			return err
		}
		select {
		case <-changed:
		case <-ask.C:
			dir.Pin(w.Cluster)
			defer dir.Unpin(w.Cluster)
			w.MayAsk = true
		case <-c.ctx.Done():
			return c.Tracker.StoppedError()
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s %q at version %q: %w: %w", c.Tracker.Name, w.Key, w.Version, ctx.Err(), c.Tracker.WhyWriteIsPending(&w))
		}
	}
}

func (c *Cache[T]) showsWrite(w *syncstate.Write) (done bool, err error) {
	c.change(w.Cluster, func() {
		// The directory may know already that the copy in the cache no longer counts.
		c.owners.UpdateStandings(w.Cluster)
		entry, _ := c.owners.Owner(w.Key)
		entry = cmp.Or(entry, new(ownership.Entry[Value[T]]))
		switch {
		case c.held.Holds(w.Key):
		case entry.Key != "" && entry.UID == w.UID && entry.Version == w.Version && !w.Final:
			done = true
		default:
			done, err = c.Tracker.HasWrite(w, entry.UID)
		}
	})
	return done, err
}
