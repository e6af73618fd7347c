package merge

import (
	"context"
	"errors"
	"slices"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
	"github.com/shardwatch/shardwatch/internal/syncstate"
	"github.com/shardwatch/shardwatch/watchlist"
)

// BindingsConfig is what [Bindings] needs.
type BindingsConfig struct {
	// Name is the watch's in the status.
	Name string
	// Open makes a stream of one resource, with objects of the example's type.
	Open func(link *shardset.Link, resource schema.GroupVersionResource, example watchlist.Object) (Stream[watchlist.Object], error)
	// Marker is what stands for a workspace, if the user has chosen that.
	Marker *Marker
	// OnReady hears of each change to a ready binding, after a shard's snapshot.
	OnReady func(*shardset.Shard)
}

// Marker is a resource whose objects stand for their workspaces.
type Marker struct {
	Resource schema.GroupVersionResource
	Example  watchlist.Object
	Ready    func(watchlist.Object) bool
}

// Bindings carries the APIBindings of all shards into the directory, which keeps
// them. An endpoint of the kind [shardset.Lifecycle] has none, and there each
// LogicalCluster stands in for one.
type Bindings struct {
	Tracker *syncstate.Tracker

	ctx    context.Context
	cancel context.CancelFunc
	shared *syncstate.Shared
	config BindingsConfig
	sink   *directory.BindingWatch
}

// NewBindings returns a watch that runs until ctx ends or Stop is called. Only one
// may run for a directory at a time.
func NewBindings(ctx context.Context, shared *syncstate.Shared, config BindingsConfig) *Bindings {
	b := &Bindings{shared: shared, config: config, sink: shared.Directory.WatchBindings()}
	b.ctx, b.cancel = context.WithCancel(ctx)
	b.Tracker = syncstate.New(b.ctx, shared, config.Name, shardset.Bindings, syncstate.Hooks{})
	return b
}

// SetShards is as [Cache.SetShards].
func (b *Bindings) SetShards(source shardset.State) (launch func()) {
	joined := b.Tracker.SetShards(source)
	return func() {
		for _, p := range joined {
			b.shared.Running.Go((&bindingReader{bindings: b, progress: p, known: new(shrink.Map[string, directory.Binding])}).run)
		}
	}
}

// Stop ends the streams. The directory keeps what it has learnt.
func (b *Bindings) Stop() { b.cancel() }

// Discard ends the streams, and makes the directory forget the bindings.
func (b *Bindings) Discard() {
	b.cancel()
	b.sink.Close()
}

// bindingReader reads one shard's bindings, on a goroutine of its own.
type bindingReader struct {
	bindings *Bindings
	progress *syncstate.Progress
	service  shardset.Service

	known   *shrink.Map[string, directory.Binding] // by key
	staged  *shrink.Map[string, directory.Binding] // nil except during a snapshot
	skipped map[string]error                       // of the snapshot
	// resources is the last binding's. Most have the same, and then share it.
	resources []directory.Resource
}

func (r *bindingReader) run() {
	r.progress.Begin()
	defer r.progress.End()
	shared := r.bindings.shared
	(&follower[watchlist.Object]{consumer: r, progress: r.progress, directory: shared.Directory, log: shared.Log()}).run(r.bindings.ctx)
}

func (r *bindingReader) open(link *shardset.Link) (stream Stream[watchlist.Object], resource schema.GroupVersionResource, err error) {
	r.service, r.staged = link.Service, nil
	resource, example := shardset.Bindings, watchlist.Object(new(apisv1alpha2.APIBinding))
	if link.Service.Kind == shardset.Lifecycle {
		resource, example = shardset.LogicalClusters, new(metav1.PartialObjectMetadata)
	}
	if m := r.bindings.config.Marker; m != nil {
		if _, isBinding := m.Example.(*apisv1alpha2.APIBinding); !isBinding && link.Service.SeesMoves() {
			return nil, m.Resource, errors.New("on a shard or an export's virtual workspace, only an APIBinding of v1alpha2 can be the marker of a workspace")
		}
		resource, example = m.Resource, m.Example
	}
	if err = link.Refused; err == nil {
		stream, err = r.bindings.config.Open(link, resource, example)
	}
	return stream, resource, err
}

func (r *bindingReader) setFollowing(following bool) {
	r.bindings.sink.SetFollowing(r.progress.Shard, following)
}

func (r *bindingReader) stateChanged(watchlist.State, error, bool) {}

func (r *bindingReader) handle(event watchlist.Event[watchlist.Object]) {
	sink, shard := r.bindings.sink, r.progress.Shard
	switch event.Type {
	case watchlist.SnapshotBegin:
		r.staged, r.skipped = new(shrink.Map[string, directory.Binding]), map[string]error{}
	case watchlist.SnapshotAbort:
		r.staged = nil
	case watchlist.SnapshotEnd:
		byCluster := map[string][]directory.Binding{}
		for key, b := range r.staged.M {
			byCluster[keys.Cluster(key)] = append(byCluster[keys.Cluster(key)], b)
		}
		r.known, r.staged = r.staged, nil
		sink.Replace(shard, byCluster)
		r.progress.Snapshotted(event.Version, len(r.known.M), r.skipped)
	case watchlist.Bookmark:
		r.progress.PassedOver(event.Version, "", nil)
	default:
		r.change(event)
	}
}

func (r *bindingReader) change(event watchlist.Event[watchlist.Object]) {
	b, ours := r.read(event)
	var skipped error
	if event.Type == watchlist.Skipped {
		skipped = event.Err
	}
	target := r.known
	if r.staged != nil {
		target = r.staged
	}
	if ours && event.Type != watchlist.Deleted {
		target.Put(event.Key, b)
	} else {
		target.Delete(event.Key)
	}
	if r.staged != nil {
		if delete(r.skipped, event.Key); skipped != nil {
			r.skipped[event.Key] = skipped
		}
		return
	}

	sink, shard, cluster := r.bindings.sink, r.progress.Shard, keys.Cluster(event.Key)
	if ours && event.Type != watchlist.Deleted {
		sink.Put(cluster, shard, b)
	} else {
		b.Protected = b.Protected && ours // One that turns out to be another export's has not moved.
		sink.Delete(cluster, shard, b)
	}
	r.progress.Advanced(event.Version, len(r.known.M), event.Key, skipped)
	if b.Ready && event.Type != watchlist.Deleted {
		r.bindings.config.OnReady(shard)
	}
}

// read returns an event's binding, and whether it is one of this service's. For
// one that does not decode, that is its last good state.
func (r *bindingReader) read(event watchlist.Event[watchlist.Object]) (b directory.Binding, ours bool) {
	if event.Err != nil {
		if b, ours = r.known.M[event.Key]; event.Type == watchlist.Deleted {
			b.Version = "" // Whether it was a move cannot be seen.
		}
		return b, ours
	}
	if m := r.bindings.config.Marker; m != nil {
		defer func() { b.Ready = b.Ready && ours && m.Ready(event.Object) }()
	}
	binding, isBinding := event.Object.(*apisv1alpha2.APIBinding)
	if !isBinding {
		return directory.MemberOf(event.Object), true
	}
	if b = directory.BindingOf(binding); slices.Equal(b.Resources, r.resources) {
		b.Resources = r.resources
	}
	if r.resources = b.Resources; r.service.Kind == shardset.Export {
		b.Claims = directory.ClaimsOf(binding)
	}
	return b, r.service.Owns(binding)
}
