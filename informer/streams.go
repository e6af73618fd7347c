package informer

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/internal/codec/wire"
	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/saved"
	"github.com/shardwatch/shardwatch/watchlist"
)

// This file makes the streams of the informers and of the markers.

func newStream[T watchlist.Object](client *watchlist.Client, resource schema.GroupVersionResource, o options, limits watchlist.Limits) (*watchlist.Stream[T], error) {
	return watchlist.New[T](client, resource, watchlist.WithLimits(limits),
		watchlist.WithLabelSelector(o.labels), watchlist.WithFieldSelector(o.fields),
		watchlist.WithKind(o.kind), watchlist.WithType(o.example))
}

// openStream returns a stream that decodes as it reads, unless the objects are packed, saved, or selected on the client. The
// caller fills in all of wrapper except its Stream. Its Shelf is nil without a saved cache.
func openStream[T watchlist.Object](wrapper *saved.Stream[T], o options, limits watchlist.Limits) (progress.Stream[T], error) {
	client := wrapper.Link.Streams
	if !o.pack && wrapper.Shelf == nil && wrapper.Matches == nil {
		stream, err := newStream[T](client, wrapper.Resource, o, limits)
		return progress.Direct[T, T]{Stream: stream, Link: wrapper.Link}, err
	}
	o.example = &wire.Raw{Of: wrapper.Codec.New()}
	var err error
	wrapper.Stream, err = newStream[*wire.Raw](client, wrapper.Resource, o, limits)
	if wrapper.Shelf == nil {
		return wrapper.Direct, err
	}
	return wrapper, err
}

func (i *Informer[T]) open(shard *shardset.Shard, link *shardset.Link) (progress.Stream[T], error) {
	o := i.options
	o.pack = i.cache.Packs()
	o.selection = i.spelt
	return openStream(&saved.Stream[T]{
		Shelf: i.saved.shelf, Packer: &i.saved.packer, Shard: shard, Resource: i.tracker().Resource, Codec: i.codec,
		Direct: progress.Direct[T, *wire.Raw]{Link: link, Matches: i.filter.localSelector()},
		Keeps:  i.filter.keeps, Selects: i.options.selection != selection{},
		Vanished: func(event *progress.Event[T]) { i.cache.Remember(shard, event) }, Holds: i.cache.Holds, Witnesses: &i.factory.witnesses,
	}, o, i.factory.options.limits)
}

func (f *Factory) openMarkers(shard *shardset.Shard, link *shardset.Link, resource schema.GroupVersionResource, example watchlist.Object) (progress.Stream[watchlist.Object], *wire.Codec[watchlist.Object], error) {
	codec, err := wire.NewCodec[watchlist.Object](example, "", 0)
	if err != nil {
		return nil, nil, err
	}
	vanished := func(event *progress.Event[watchlist.Object]) {
		if obj, err := event.Decode(codec); event.Err == nil && err == nil {
			f.directory.Remember(shard, keys.Cluster(event.Key), obj, event.Type == watchlist.Deleted)
		}
	}
	stream, err := openStream(&saved.Stream[watchlist.Object]{
		Shelf: f.markers.shelf, Packer: &f.markers.packer, Shard: shard, Direct: progress.Direct[watchlist.Object, *wire.Raw]{Link: link}, Resource: resource, Codec: codec,
		Witnesses: &f.witnesses, IsMarkers: true,
		Vanished: vanished, Holds: func(key string) bool { return f.directory.Holds(key) || f.workspaceEvents.Owes(keys.Cluster(key)) },
	}, options{example: example}, f.ownLimits())
	return stream, codec, err
}
