package informer

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/shardwatch/shardwatch/internal/core/dispatch"
	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Status is what a factory knows of its source, informers and shards.
type Status struct {
	Source    SourceStatus     `json:"source"`
	Resources []ResourceStatus `json:"resources"`
	// Workspaces is the factory's own watch of which workspaces each shard has. Its objects are APIBindings on an
	// export's endpoints, and otherwise LogicalClusters. While it fails on a shard, deletes there can be held.
	Workspaces ResourceStatus `json:"workspaces"`
	// Controllers lists the running controllers of package controller.
	Controllers []ControllerStatus `json:"controllers,omitzero"`
	// Replicas is nil without [WithReplicas].
	Replicas *ReplicaStatus `json:"replicas,omitzero"`
	// SavedCache is nil without [WithSavedCache].
	SavedCache *SavedCacheStatus `json:"savedCache,omitzero"`
}

// SourceStatus is the state of a factory's source of shards.
type SourceStatus struct {
	// Answered is true once the source has reported a list of endpoints.
	Answered bool `json:"answered"`
	// Endpoints is the number of endpoints in the source's last list. If it is zero, informers are synced and empty.
	Endpoints int `json:"endpoints"`
	// Err is the source's last failure. It is nil again once the source reports a list of endpoints.
	Err error `json:"error,omitzero"`
}

// ResourceStatus is the state of one informer.
type ResourceStatus struct {
	// Resource names the informer, such as widgets.v1.demo.example. Further informers of the same resource get the suffixes #2,
	// #3 and so on.
	Resource string `json:"resource"`
	Synced   bool   `json:"synced"`
	// Missing names the shards that have not yet reported which objects they have.
	Missing  []string `json:"missing,omitzero"`
	Handlers int      `json:"handlers"`
	// Backlog is the number of events that wait for handlers.
	Backlog int           `json:"backlog"`
	Shards  []ShardStatus `json:"shards"`
	// HeldDeletes is the number of cached objects that have left their shard, and
	// are kept until it is known whether they were deleted or have moved.
	HeldDeletes int `json:"heldDeletes"`
	// HeldMessage explains why one of those deletes is held, in text for people.
	HeldMessage string `json:"heldMessage,omitzero"`
	// CacheBytes is an estimate of the heap that the objects take, from a sample. It does not count indexes, or the data that
	// WithCompaction shares between objects.
	CacheBytes int64 `json:"cacheBytes,omitzero"`
}

// ShardStatus is the state of one informer on one shard.
type ShardStatus struct {
	Shard    string          `json:"shard"`
	URL      string          `json:"url"`
	Resource string          `json:"resource"`
	State    watchlist.State `json:"state"`
	// Since is when State began.
	Since time.Time `json:"since"`
	// Err is the last attempt's *watchlist.Error, while State is Unserved, Failing or Stale. Otherwise it names an object that
	// is skipped because it exceeds a limit, if there is one.
	Err error `json:"error,omitzero"`
	// Version is the shard's resource version that the cache has reached.
	Version string `json:"version,omitzero"`
	// LastProgress is the time of the last snapshot, event or bookmark. A healthy watch
	// of a quiet resource can go for minutes with none.
	LastProgress time.Time `json:"lastProgress,omitzero"`
	// Objects counts the objects on the shard, including those that are hidden by a copy on another shard.
	Objects int `json:"objects"`
	// Skipped has the error of each skipped object, by key. An object is skipped if it does not decode, fails in a transform,
	// or exceeds a limit.
	Skipped map[string]error `json:"skipped,omitempty"`
	// Events counts the changes received by watches. The objects of snapshots are not counted.
	Events uint64 `json:"events"`
	// Retries counts the attempts that failed, or that found that the resource is not served.
	Retries uint64 `json:"retries"`
	// Snapshots counts the completed snapshots.
	Snapshots uint64 `json:"snapshots"`
	// Reason is the category of Err. Its Advice says what to do.
	Reason Reason `json:"reason,omitzero"`
	// DeletesUnchecked is true if the factory does not ask this endpoint whether a delete is part of a move. That applies to
	// the cache server, a single workspace, an initializer's or terminator's endpoint, and any endpoint with WithMoveGrace(0).
	// If a source mixes the endpoints of several exports, it also applies to all but one export.
	DeletesUnchecked bool `json:"deletesUnchecked,omitzero"`
	// LeftOut is true if the source no longer names the shard. The shard is still watched, and its objects stay cached, for as
	// long as it may have workspaces.
	LeftOut bool `json:"leftOut,omitzero"`
	// Resumed is true if the first objects came from the saved cache, with no snapshot.
	Resumed bool `json:"resumed,omitzero"`
	// KCPName is the name of the Shard object, for an endpoint that kcp gives only by its URL. It is set only if the factory
	// may list the Shards in the root workspace. [Factory.Status] starts the lookup, so only later calls return the name. It is
	// empty in OnStatus.
	KCPName string `json:"kcpName,omitzero"`
}

// Status returns the current state. Informers are in the order in which they were created, and shards are sorted by name.
func (f *Factory) Status() Status {
	f.findShardNames()
	f.mu.Lock()
	status := Status{Source: SourceStatus{Answered: f.shards.Answered, Endpoints: f.shards.Named, Err: f.shards.Err}}
	f.mu.Unlock()
	status.Resources = convert(f.members(), func(m member) ResourceStatus { return f.withShardNames(m.Status()) })
	status.Workspaces = f.withShardNames(resourceStatus(f.directory.Markers))
	status.Controllers = f.controllers.statuses()
	if f.replica != nil {
		status.Replicas = f.replica.status()
	}
	if f.saved != nil {
		status.SavedCache = new(SavedCacheStatus(f.saved.Status()))
	}
	return status
}

// Status returns the informer's part of [Factory.Status].
func (i *Informer[T]) Status() ResourceStatus {
	status := resourceStatus(i.tracker())
	status.Handlers, status.Backlog = i.cache.Backlog()
	status.HeldDeletes, status.HeldMessage = i.cache.Held()
	for _, s := range status.Shards {
		status.CacheBytes += i.cache.Bytes(s.Objects)
	}
	return i.factory.withShardNames(status)
}

func resourceStatus(t *progress.Tracker) ResourceStatus {
	resource := ResourceStatus{Resource: t.Name, Synced: t.HasSynced(), Missing: t.Missing()}
	for _, p := range t.All() {
		resource.Shards = append(resource.Shards, shardStatus(p.Status()))
	}
	return resource
}

func shardStatus(s progress.ShardStatus) ShardStatus {
	return ShardStatus{
		Shard: s.Shard, URL: s.URL, Resource: s.Resource, State: s.State, Since: s.Since, Err: s.Err, Reason: Reason(s.Reason),
		LeftOut: s.LeftOut, Resumed: s.Resumed, DeletesUnchecked: s.DeletesUnchecked, Version: s.Version, LastProgress: s.LastProgress, Objects: s.Objects, Skipped: s.Skipped,
		Events: s.Events, Retries: s.Retries, Snapshots: s.Snapshots,
	}
}

// OnStatus calls handler until ctx ends. The handler first receives the latest change of each informer on each shard, and then
// every change of state or cause. Calls come one at a time, in order.
//
// When a shard leaves or an informer stops, the last state that the handler receives is Stopped. Shutdown ends the calls
// without that state.
func (f *Factory) OnStatus(ctx context.Context, handler func(ShardStatus)) error {
	if handler == nil {
		return errors.New("the handler is nil")
	}
	e := f.events
	e.mu.Lock()
	defer e.mu.Unlock()
	var replay []dispatch.Note[ShardStatus]
	for _, key := range slices.Sorted(maps.Keys(e.last.M)) {
		replay = append(replay, dispatch.Note[ShardStatus]{Key: key, Object: e.last.M[key]})
	}
	if _, err := e.dispatcher.Listen(ctx, store.Scope{}, replay, func(note dispatch.Note[ShardStatus]) { handler(note.Object) }); err != nil {
		return errFactoryStopped
	}
	return nil
}

// statusEvents sends changes of state to the handlers of OnStatus.
type statusEvents struct {
	dispatcher *dispatch.Dispatcher[ShardStatus]
	mu         sync.Mutex
	last       shrink.Map[string, ShardStatus]
	from       shrink.Map[string, *progress.Tracker] // who sent each of last
}

func (e *statusEvents) publish(t *progress.Tracker, s progress.ShardStatus) {
	status := shardStatus(s)
	e.mu.Lock()
	defer e.mu.Unlock()
	key := status.Resource + " " + status.Shard
	if from := e.from.M[key]; from != nil && from != t && wakeup.IsClosed(t.Stopped()) {
		return // A new informer has taken the name.
	}
	e.last.Put(key, status)
	e.from.Put(key, t)
	if status.State == watchlist.Stopped {
		e.last.Delete(key)
		e.from.Delete(key)
	}
	e.dispatcher.Send(dispatch.Note[ShardStatus]{Kind: dispatch.Update, Key: key, Object: status})
	e.dispatcher.Flush()
}
