package merge

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
)

// This file proves that a resumed watch has caught up, and that its log is this shard's.

const (
	// replayPause is the silence after which a watch is taken to have replayed its history.
	// To reopen it sooner would have that sent twice.
	replayPause = 50 * time.Millisecond
	// longestReplay is for a watch that is never silent.
	longestReplay = 2 * time.Second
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
	present atomic.Pointer[present]
}

type present struct {
	shardset.Glimpse
	// sample is the metadata of the object that was asked for by name, or nil.
	sample *metav1.ObjectMeta
}

func (s *resume[T]) prove(ctx context.Context, link *shardset.Link) {
	c := s.reader.cache
	err := s.proof.run(ctx, s.Stream, func() (p *present, err error) {
		if p = new(present); s.sample != "" {
			// This comes first, so that the version covers its answer.
			p.sample, _ = link.Metadata(ctx, c.config.Resource, s.sample) // Without it, a snapshot follows.
		}
		// kcp adds an annotation to metadata alone, so ask for the form that was saved.
		p.Glimpse, err = link.Glimpse(ctx, c.config.Resource, c.config.Codec.AcceptList())
		return p, err
	})
	if ctx.Err() == nil {
		c.shared.Log().Info("Taking a snapshot, as a shard gives no proof that the saved cache has caught up",
			"resource", c.Tracker.Name, "shard", printable.String(s.reader.progress.Shard.Name), "cause", err)
		s.Refresh()
	}
}

// run returns when ctx ends, or it has given up. While there is no watch, the shard is in
// trouble, and the log may still be of use afterwards.
func (p *proof) run(ctx context.Context, stream controls, look func() (*present, error)) (err error) {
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
				return nil
			}
			if p.watching.Load() {
				break
			}
		}
		if p.present.Load() == nil {
			var now *present
			if now, err = look(); err != nil {
				pause(time.Second)
				continue
			}
			p.present.Store(now)
		}
		events := int64(-1)
		for began := time.Now(); events != p.events.Load() && time.Since(began) < longestReplay; {
			if events = p.events.Load(); !pause(replayPause) {
				return nil
			}
		}
		// The reopened watch also wakes the stream's goroutine, if it has caught up already.
		stream.RequestBookmark(p.present.Load().Version)
		if !pause(bookmarkWait) {
			return nil
		}
		if p.events.Load() > events+1 {
			tries = -1
		}
	}
	return cmp.Or(err, errors.New("no bookmark came"))
}

// agreesWith compares the saved objects with one that the shard has shown. A server resumes
// from any version that it knows, even if the log got that from another server.
func (s *resume[T]) agreesWith(present *present) bool {
	c := s.reader.cache
	if c.config.Selects && !s.changed.Has(s.sample) {
		record := s.Records[s.sample]
		if present.sample == nil || record.UID != present.sample.UID || record.Version != present.sample.ResourceVersion {
			return false
		}
	}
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
	key := keys.Of(shown)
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
