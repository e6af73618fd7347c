package place

import (
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
)

// rememberedWrites is how many of the factory's own writes are kept. One that is
// forgotten too early costs a request, and nothing else.
const rememberedWrites = 4096

// Write is a request of the factory's own that a shard has carried out.
type Write struct {
	Cluster string
	Shard   *shardset.Shard
	UID     types.UID
	// Version is that of the object in the answer, if there was one.
	Version string
	// Deleted says that the write ended the object: it was a delete that nothing
	// delays, or it removed the last finalizer.
	Deleted bool
}

// writes has locks of its own.
type writes struct {
	shards  *lru.Cache // objectVersion to *shardset.Shard
	deletes *lru.Cache // types.UID to nothing
}

type objectVersion struct {
	uid     types.UID
	version string
}

// NoteWrite records on which shard a write happened. If the write removed its object, it also records that this removal is a
// real delete.
func (d *Directory) NoteWrite(w Write) {
	if w.UID == "" {
		return
	}
	if w.Version != "" {
		d.writes.shards.Add(objectVersion{w.UID, w.Version}, w.Shard)
	}
	d.SeenOn(w.Cluster, w.Shard)
	if w.Deleted {
		d.writes.deletes.Add(w.UID, nil)
		d.mu.RLock()
		defer d.mu.RUnlock()
		if ws := d.workspaces.M[w.Cluster]; ws != nil {
			d.touch(ws)
		}
	}
}

// WasDeleted reports whether the factory itself has deleted an object.
func (d *Directory) WasDeleted(uid types.UID) bool {
	_, found := d.writes.deletes.Get(uid)
	return found
}

// WrittenOn returns the shard that gave an object a version, if the factory made
// that write itself, and otherwise nil.
func (d *Directory) WrittenOn(uid types.UID, version string) *shardset.Shard {
	value, _ := d.writes.shards.Get(objectVersion{uid, version})
	shard, _ := value.(*shardset.Shard)
	return shard
}
