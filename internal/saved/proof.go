package saved

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
)

// This file proves that a resumed watch has caught up.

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
	// named is the metadata of the object that was asked for by name, or nil. namedErr is that request's.
	named    *metav1.ObjectMeta
	namedErr error
}

// prove runs beside the stream, until ctx ends or it has asked for a snapshot. askFor is a key, or empty.
func (r *resume[T]) prove(ctx context.Context, askFor string) {
	err := r.proof.run(ctx, r.Direct, func(ctx context.Context) (*present, error) { return r.look(ctx, askFor) })
	if ctx.Err() == nil {
		klog.FromContext(ctx).Info("Taking a snapshot, as a shard gives no proof that the saved cache has caught up",
			"resource", r.Resource.GroupResource().String(), "shard", printable.String(r.Shard.Name), "cause", err)
		r.Refresh()
	}
}

func (r *resume[T]) look(ctx context.Context, askFor string) (_ *present, err error) {
	p := new(present)
	if askFor != "" {
		// This comes first, so that the version covers its answer.
		p.named, p.namedErr = r.Link.Metadata(ctx, r.Resource, askFor)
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
