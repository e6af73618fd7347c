package directory

import (
	"path"
	"slices"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"github.com/kcp-dev/sdk/apis/core"
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// Binding is what the directory reads of an APIBinding, out of some kilobytes.
type Binding struct {
	Name    string
	UID     types.UID
	Version string
	// Path is the workspace's. It is empty until kcp has set it.
	Path  string
	Ready bool
	// Protected says that it has a finalizer and that nobody has asked to delete
	// it. Only a move deletes such a binding, so that delete marks a move.
	Protected bool
	// Resources has those that the binding makes its shard serve.
	Resources []Resource
	// Claims is set only on an export's virtual workspace.
	Claims Claims
}

// Resource is a resource of one export.
type Resource struct {
	schema.GroupResource
	// Identity is the export's hash. It is empty for a built-in resource.
	Identity string
}

// Is reports whether r is the wanted resource, whose empty identity stands for any.
func (r Resource) Is(wanted Resource) bool {
	return r.GroupResource == wanted.GroupResource && (wanted.Identity == "" || r.Identity == wanted.Identity)
}

// BindingOf reads an APIBinding.
func BindingOf(b *apisv1alpha2.APIBinding) Binding {
	binding := MemberOf(b)
	binding.Ready, binding.Protected = isReady(b), b.DeletionTimestamp == nil && len(b.Finalizers) > 0
	for _, r := range b.Status.BoundResources {
		binding.Resources = append(binding.Resources, Resource{schema.GroupResource{Group: r.Group, Resource: r.Resource}, r.Schema.IdentityHash})
	}
	// Another export's resource is served only where that export is bound, whoever
	// claims it. A built-in one is served everywhere.
	for _, claim := range b.Spec.PermissionClaims {
		if claim.IdentityHash == "" && claim.State == apisv1alpha2.ClaimAccepted {
			binding.Resources = append(binding.Resources, Resource{GroupResource: schema.GroupResource{Group: claim.Group, Resource: claim.Resource}})
		}
	}
	return binding
}

// MemberOf makes a ready binding of any object that stands for its workspace, such
// as a LogicalCluster on a virtual workspace that has no bindings.
func MemberOf(obj metav1.Object) Binding {
	return Binding{
		Name: path.Join(obj.GetNamespace(), obj.GetName()), UID: obj.GetUID(), Version: obj.GetResourceVersion(), Ready: true,
		Path: obj.GetAnnotations()[core.LogicalClusterPathAnnotationKey],
	}
}

// isReady counts a bound binding that is being deleted, whatever its conditions:
// it waits for the finalizers that a controller has to remove.
func isReady(b *apisv1alpha2.APIBinding) bool {
	bound := b.Status.Phase == apisv1alpha2.APIBindingPhaseBound
	at := slices.IndexFunc(b.Status.Conditions, func(c conditionsv1alpha1.Condition) bool { return c.Type == conditionsv1alpha1.ReadyCondition })
	if at < 0 {
		return bound
	}
	return b.Status.Conditions[at].Status == corev1.ConditionTrue || bound && b.DeletionTimestamp != nil
}
