package informer

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/internal/core/cache"
	"github.com/shardwatch/shardwatch/internal/core/dispatch"
	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/internal/private"
	"github.com/shardwatch/shardwatch/internal/share"
	"github.com/shardwatch/shardwatch/watchlist"
)

// This file implements package private.

type (
	factorySeal                      = sealed.Value[private.Factory[ControllerStatus, Workspace]]
	informerSeal[T watchlist.Object] = sealed.Value[private.Informer[T]]
)

type privateFactory struct{ *Factory }

func (f privateFactory) Hold() func()              { return f.works.hold() }
func (f privateFactory) Stopping() <-chan struct{} { return f.works.stopping }
func (f privateFactory) Stopped() <-chan struct{}  { return f.ctx.Done() }

func (f privateFactory) IsOneCluster() bool { return f.sourceInfo.One != nil }

func (f privateFactory) KindOf(obj runtime.Object) (kind schema.GroupVersionKind) {
	for _, m := range f.members() {
		if goType, name := m.kind(); goType == reflect.TypeOf(obj) && name != "" {
			return m.merged().Streams().Resource.GroupVersion().WithKind(name)
		}
	}
	return kind
}

func (f privateFactory) Spread() (shards, workspaces int) {
	for _, shard := range f.directory.Markers.Source().Shards {
		if count := f.directory.CountOn(shard); count > 0 {
			shards, workspaces = shards+1, workspaces+count
		}
	}
	return shards, workspaces
}

func (f privateFactory) ClusterOf(workspace string) (_ string, isName bool) {
	cluster := f.directory.Find(workspace).Name
	return cluster, !isPath(cluster)
}

func (f privateFactory) IsCached(key string) bool {
	return slices.ContainsFunc(f.members(), func(m member) bool { return m.merged().Has(key) })
}

func (f privateFactory) CatchUp(workspace string) {
	if p := f.directory.Find(workspace); f.replica.owns(p.Name) {
		f.noteUnknownWrite(p)
	}
}

func (f privateFactory) CatchUpAll() {
	if f.IsOneCluster() {
		f.noteUnknownWrite(place.Place{Known: true})
		return
	}
	var clusters []string
	for _, shard := range f.state().Shards {
		f.directory.WorkspacesOn(shard, func(cluster string) { clusters = append(clusters, cluster) })
	}
	for _, cluster := range clusters {
		f.noteUnknownWrite(f.directory.Locate(cluster))
	}
}

func (f privateFactory) Takeovers() int64 {
	if f.replica == nil {
		return 0
	}
	return f.replica.takeover.begun.Load()
}

func (f privateFactory) Backlog() *share.Backlog {
	if f.replica == nil {
		return nil
	}
	return f.replica.host.Backlog
}

func (f privateFactory) OnTakeover(ctx context.Context, handle func()) {
	if f.replica != nil {
		// A factory that has stopped has nothing to tell.
		_, _ = f.replica.taken.Listen(ctx, store.Scope{}, nil, func(dispatch.Note[struct{}]) { handle() })
	}
}

func (f privateFactory) WhyEnded(cluster string) error { return f.whyAbsent(cluster) }

func (f privateFactory) NoteUnbind(workspace, binding string) {
	f.directory.NoteUnbind(f.directory.Find(workspace).Name, binding)
}

func (f privateFactory) MayHaveUnbound(cluster string) bool {
	hasUnbound := f.directory.Locate(cluster).Unbound != ""
	if hasUnbound {
		f.directory.Want(cluster, place.Soon) // A restore from a backup can bring the binding back.
	}
	return hasUnbound
}

func (f privateFactory) Report(status func() ControllerStatus) func() {
	return f.controllers.add(status)
}

func (f privateFactory) Workspaces(controller string) private.Feed[Workspace] {
	w := f.Factory.Workspaces()
	feed := &workspaceFeed{workspaces: w}
	if f.saved != nil {
		feed.ledger = w.dispatcher.Ledger(controller)
	}
	return feed
}

type privateInformer[T watchlist.Object] struct{ *Informer[T] }

func (i privateInformer[T]) Resource() schema.GroupVersionResource { return i.tracker().Resource }
func (i privateInformer[T]) Config() *rest.Config                  { return i.factory.Config() }
func (i privateInformer[T]) IsOneCluster() bool                    { return i.factory.sourceInfo.One != nil }
func (i privateInformer[T]) Decode(json []byte) (T, error)         { return i.codec.Decode(json) }
func (i privateInformer[T]) Factory() private.Lifetime             { return privateFactory{i.factory} }
func (i privateInformer[T]) KeyOf(obj T) string                    { return i.keyOf(obj) }

func (i privateInformer[T]) Kind() string {
	_, name := i.kind()
	return name
}

func (i *Informer[T]) kind() (goType reflect.Type, name string) {
	example := i.codec.New()
	switch goType = reflect.TypeOf(example); runtime.Object(example).(type) {
	case runtime.Unstructured, *metav1.PartialObjectMetadata:
		return goType, i.options.kind
	}
	return goType, cmp.Or(i.options.kind, goType.Elem().Name())
}

func (i privateInformer[T]) HasWorkspaces() bool {
	return i.factory.sourceName() != "" && !i.IsOneCluster() || i.cache.Store.HasClusters()
}

func (i privateInformer[T]) WhyStopped() error {
	if wakeup.IsClosed(i.tracker().Stopped()) {
		return i.tracker().StoppedError()
	}
	return nil
}

func (i privateInformer[T]) Transforms() bool {
	i.factory.mu.Lock()
	defer i.factory.mu.Unlock()
	return len(i.hooks.transforms) > 0 || i.hooks.setTransform != nil
}

func (i privateInformer[T]) Peek(key string) (T, error) {
	cluster, namespace, name := keys.Split(key)
	obj, found, err := i.peek(cluster, namespace, name)
	return obj, i.orNotFound(found, err, name)
}

func (i privateInformer[T]) IsNamespaced() (namespaced, known bool) {
	return i.cache.Store.HasNamespaces()
}

func (i privateInformer[T]) Feed(controller string) private.Feed[T] {
	i.factory.mu.Lock()
	defer i.factory.mu.Unlock()
	i.feeds++
	feed := &informerFeed[T]{informer: i.Informer}
	if i.factory.saved != nil {
		feed.ledger = i.cache.Ledger(controller)
	}
	return feed
}

// owing is the part of a feed that keeps unfinished deletes in the saved cache. Without a saved cache, its ledger is nil.
type owing[T any] struct{ ledger *dispatch.Ledger[T] }

// finisher returns nil for a note that needs none.
func (o owing[T]) finisher(note dispatch.Note[T]) func() {
	if o.ledger == nil || note.Kind != dispatch.Delete {
		return nil
	}
	return func() { o.ledger.Finish(note) }
}

// catchUp gives a new listener the deletes that came before it.
func (o owing[T]) catchUp(listener *dispatch.Listener[T]) {
	if o.ledger != nil {
		listener.Send(o.ledger.Open())
	}
}

func (o owing[T]) Close() {
	if o.ledger != nil {
		o.ledger.Close()
	}
}

type informerFeed[T watchlist.Object] struct {
	owing[*cache.Entry[T]]
	informer *Informer[T]
	listener *dispatch.Listener[*cache.Entry[T]]
}

func (f *informerFeed[T]) Replay() { f.informer.cache.ResendTo(f.listener, store.Scope{}) }

func (f *informerFeed[T]) Listen(ctx context.Context, decode bool, handle func(private.Change[T])) error {
	i := f.informer
	var change private.Change[T] // Notes come one at a time.
	decoding := i.cache.Decoding(func(dispatch.Kind) bool { return true }, func(note dispatch.Note[T]) {
		note.Cause = change.Cause
		change.Note = note
		handle(change)
	})
	listener, err := i.cache.Listen(ctx, store.Scope{}, i.options.resync, func(note dispatch.Note[*cache.Entry[T]]) {
		change = private.Change[T]{Note: dispatch.Note[T]{Key: note.Key, Kind: note.Kind}, Replay: isReplay(note), Finish: f.finisher(note)}
		change.Stamp.UID, change.Stamp.Version = note.Object.State()
		if note.Kind == dispatch.Delete {
			change.Cause = string(change.Stamp.UID) + "/" + change.Stamp.Version
		}
		if note.Kind.IsRemoval() {
			change.Stamp.Version = ""
		}
		if decode {
			decoding(note)
		} else {
			handle(change)
		}
		change = private.Change[T]{}
	})
	if err == nil {
		f.listener = listener
		f.catchUp(listener)
		i.factory.logUnlessStarted(ctx)
	}
	return err
}

// logUnlessStarted is for a controller that would otherwise wait in silence.
func (f *Factory) logUnlessStarted(ctx context.Context) {
	timer := time.AfterFunc(readyPatience, func() {
		if !f.shared.Started.Load() {
			klog.FromContext(ctx).Error(nil, "A controller waits for a factory that has not been started")
		}
	})
	context.AfterFunc(ctx, func() { timer.Stop() })
}

func (f *informerFeed[T]) Close() {
	f.owing.Close()
	f.informer.release(&f.informer.feeds)
}

type workspaceFeed struct {
	owing[Workspace]
	workspaces *Workspaces
}

// Replay has nothing to do, as the factory tells of each takeover.
func (*workspaceFeed) Replay() {}

func (f *workspaceFeed) Listen(ctx context.Context, _ bool, handle func(private.Change[Workspace])) error {
	listener, err := f.workspaces.listen(ctx, func(note dispatch.Note[Workspace]) {
		handle(private.Change[Workspace]{Note: note, Replay: note.Initial || note.Old.Standby != note.Object.Standby && note.Kind == dispatch.Update, Finish: f.finisher(note)})
	})
	if err == nil {
		f.catchUp(listener)
		f.workspaces.factory.logUnlessStarted(ctx)
	}
	return err
}
