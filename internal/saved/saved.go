// Package saved makes a stream start from a saved cache, and keeps that up to date. The cache
// itself is behind interfaces, so that only the importers of package disk link its database.
//
// A [File] has a [Shelf] for each informer and one for the markers, and that a [Log] for each shard. A log holds
// what the shard's stream has sent, before any transform.
package saved

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/internal/codec/pack"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Secrets are saved only on request.
var Secrets = schema.GroupResource{Resource: "secrets"}

// File is safe for concurrent use, as are its shelves and logs.
type File interface {
	// Claim returns the shelf with that name, or one like it if that is in use. It returns
	// nil for a resource that is not to be saved.
	Claim(name string, resource schema.GroupResource) Shelf
	// Flush writes what has changed, and logs trouble that is new.
	Flush(klog.Logger)
	Status() Status
}

// Status is described by the public type.
type Status struct {
	LastSave time.Time
	Err      error
	Damage   error
}

// Shelf is what one informer has saved, or the markers of one factory.
type Shelf interface {
	// URLs returns those of the shards that have a log.
	URLs() []string
	// Open returns a shard's log, and what it holds. That is zero if the log is new or
	// cannot be used. held reports whether a removal may still turn out to be a move.
	Open(url string, packer *pack.Packer, held func(key string) bool) (Log, Contents)
	// Release ends the claim. Logs that are opened afterwards hold and change nothing.
	Release()
}

// Record is one state of one object.
type Record struct {
	Key string
	UID types.UID
	// Version is empty for the state from a delete event. A marker's tells a move from an unbind.
	Version  string
	Checksum uint32
	// Left says that it has left the shard, and that handlers have yet to hear of that.
	Left bool
	// Object is nil if it was past a limit.
	Object *pack.Object
}

// Position is how far a log has come.
type Position struct {
	Checkpoint watchlist.Checkpoint
	// Version is one up to which the stream has sent every change.
	Version string
	// Origin stands for the user and the identity with which the objects were read.
	Origin string
	// LastDelete is the last that a watch has sent since the log's snapshot, or zero.
	LastDelete Change
}

// Change names one event of a shard. Files have these field names.
type Change struct {
	Key     string    `json:"key"`
	UID     types.UID `json:"uid"`
	Version string    `json:"version"`
}

// Contents is all that a log holds.
type Contents struct {
	Position
	Records map[string]*Record
}

// Batch is changes that are saved together or not at all.
type Batch struct {
	Position
	// Whole says that Puts is all that the log is to hold, beside the removals that are held.
	Whole bool
	// Puts come before Removes.
	Puts    []*Record
	Removes []string
}

// Log is one shard's objects.
type Log interface {
	// Add does not block, and keeps the records but not the slices. If the log held
	// nothing, the first batch must be Whole.
	Add(Batch)
	// Close lets the next flush write the last changes. Without keep, the log is deleted once
	// it has no removal that is held.
	Close(keep bool)
}
