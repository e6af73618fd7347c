package watchlist

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// Object is a pointer to an API type: a generated struct,
// *unstructured.Unstructured or *metav1.PartialObjectMetadata.
type Object interface {
	metav1.Object
	runtime.Object
}

// EventType says what an [Event] means, and which of its fields are set. Later
// releases may add types, as they may add states and phases: ignore those that
// you do not know.
type EventType string

const (
	// SnapshotBegin starts a snapshot. SnapshotEnd or SnapshotAbort follows,
	// unless the stream ends first.
	SnapshotBegin EventType = "SnapshotBegin"
	// SnapshotEnd completes a snapshot, at Version if the server gave one.
	SnapshotEnd EventType = "SnapshotEnd"
	// SnapshotAbort withdraws every event since SnapshotBegin.
	SnapshotAbort EventType = "SnapshotAbort"
	// Added has Key, UID, Version and Object.
	Added EventType = "Added"
	// Modified has Key, UID, Version and Object.
	Modified EventType = "Modified"
	// Deleted has Key, UID and Version, and the object's last state as Object.
	// If that did not decode, Object is nil and Err says why.
	Deleted EventType = "Deleted"
	// Skipped has the Key, UID and Version of an object that exists but does not
	// decode or is past a limit, and the cause as Err. Keep its last good state.
	Skipped EventType = "Skipped"
	// Bookmark says that the stream has caught up to Version.
	Bookmark EventType = "Bookmark"
	// WatchOpened says that changes now arrive, first those that were missed and then the new ones.
	WatchOpened EventType = "WatchOpened"
	// WatchClosed says that no change arrives until the next WatchOpened. None is lost,
	// and servers close watches routinely, so the State need not change.
	WatchClosed EventType = "WatchClosed"
	// Dropped says that the resource has been unserved for the whole of
	// [Limits.UnservedGrace], and that the stream has given up its last
	// snapshot. The objects may still exist: a wrong version and a gateway give a
	// 404 too. An informer finds out why before it deletes anything.
	Dropped EventType = "Dropped"
	// Status has State, and comes when that changes and after each failed
	// attempt, whose cause is Err.
	Status EventType = "Status"
)

// Event is one step of a [Stream].
type Event[T Object] struct {
	Type EventType
	// Key is kcp's key, cluster|namespace/name, without the parts that are empty.
	Key string
	UID types.UID
	// Object belongs to the consumer. As with client-go's typed clients, only an
	// unstructured object keeps its kind and apiVersion.
	Object  T
	Version string
	State   State
	// Err is nil or an *[Error].
	Err error
	// Checksum is an opaque hash of Object as the server sent it, or zero with no Object.
	// Compare it only at the same UID and Version: a new schema's defaults change an
	// object without changing those. Two encodings of one content differ in it too.
	Checksum uint32
	// Checkpoint is where [Stream.Resume] can go on after this event. It is set in
	// each object's event and Bookmark outside a snapshot. That of a SnapshotEnd
	// replaces all before it, even if it is zero because the server gave no version.
	Checkpoint Checkpoint
}

// State says whether a stream has a snapshot, and whether it receives changes.
type State string

const (
	// Syncing is a stream that waits for a snapshot, with nothing wrong so far.
	// Every stream starts here.
	Syncing State = "Syncing"
	// Synced is a stream that has a snapshot and follows the changes since.
	Synced State = "Synced"
	// Unserved is a stream whose endpoint does not serve the resource now. In
	// kcp that is normal until a workspace on the shard binds the export.
	Unserved State = "Unserved"
	// Failing is a stream that has no snapshot, and whose last attempt failed.
	Failing State = "Failing"
	// Stale is a stream that has a snapshot but cannot follow the changes.
	Stale State = "Stale"
	// Stopped is a stream that has ended. A stream does not send this itself; an
	// informer reports it for a shard that it no longer watches.
	Stopped State = "Stopped"
)
