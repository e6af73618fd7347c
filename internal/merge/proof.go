package merge

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"

	"github.com/shardwatch/shardwatch/internal/endpoints"
	"github.com/shardwatch/shardwatch/internal/keys"
)

// This file proves that a resumed watch has caught up, and that its log is this shard's.

const (
	// replayPause is the silence after which a watch is taken to have replayed its history.
	// To reopen it sooner would have that sent twice.
	replayPause = 50 * time.Millisecond
	// bookmarkWait is how long a watch gets after asking for a bookmark.
	bookmarkWait = 4 * time.Second
	// proofTries is how many tries may bring no progress before a snapshot is taken.
	proofTries = 3
)

// proof is what a resume's goroutine and its stream's tell each other.
type proof struct {
	watching atomic.Bool
	events   atomic.Int64
	// present is the shard as it was at some time after the start.
	present atomic.Pointer[endpoints.Glimpse]
}

// run returns when ctx ends, or it has given up. While there is no watch, the shard is in
// trouble, and the log may still be of use afterwards.
func (p *proof) run(ctx context.Context, glimpse func() (endpoints.Glimpse, error), stream controls) {
	pause := func(d time.Duration) bool {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
		return ctx.Err() == nil
	}
	for tries := 0; tries < proofTries; tries++ {
		for wait := replayPause; ; wait = min(wait*5/4, time.Second) {
			if !pause(wait) {
				return
			}
			if p.watching.Load() {
				break
			}
		}
		if p.present.Load() == nil {
			if present, err := glimpse(); err == nil {
				p.present.Store(&present)
			}
		}
		events := int64(-1)
		for events != p.events.Load() {
			if events = p.events.Load(); !pause(replayPause) {
				return
			}
		}
		// The reopened watch also wakes the stream's goroutine, if it has caught up already.
		if present := p.present.Load(); present != nil {
			stream.RequestBookmark(present.Version)
		}
		if !pause(bookmarkWait) {
			return
		}
		if p.events.Load() > events+1 {
			tries = -1
		}
	}
	stream.Refresh()
}

// agreesWith compares the saved objects with one that the shard has shown. A server resumes
// from any version that it knows, even if the log got that from another server.
func (s *resume[T]) agreesWith(present *endpoints.Glimpse) bool {
	c := s.reader.cache
	if present.Empty {
		for key := range s.Records {
			if !s.changed.Has(key) {
				return false
			}
		}
		return true
	}
	shown, err := c.config.Codec.Decode(present.First)
	if err != nil {
		return true
	}
	key := keys.Join(logicalcluster.From(shown).String(), shown.GetNamespace(), shown.GetName())
	record := s.Records[key]
	switch {
	case s.changed.Has(key):
		return true
	case record == nil:
		return c.config.Selects
	case record.Object == nil:
		return record.UID == shown.GetUID()
	}
	kept, err := c.decode(record.Object)
	if err != nil {
		return false
	}
	// The items of a list can lack their kind.
	shown.GetObjectKind().SetGroupVersionKind(kept.GetObjectKind().GroupVersionKind())
	return sameContent(kept, shown)
}
