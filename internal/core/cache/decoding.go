package cache

import (
	"github.com/kcp-dev/logicalcluster/v3"

	"github.com/shardwatch/shardwatch/internal/core/dispatch"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/watchlist"
)

// decoding is one listener that wants objects. A packed one is found not to decode only
// here, and the listener must then hear what it would have without packing.
type decoding[T watchlist.Object] struct {
	cache  *Cache[T]
	wants  func(dispatch.Kind) bool
	handle func(dispatch.Note[T])
	// lastGood has, for each key whose present state does not decode, what the listener
	// heard last. That is nil if it has heard nothing.
	lastGood shrink.Map[string, *Entry[T]]
}

// Decoding returns a listener's function that calls handle with objects. It decodes only
// for the kinds of note that are wanted.
func (c *Cache[T]) Decoding(wants func(dispatch.Kind) bool, handle func(dispatch.Note[T])) func(dispatch.Note[*Entry[T]]) {
	return (&decoding[T]{cache: c, wants: wants, handle: handle}).take
}

func (d *decoding[T]) take(in dispatch.Note[*Entry[T]]) {
	out := dispatch.Note[T]{Key: in.Key, Kind: in.Kind, Initial: in.Initial, Inferred: in.Inferred, Object: in.Object.object}
	if in.Object.packed == nil {
		if in.Old != nil {
			out.Old = in.Old.object
		}
		d.handle(out)
		return
	}
	removal := in.Kind.IsRemoval()
	if last, skipped := d.lastGood.M[in.Key]; skipped {
		d.lastGood.Delete(in.Key)
		in.Old = last
		if last == nil && removal {
			return
		} else if last == nil {
			out.Kind = dispatch.Add
		}
	}
	if !d.wants(out.Kind) {
		return
	}

	var err *trouble.Error
	switch out.Object, err = d.cache.read(in.Object); {
	case err != nil && removal:
		out.Object, out.Inferred = d.orName(in.Key, in.Old), true
	case err != nil:
		d.lastGood.Put(in.Key, in.Old)
		return
	case out.Kind == dispatch.Update && in.Old == in.Object:
		out.Old = out.Object
	case out.Kind == dispatch.Update:
		out.Old = d.orName(in.Key, in.Old)
	}
	d.handle(out)
}

// orName returns an earlier state or, if that does not decode either, an object that has
// only its name. The listener did not want the note that would have shown that.
func (d *decoding[T]) orName(key string, earlier *Entry[T]) T {
	if earlier != nil {
		if obj, err := d.cache.unpack(earlier); err == nil {
			return obj
		}
	}
	obj := d.cache.config.Codec.New()
	cluster, namespace, name := keys.Split(key)
	obj.SetAnnotations(map[string]string{logicalcluster.AnnotationKey: cluster})
	obj.SetNamespace(namespace)
	obj.SetName(name)
	return obj
}
