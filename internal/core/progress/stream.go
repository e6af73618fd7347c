package progress

import (
	"context"
	"errors"
	"iter"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/shardwatch/shardwatch/internal/codec/pack"
	"github.com/shardwatch/shardwatch/internal/codec/wire"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Stream is a [watchlist.Stream], or something that wraps one.
type Stream[T watchlist.Object] interface {
	// Events yields values that are valid until the next.
	Events(context.Context) iter.Seq[*Event[T]]
	Controls
}

// Controls is what can be asked of a running stream.
type Controls interface {
	Refresh()
	RequestBookmark(version string)
}

// Event is a stream's. Its object comes in one of three forms: decoded, Raw or Packed.
type Event[T watchlist.Object] struct {
	watchlist.Event[T]
	Raw    *wire.Raw
	Packed *pack.Object
	// Saved is for an object of a snapshot. It says that an earlier process has seen it.
	Saved bool
	// Origin is set in a SnapshotEnd.
	Origin Origin
}

// Origin is where a snapshot comes from. It is zero for one that the shard has sent.
type Origin uint8

const (
	// FromFile is one that a wrapper has put together.
	FromFile Origin = iota + 1
	// FromFinding is an empty one, for a shard on which nothing binds the resource.
	FromFinding
)

// Pack returns the object as a packed one, or nil if it is past a limit or came decoded.
func (e *Event[T]) Pack(packer *pack.Packer) *pack.Object {
	if e.Packed == nil && e.Raw != nil {
		e.Packed = packer.Pack(e.Raw)
	}
	return e.Packed
}

// Decode returns the object as the server sent it. Call it only if the event has no Err.
func (e *Event[T]) Decode(codec *wire.Codec[T]) (obj T, err error) {
	switch {
	case e.Raw != nil:
		return codec.Decode(e.Raw.JSON)
	case e.Packed != nil:
		return Unpack(codec, e.Packed)
	}
	codec.SetKind(e.Object)
	return e.Object, nil
}

// Unpack decodes a packed object.
func Unpack[T watchlist.Object](codec *wire.Codec[T], packed *pack.Object) (obj T, err error) {
	err = packed.Expand(func(text []byte) (err error) {
		obj, err = codec.Decode(text)
		return err
	})
	return obj, err
}

// Direct passes on the events of a stream whose objects are of type S. That is T, or *wire.Raw for
// one that does not decode. It starts at a checkpoint, if that is not zero.
type Direct[T, S watchlist.Object] struct {
	*watchlist.Stream[S]
	Link *shardset.Link
	From watchlist.Checkpoint
	// Matches, if set, is a label selector that the server cannot apply. S must then be *wire.Raw, which has
	// the labels even of an object that does not decode.
	Matches func(key string, labels labels.Labels) bool
}

// Events is [watchlist.Stream.Resume].
func (s Direct[T, S]) Events(ctx context.Context) iter.Seq[*Event[T]] {
	return func(yield func(*Event[T]) bool) {
		var event Event[T]
		for e := range s.Resume(ctx, s.From) {
			s.Link.NoteKey(e.Key)
			event = Event[T]{Event: watchlist.Event[T]{
				Type: e.Type, Key: s.Link.Key(e.Key), UID: e.UID, Version: e.Version, State: e.State, Err: e.Err, Checksum: e.Checksum, Checkpoint: e.Checkpoint,
			}}
			event.Raw, _ = watchlist.Object(e.Object).(*wire.Raw)
			event.Object, _ = watchlist.Object(e.Object).(T)
			if s.Matches != nil && event.hasObject() && !s.Matches(event.Key, wire.Labels(event.Raw.Labels)) {
				event.hide()
			}
			if !yield(&event) {
				return
			}
		}
	}
}

func (e *Event[T]) hasObject() bool { return e.Key != "" && e.Err == nil }

// errHidden stands in for the object of a delete, so that consumers keep the last state that matched.
var errHidden = errors.New("the object does not match the label selector")

// hide takes an object out of its event. A new object then only advances the stream. Any other may have
// matched until now, so its event becomes a delete, which consumers ignore if they lack the object.
func (e *Event[T]) hide() {
	hidden := watchlist.Event[T]{Type: watchlist.Bookmark, Version: e.Version, Checkpoint: e.Checkpoint}
	if e.Type != watchlist.Added {
		hidden.Type, hidden.Key, hidden.UID, hidden.Err = watchlist.Deleted, e.Key, e.UID, &watchlist.Error{Phase: watchlist.PhaseDecode, Err: errHidden}
	}
	*e = Event[T]{Event: hidden}
}
