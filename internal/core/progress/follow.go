package progress

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/watchlist"
)

// checkEvery is how long a finding about an unserved resource stands, for each
// page of bindings that it took.
const checkEvery = 5 * time.Second

// Consumer takes one shard's events. Its methods are called one at a time.
type Consumer[T watchlist.Object] interface {
	// Open makes the stream for a new link, and names its resource.
	Open(*shardset.Link) (Stream[T], schema.GroupVersionResource, error)
	// Handle gets the objects, the bookmarks and the bounds of snapshots, and reports them to the [Progress].
	Handle(*Event[T])
	// Failed is called for each attempt that has failed.
	Failed(error)
	// Close is the last call.
	Close()
}

// Follow starts a goroutine that keeps a stream running on a shard's present link, until the
// shard is removed or the tracker stops.
func Follow[T watchlist.Object](p *Progress, consumer Consumer[T]) {
	p.tracker.shared.Running.Go((&follower[T]{Progress: p, consumer: consumer}).run)
}

type attached struct {
	Controls
	link     *shardset.Link
	resource schema.GroupVersionResource
}

type follower[T watchlist.Object] struct {
	*Progress
	consumer Consumer[T]
	unserved unserved
}

// unserved is what is known about a run of attempts that found the resource unserved.
type unserved struct {
	err       error // of the last try; nil before the first
	finding   Finding
	checkAt   time.Time // when the finding is too old
	graceOver bool
}

func (f *follower[T]) run() {
	t := f.tracker
	if f.predecessor != nil {
		<-f.predecessor // Its last events come first.
	}
	f.mu.Lock()
	t.shared.OnStatus(t, f.copyStatus())
	f.mu.Unlock()

	for t.ctx.Err() == nil && !f.Shard.Removed() {
		f.followLink(f.Shard.Link())
	}
	f.consumer.Close()

	f.mu.Lock()
	f.stream, f.status.Objects = nil, 0
	f.mu.Unlock()
	f.setState(watchlist.Stopped, nil, nil)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ending[f.Shard.Name] == f.Progress {
		delete(t.ending, f.Shard.Name)
	}
	close(f.done)
}

func (f *follower[T]) followLink(link *shardset.Link) {
	ctx, cancel := context.WithCancel(f.tracker.ctx)
	defer cancel()
	defer context.AfterFunc(link.Context(), cancel)()
	defer func() {
		if f.Shard.Link() == link && !f.Shard.Removed() {
			<-f.tracker.ctx.Done() // The factory is stopping, and the link has heard of that first.
		}
	}()

	stream, resource, err := f.consumer.Open(link)
	if err != nil {
		f.report(watchlist.Failing, &watchlist.Error{Shard: f.Shard.Name, Resource: resource, Phase: watchlist.PhaseConnect, Err: err})
		<-ctx.Done()
		return
	}
	f.mu.Lock()
	f.stream = &attached{stream, link, resource}
	f.mu.Unlock()
	f.report(watchlist.Syncing, nil)
	for event := range stream.Events(klog.NewContext(ctx, f.tracker.shared.Log())) {
		// Closing the link's connections fails the stream, which is no news.
		if link.Context().Err() != nil {
			return
		}
		if event.Err != nil {
			f.complete(event.Err, link)
		}
		switch {
		case event.Type == watchlist.WatchOpened, event.Type == watchlist.WatchClosed:
		case event.Type == watchlist.Dropped:
			f.unserved.graceOver, f.unserved.checkAt = true, time.Time{}
			f.explain(ctx, f.unserved.err)
		case event.Type != watchlist.Status:
			f.consumer.Handle(event)
		case event.State != watchlist.Unserved:
			f.report(event.State, event.Err)
		case f.unserved.err == nil:
			// One 404 can come from a replica that is starting.
			f.unserved.err = event.Err
			f.setState(event.State, event.Err, nil)
		default:
			f.explain(ctx, event.Err)
		}
	}
}

// complete adds to a stream's error what only the factory knows.
func (f *follower[T]) complete(err error, link *shardset.Link) {
	failure, ok := errors.AsType[*watchlist.Error](err)
	if !ok {
		return
	}
	failure.Shard = f.Shard.Name
	verb := "list"
	if failure.Phase == watchlist.PhaseWatch || failure.Phase == watchlist.PhaseWatchList {
		verb = "watch"
	}
	failure.Err = link.AddMissingRight(failure.Err, verb)
}

func (f *follower[T]) report(state watchlist.State, err error) {
	f.unserved = unserved{}
	f.setState(state, err, nil)
	if err != nil {
		f.consumer.Failed(err)
	}
}

// explain reports an unserved resource with the reason for it. If nothing on the shard binds the
// resource, that is as good as an empty snapshot. Objects that are cached first get the unserved grace.
func (f *follower[T]) explain(ctx context.Context, err error) {
	f.mu.Lock()
	stream, early, objects := f.stream, f.pollEarly, f.status.Objects
	f.pollEarly = false
	f.mu.Unlock()

	u := &f.unserved
	if early || u.finding.Reason == trouble.Unexplained || Cause(err) != Cause(u.err) || !time.Now().Before(u.checkAt) {
		u.finding = Diagnose(ctx, stream.link, stream.link.Service.Kind, stream.resource, err)
		u.checkAt = time.Now().Add(checkEvery * time.Duration(u.finding.pages))
		if ctx.Err() != nil || stream.link.Context().Err() != nil {
			return
		}
		if u.finding.Reason == trouble.NotBound && !f.tracker.shared.Strict && (objects == 0 || u.graceOver) {
			f.consumer.Handle(&Event[T]{Event: watchlist.Event[T]{Type: watchlist.SnapshotBegin}})
			f.consumer.Handle(&Event[T]{Event: watchlist.Event[T]{Type: watchlist.SnapshotEnd, Version: u.finding.Version.String()}, Origin: FromFinding})
		}
	}
	u.err = err
	if failure, ok := errors.AsType[*watchlist.Error](err); ok {
		explained := *failure
		explained.Err = fmt.Errorf("%w: %s", failure.Err, u.finding.Detail)
		err = &explained
	}
	f.setState(watchlist.Unserved, err, new(u.finding))
}
