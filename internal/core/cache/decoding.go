package cache

import (
	"github.com/kcp-dev/logicalcluster/v3"

	"github.com/shardwatch/shardwatch/internal/core/dispatch"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/watchlist"
)

// decoding is a listener that wants decoded objects. With packing, a decode error is noticed only here. The listener must then
// receive the same events as it would without packing.
type decoding[T watchlist.Object] struct {
	cache  *Cache[T]
	wants  func(dispatch.Kind) bool
	handle func(dispatch.Note[T])
	// lastGood has the last state that the listener received, for each key whose current state does not decode. The value is
	// nil if the listener has received nothing for the key.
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

// orName returns an earlier state, or an object with only its name if that state does not decode either. That can be unnoticed
// until here, because notes that the listener does not want are not decoded.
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
