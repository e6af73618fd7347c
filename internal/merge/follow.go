package merge

import (
	"context"
	"errors"
	"iter"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/internal/codec/wire"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/internal/syncstate"
	"github.com/shardwatch/shardwatch/watchlist"
)

// checkEvery is how long a finding about an unserved resource stands, for each
// page of bindings that it took.
const checkEvery = 5 * time.Second

// Stream is the part of a [watchlist.Stream] that a reader needs.
type Stream[T watchlist.Object] interface {
	Events(context.Context) iter.Seq[watchlist.Event[T]]
	controls
}

type controls interface {
	Refresh()
	RequestBookmark(version string)
}

// RawStream is a stream that does not decode.
type RawStream interface {
	Resume(context.Context, watchlist.Checkpoint) iter.Seq[watchlist.Event[*wire.Raw]]
	controls
}

// consumer is what a follower gives a stream's events to.
type consumer[T watchlist.Object] interface {
	// open makes the stream for a new link, and names its resource.
	open(*shardset.Link) (Stream[T], schema.GroupVersionResource, error)
	// handle gets the objects, bookmarks and the bounds of snapshots.
	handle(watchlist.Event[T])
	// setFollowing says whether the stream is Synced, before the tracker hears it.
	setFollowing(bool)
	// stateChanged follows each report to the tracker. graceOver is for
	// [syncstate.Progress.MayDrop].
	stateChanged(state watchlist.State, err error, graceOver bool)
}

// follower keeps a stream running on a shard's present link, and reports its state.
type follower[T watchlist.Object] struct {
	consumer  consumer[T]
	progress  *syncstate.Progress
	directory *directory.Directory
	log       klog.Logger

	link     *shardset.Link
	resource schema.GroupVersionResource
	unserved unserved
}

// unserved is what is known about a run of attempts that found the resource unserved.
type unserved struct {
	tries     int
	err       error // of the last try
	finding   syncstate.Finding
	checkAt   time.Time // when the finding is too old
	graceOver bool
}

// run returns when ctx ends or the shard is removed.
func (f *follower[T]) run(ctx context.Context) {
	for shard := f.progress.Shard; ctx.Err() == nil && !shard.Removed(); {
		f.link, f.unserved = shard.Link(), unserved{}
		if f.followLink(ctx); shard.Link() == f.link && !shard.Removed() {
			<-ctx.Done() // The factory is stopping, and the link has heard of that first.
		}
	}
}

func (f *follower[T]) followLink(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(f.link.Context(), cancel)()

	stream, resource, err := f.consumer.open(f.link)
	if f.resource = resource; err != nil {
		f.setState(watchlist.Failing, &watchlist.Error{Shard: f.progress.Shard.Name, Resource: resource, Phase: watchlist.PhaseConnect, Err: err})
		<-ctx.Done()
		return
	}
	f.consumer.setFollowing(false)
	f.progress.Attach(attached[T]{stream, f.link, resource})
	for event := range stream.Events(klog.NewContext(ctx, f.log)) {
		// Closing the link's connections fails the stream, which is no news.
		if f.link.Context().Err() != nil {
			return
		}
		if event.Err != nil {
			if failure, ok := errors.AsType[*watchlist.Error](event.Err); ok {
				failure.Shard = f.progress.Shard.Name
			}
		}
		switch {
		case event.Type == watchlist.WatchOpened, event.Type == watchlist.WatchClosed:
		case event.Type == watchlist.Dropped:
			f.unserved.graceOver, f.unserved.checkAt = true, time.Time{}
			f.explain(ctx, f.unserved.err)
		case event.Type != watchlist.Status:
			f.consumer.handle(event)
		case event.State != watchlist.Unserved:
			f.unserved = unserved{}
			f.setState(event.State, event.Err)
		case f.unserved.tries == 0:
			// One 404 can come from a replica that is starting.
			f.unserved.tries, f.unserved.err = 1, event.Err
			f.setState(event.State, event.Err)
		default:
			f.explain(ctx, event.Err)
		}
	}
}

func (f *follower[T]) setState(state watchlist.State, err error) {
	f.consumer.setFollowing(state == watchlist.Synced)
	f.progress.SetState(state, err)
	f.consumer.stateChanged(state, err, false)
}

// explain reports an unserved resource with the reason for it.
func (f *follower[T]) explain(ctx context.Context, err error) {
	u := &f.unserved
	if u.finding.Reason == syncstate.Unexplained || syncstate.Cause(err) != syncstate.Cause(u.err) || !time.Now().Before(u.checkAt) {
		began := f.directory.Now()
		u.finding = syncstate.Diagnose(ctx, f.link, f.link.Service.Kind, f.resource, err)
		u.finding.Began, u.checkAt = began, time.Now().Add(checkEvery*time.Duration(u.finding.Pages))
	}
	if u.tries, u.err = u.tries+1, err; ctx.Err() == nil && f.link.Context().Err() == nil {
		f.progress.SetUnserved(err, u.finding)
		f.consumer.stateChanged(watchlist.Unserved, err, u.graceOver)
	}
}

// attached is a running stream, as its tracker sees it.
type attached[T watchlist.Object] struct {
	Stream[T]
	link     *shardset.Link
	resource schema.GroupVersionResource
}

func (a attached[T]) Version(ctx context.Context) (string, error) {
	return a.link.Version(ctx, a.resource)
}
