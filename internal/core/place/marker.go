package place

import (
	"cmp"
	"slices"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"github.com/kcp-dev/sdk/apis/core"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
)

// Marker has the few fields that are kept of the object that represents a workspace. That object has some kilobytes. A Marker
// does not change.
type Marker struct {
	Name    string
	UID     types.UID
	Version Version
	// Path is the workspace's. It is empty until kcp has set it.
	Path      string
	Claims    Claims
	resources boundResources
	// Bound says that the workspace can have objects, and Ready that it can be worked on.
	Bound, Ready bool
	// ending is what a delete with this last state means.
	ending inputKind
}

func readMarker(obj metav1.Object) *Marker {
	m := &Marker{
		Name: keys.Join("", obj.GetNamespace(), obj.GetName()), UID: obj.GetUID(), Version: shardset.ParseVersion(obj.GetResourceVersion()),
		Path: obj.GetAnnotations()[core.LogicalClusterPathAnnotationKey], Bound: true, Ready: true,
	}
	emptied := false
	switch typed := obj.(type) {
	case *apisv1alpha2.APIBinding:
		m.Claims, m.resources, m.Ready = ClaimsOf(typed), resourcesOf(typed), IsReady(typed)
		m.Bound = m.Ready || typed.Status.Phase == apisv1alpha2.APIBindingPhaseBound
		emptied = condition(typed.Status.Conditions, apisv1alpha2.BindingResourceDeleteSuccess) == metav1.ConditionTrue
	case *corev1alpha1.LogicalCluster:
		emptied = condition(typed.Status.Conditions, tenancyv1alpha1.WorkspaceContentDeleted) == metav1.ConditionTrue
	}
	switch {
	case obj.GetDeletionTimestamp() == nil:
		m.ending = markerMoved // Only a move deletes an object past its finalizers.
		if _, isBinding := obj.(*apisv1alpha2.APIBinding); isBinding && len(obj.GetFinalizers()) == 0 {
			m.ending = markerLost
		}
	case emptied:
		m.ending = markerUnbound
	default:
		m.ending = markerLost // It is a move during an unbind, or someone has removed kcp's finalizer.
	}
	return m
}

// IsReady reports whether a workspace can use an APIBinding's export. A binding that is being
// deleted counts, whatever its conditions: it waits for the finalizers that a controller has to remove.
func IsReady(b *apisv1alpha2.APIBinding) bool {
	bound := b.Status.Phase == apisv1alpha2.APIBindingPhaseBound
	switch condition(b.Status.Conditions, conditionsv1alpha1.ReadyCondition) {
	case metav1.ConditionTrue:
		return true
	case "":
		return bound
	}
	return bound && b.DeletionTimestamp != nil
}

// condition returns the empty status if there is no such condition.
func condition(all conditionsv1alpha1.Conditions, kind conditionsv1alpha1.ConditionType) metav1.ConditionStatus {
	for _, c := range all {
		if c.Type == kind {
			return metav1.ConditionStatus(c.Status)
		}
	}
	return ""
}

// chief returns the marker that counts, of those that a workspace has on one shard, or nil if it
// has none. kcp also stores a second binding to one export, which never becomes bound.
func chief(markers []*Marker) *Marker {
	if len(markers) == 0 {
		return nil
	}
	rank := func(m *Marker) int {
		switch {
		case m.Ready:
			return 0
		case m.Bound:
			return 1
		}
		return 2
	}
	return slices.MinFunc(markers, func(a, b *Marker) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Name, b.Name)) })
}
