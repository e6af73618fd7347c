package saved

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/internal/core/cache"
	"github.com/shardwatch/shardwatch/internal/core/progress"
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

// prove runs beside the stream, until ctx ends or it has asked for a snapshot.
func (r *resume[T]) prove(ctx context.Context) {
	err := r.proof.run(ctx, r.Direct, r.look)
	if ctx.Err() == nil {
		klog.FromContext(ctx).Info("Taking a snapshot, as a shard gives no proof that the saved cache has caught up",
			"resource", r.Resource.GroupResource().String(), "shard", printable.String(r.Shard.Name), "cause", err)
		r.Refresh()
	}
}

func (r *resume[T]) look(ctx context.Context) (_ *present, err error) {
	p := new(present)
	if r.sample != "" {
		// This comes first, so that the version covers its answer.
		p.sample, _ = r.Link.Metadata(ctx, r.Resource, r.sample) // Without it, a snapshot follows.
	}
	// kcp adds an annotation to metadata alone, so ask for the form that was saved.
	p.Glimpse, err = r.Link.Glimpse(ctx, r.Resource, r.Codec.AcceptList())
	return p, err
}

// run returns when ctx ends, or it has given up. While there is no watch, the shard is in
// trouble, and the log may still be of use afterwards.
func (p *proof) run(ctx context.Context, stream progress.Controls, look func(context.Context) (*present, error)) (err error) {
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
			if now, err = look(ctx); err != nil {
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
		stream.RequestBookmark(p.present.Load().Version.String())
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
func (r *resume[T]) agreesWith(present *present) bool {
	if r.Selects && r.changed[r.sample] == nil {
		record := r.records[r.sample]
		if present.sample == nil || record.UID != present.sample.UID || record.Version != present.sample.ResourceVersion {
			return false
		}
	}
	if present.Empty {
		for key := range r.records {
			if r.changed[key] == nil {
				return false
			}
		}
		return true
	}
	shown, err := r.Codec.Decode(present.First)
	if err != nil {
		return true
	}
	key := r.Link.Key(keys.Of(shown))
	record := r.records[key]
	switch {
	case r.changed[key] != nil:
		return true
	case record == nil:
		return r.Selects
	case record.Object == nil:
		return record.UID == shown.GetUID()
	}
	kept, err := progress.Unpack(r.Codec, record.Object)
	if err != nil {
		return false
	}
	// The items of a list can lack their kind.
	shown.GetObjectKind().SetGroupVersionKind(kept.GetObjectKind().GroupVersionKind())
	return cache.SameContent(kept, shown)
}
