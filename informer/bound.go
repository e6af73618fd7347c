package informer

import (
	"errors"
	"slices"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/internal/core/cache"
	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
)

// boundWorkspaces is for a source that names shards themselves. There each workspace has a marker,
// its LogicalCluster, so an informer of APIBindings tells which of them are bound.
type boundWorkspaces struct {
	directory    *place.Directory
	cache        *cache.Cache[*apisv1alpha2.APIBinding]
	registration *Registration
	// ready has, by cluster, the bindings that have been ready. Only the handler uses it.
	ready map[string]sets.Set[types.UID]
}

// watchBindings needs the factory's lock. It does nothing unless the source has such a shard.
func (w *Workspaces) watchBindings(source shardset.State) {
	isDirect := func(s *shardset.Shard) bool {
		return s.Link().Service.Kind == shardset.Direct && s.Link().Refused == nil
	}
	if w.bindings.Load() != nil || !slices.ContainsFunc(source.Shards, isDirect) {
		return
	}
	f := w.factory
	bindings, err := findOrAdd(f, shardset.Bindings, options{}, filter{}, []func(*apisv1alpha2.APIBinding) (*apisv1alpha2.APIBinding, error){f.slimBinding})
	if err != nil {
		return // The factory has stopped.
	}
	b := &boundWorkspaces{directory: f.directory, cache: bindings.cache, ready: map[string]sets.Set[types.UID]{}}
	b.registration, err = bindings.AddHandler(f.ctx, Handler[*apisv1alpha2.APIBinding]{
		OnAdd:    func(binding *apisv1alpha2.APIBinding, _ bool) { b.put(binding) },
		OnUpdate: func(_, binding *apisv1alpha2.APIBinding) { b.put(binding) },
		OnDelete: b.remove, OnRelease: b.remove,
	})
	if err == nil {
		w.bindings.Store(b)
	}
}

// slimBinding keeps only a binding's key and UID, and gives it the phase Bound if it is ready.
func (f *Factory) slimBinding(full *apisv1alpha2.APIBinding) (*apisv1alpha2.APIBinding, error) {
	slim := &apisv1alpha2.APIBinding{ObjectMeta: metav1.ObjectMeta{
		Name: full.Name, UID: full.UID, Annotations: map[string]string{logicalcluster.AnnotationKey: logicalcluster.From(full).String()},
	}}
	custom := f.options.marker
	if place.IsReady(full) && (custom == nil || custom.Resource != shardset.Bindings || custom.Ready(full)) {
		slim.Status.Phase = apisv1alpha2.APIBindingPhaseBound
	}
	return slim, nil
}

func (b *boundWorkspaces) put(binding *apisv1alpha2.APIBinding) {
	cluster := logicalcluster.From(binding).String()
	if !isBound(binding) {
		return
	}
	if b.ready[cluster] == nil {
		b.ready[cluster] = sets.New[types.UID]()
		b.directory.Admit(cluster, true)
	}
	b.ready[cluster].Insert(binding.UID)
}

func (b *boundWorkspaces) remove(binding *apisv1alpha2.APIBinding) {
	cluster := logicalcluster.From(binding).String()
	if ready := b.ready[cluster]; ready != nil && ready.Delete(binding.UID).Len() == 0 {
		delete(b.ready, cluster)
		b.directory.Admit(cluster, false)
	}
}

// whyUnseen returns nil if the workspace is known to have no ready binding. Otherwise it says why that is not known.
func (b *boundWorkspaces) whyUnseen(p place.Place) (why *trouble.Error) {
	streams := b.cache.Tracker.All()
	if p.IsPlaced() {
		why = b.whyNotUnbound(p.Name)
	} else {
		why = progress.FirstProblem(streams, (*progress.Standing).IsCurrent)
	}
	if why == nil && !b.registration.HasSynced() {
		why = trouble.New(trouble.Waiting, "the APIBindings of all shards have yet to be read")
		why.Brief = !slices.ContainsFunc(streams, func(p *progress.Progress) bool { return !p.Standing().Works() })
	}
	return why
}

// whyNotUnbound needs the same evidence as a NotFound. A watch that works can still lack a workspace that has just moved.
func (b *boundWorkspaces) whyNotUnbound(cluster string) *trouble.Error {
	if why, isUnknown := errors.AsType[*trouble.Error](b.cache.WhyAbsenceIsUnknown(cluster)); isUnknown {
		return why
	}
	if cached, _ := b.cache.List(store.InCluster(cluster), nil); slices.ContainsFunc(cached, isBound) {
		why := trouble.New(trouble.Waiting, "its APIBinding has just become ready")
		why.Brief = true
		return why
	}
	return nil
}

func isBound(slim *apisv1alpha2.APIBinding) bool {
	return slim.Status.Phase == apisv1alpha2.APIBindingPhaseBound
}

// recheck tells a waiter when to call whyUnseen again. b may be nil.
func (b *boundWorkspaces) recheck() <-chan time.Time {
	if b == nil {
		return nil
	}
	return time.After(100 * time.Millisecond)
}
