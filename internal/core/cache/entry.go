package cache

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"sync/atomic"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/internal/codec/pack"
	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/leaf/weigh"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Entry is one state of one object. Only inherited and unpacked change.
type Entry[T watchlist.Object] struct {
	// One of these is set. The store never has an entry with a failure. A read needs only the
	// first two, so they are side by side in memory.
	object  T
	packed  *pack.Object
	failure *watchlist.Error

	key      string
	uid      types.UID
	version  string
	checksum uint32
	// inherited is true if an earlier process has seen the object, and this one has not put it into the store yet. The
	// workspace's lock guards it.
	inherited bool
	// unpacked is the packed object, while its cluster is in use.
	unpacked atomic.Pointer[T]
	// sentLabels are the server's, if a transform has changed them.
	sentLabels labels.Set
}

// State returns the object's UID and resource version.
func (e *Entry[T]) State() (types.UID, string) { return e.uid, e.version }

// Key returns the object's key.
func (e *Entry[T]) Key() string { return e.key }

// labels returns the object's labels as the server sent them, before any transform.
func (e *Entry[T]) labels() labels.Labels {
	switch {
	case e.packed != nil:
		return e.packed.Labels
	case e.sentLabels != nil:
		return e.sentLabels
	}
	return labels.Set(e.object.GetLabels())
}

// entryOverhead is about what an entry and its places in two maps take, and packedOverhead what a
// packed object takes beside its data.
const entryOverhead, packedOverhead = 200, 120

func (e *Entry[T]) weigh() int {
	if e.packed == nil {
		return len(e.key) + entryOverhead + weigh.Value(e.object)
	}
	size := len(e.key) + entryOverhead + packedOverhead + cap(e.packed.Data)
	if obj := e.unpacked.Load(); obj != nil {
		size += weigh.Value(*obj)
	}
	return size
}

// unpack returns an entry's object. It decodes, transforms and compacts a packed object, as a reader does for one that is not
// packed.
func (c *Cache[T]) unpack(e *Entry[T]) (obj T, err error) {
	if e.packed == nil {
		return e.object, nil
	}
	if kept := e.unpacked.Load(); kept != nil {
		return *kept, nil
	}
	if obj, err = progress.Unpack(c.config.Codec, e.packed); err == nil {
		obj, err = c.transform(obj)
	}
	if err == nil && c.config.Compact {
		obj.SetManagedFields(nil)
	}
	if err == nil && c.keepsUnpacked(e.key) {
		e.unpacked.Store(new(obj))
	}
	return obj, err
}

func (c *Cache[T]) keepsUnpacked(key string) bool {
	return !c.config.Pack && c.config.InUse != nil && c.config.InUse(keys.Cluster(key))
}

// PackUnused frees the decoded objects of the clusters that are no longer in use.
func (c *Cache[T]) PackUnused() {
	for _, cluster := range c.workspaces.names() {
		if !c.config.InUse(cluster) {
			for _, e := range c.Store.List(store.InCluster(cluster)) {
				e.unpacked.Store(nil)
			}
		}
	}
}

func (c *Cache[T]) transform(obj T) (_ T, err error) {
	if c.hooks.Transform == nil {
		return obj, nil
	}
	cluster := logicalcluster.From(obj)
	if obj, err = c.hooks.Transform(obj); err != nil {
		return obj, fmt.Errorf("transform: %w", err)
	}
	if cluster != "" && logicalcluster.From(obj) != cluster { // Without it, nobody could tell the object's workspace.
		obj.SetAnnotations(labels.Merge(obj.GetAnnotations(), labels.Set{logicalcluster.AnnotationKey: cluster.String()}))
	}
	return obj, nil
}

func (c *Cache[T]) decodeError(shard, key string, cause error) *watchlist.Error {
	return &watchlist.Error{Shard: shard, Resource: c.config.Resource, Phase: watchlist.PhaseDecode, Err: fmt.Errorf("%s: %w", key, cause)}
}

// read is like unpack, but also has a failure logged and reported in the status.
func (c *Cache[T]) read(e *Entry[T]) (T, *trouble.Error) {
	obj, err := c.unpack(e)
	if err != nil {
		c.reviewLater(nil, review{cluster: keys.Cluster(e.key), unreadable: e.key})
		return *new(T), &trouble.Error{Reason: trouble.Undecodable, Err: printable.Error(fmt.Errorf("%s %q: %w", c.Tracker.Name, e.key, err))}
	}
	return obj, nil
}

// reportUnreadable needs the workspace's lock, under which the object cannot be replaced by
// one that decodes.
func (c *Cache[T]) reportUnreadable(ws *workspace[T], key string) {
	for _, held := range ws.copies {
		e, stream := held.entries.M[key], held.reader.progress
		if e == nil || e.packed == nil {
			continue
		}
		if _, cause := c.unpack(e); cause != nil {
			if err := c.decodeError(stream.Shard.Name, key, cause); !stream.Skips(key, err) {
				stream.Skip(key, err)
				c.config.Shared.Log().Error(err, "Skipped a packed object that does not decode")
			}
		}
	}
}

// sameContent also holds for one object that came as protobuf and as JSON, whose
// decoders differ in details such as nil and empty slices.
func (c *Cache[T]) sameContent(a, b *Entry[T]) bool {
	objA, errA := c.unpack(a)
	objB, errB := c.unpack(b)
	return errA == nil && errB == nil && SameContent(objA, objB)
}

// SameContent reports whether two objects are equal, or have the same JSON.
func SameContent[T watchlist.Object](a, b T) bool {
	if reflect.DeepEqual(a, b) {
		return true
	}
	textA, errA := json.Marshal(a)
	textB, errB := json.Marshal(b)
	return errA == nil && errB == nil && bytes.Equal(textA, textB)
}
