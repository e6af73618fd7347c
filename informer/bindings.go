package informer

import (
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"github.com/kcp-dev/sdk/apis/core"
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardwatch/shardwatch/internal/dispatch"
	"github.com/shardwatch/shardwatch/internal/keys"
	"github.com/shardwatch/shardwatch/watchlist"
)

const pathIndex = "path"

var bindingResource = apisv1alpha2.SchemeGroupVersion.WithResource("apibindings")

func checkBindingStream(f *Factory) error {
	return checkStream[*apisv1alpha2.APIBinding](f, bindingResource, options{})
}

// watchBindings returns the factory's own informer of APIBindings, which serves
// moves, routing and workspaces. It exists only once one of them needs it.
func (f *Factory) watchBindings() *Informer[*apisv1alpha2.APIBinding] {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.bindings == nil {
		i := newInformer[*apisv1alpha2.APIBinding](f, bindingResource, options{sharing: sharing{private: true}})
		i.hooks.transforms, i.hooks.observe = append(i.hooks.transforms, slimBinding), f.observeBinding
		i.store.AddIndex(pathIndex, func(b *apisv1alpha2.APIBinding) []string { return []string{pathOf(b)} })
		i.onPublish = append(i.onPublish, func(note dispatch.Note[*apisv1alpha2.APIBinding]) {
			if note.Kind == dispatch.Delete {
				f.locations.formerPaths.Add(pathOf(note.Object), keys.Cluster(note.Key))
			}
		})
		f.bindings = i
		f.add(i)
	}
	return f.bindings
}

func (f *Factory) observeBinding(s *shard, event watchlist.Event[*apisv1alpha2.APIBinding]) {
	if f.moves != nil {
		f.moves.observe(s, event)
	}
	if event.Type == watchlist.Deleted {
		f.locations.unbound.Add(keys.Cluster(event.Key), s)
	}
	// A shard starts serving with a binding, so a poll now saves up to a backoff.
	if event.Object != nil && event.Type != watchlist.Deleted && isReady(event.Object) {
		for _, m := range f.members() {
			m.tracking().refresh(func(p *progress) bool { return p.shard == s && p.nudge() })
		}
	}
}

// slimBinding keeps what the factory reads, out of some kilobytes.
func slimBinding(b *apisv1alpha2.APIBinding) (*apisv1alpha2.APIBinding, error) {
	slim := &apisv1alpha2.APIBinding{ObjectMeta: metav1.ObjectMeta{
		UID: b.UID, DeletionTimestamp: b.DeletionTimestamp, Finalizers: b.Finalizers,
		Annotations: map[string]string{core.LogicalClusterPathAnnotationKey: pathOf(b)},
	}}
	if isReady(b) {
		slim.Status.Phase = apisv1alpha2.APIBindingPhaseBound
	}
	return slim, nil
}

func pathOf(b *apisv1alpha2.APIBinding) string {
	return b.Annotations[core.LogicalClusterPathAnnotationKey]
}

// isReady counts a bound binding that is being deleted, whatever its conditions:
// it waits for the finalizers that a controller has to remove.
func isReady(b *apisv1alpha2.APIBinding) bool {
	bound := b.Status.Phase == apisv1alpha2.APIBindingPhaseBound
	for _, condition := range b.Status.Conditions {
		if condition.Type == conditionsv1alpha1.ReadyCondition {
			return condition.Status == corev1.ConditionTrue || bound && b.DeletionTimestamp != nil
		}
	}
	return bound
}
