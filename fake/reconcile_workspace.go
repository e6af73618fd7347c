package fake

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	kcpcrypto "github.com/kcp-dev/apimachinery/v2/pkg/util/crypto"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const workspaceFinalizer = "core.kcp.io/logicalcluster"

// reconcileWorkspace makes the workspace for a Workspace object, or takes the one that the test has made at its path.
func (r ref) reconcileWorkspace(obj *tenancyv1alpha1.Workspace) error {
	child := r.ws.k.paths[r.ws.path+":"+r.name]
	if o := r.get(); o == nil || o.deleting() {
		if child == nil || child.parent == nil {
			return r.removeFinalizer(workspaceFinalizer)
		}
		child.beginRemoval()
	}
	if obj == nil || child == nil && obj.Spec.Cluster != "" {
		return nil
	}
	if child == nil {
		var err error
		if child, err = r.ws.schedule(obj); err != nil {
			return setStatus(r, &tenancyv1alpha1.WorkspaceStatus{
				Phase:      corev1alpha1.LogicalClusterPhaseScheduling,
				Conditions: problem{tenancyv1alpha1.WorkspaceReasonUnschedulable, err.Error()}.as(tenancyv1alpha1.WorkspaceScheduled),
			})
		}
	}
	isSuccessor := child.removing && obj.DeletionTimestamp == nil && obj.Spec.Cluster == ""
	child.parent = r.ws
	if isSuccessor {
		return nil // It waits until the workspace that has its name is gone.
	}
	cluster := child.logicalCluster()
	if cluster == nil {
		return nil
	}
	var waiting problem
	if cluster.Status.Phase == corev1alpha1.LogicalClusterPhaseInitializing {
		waiting = problem{tenancyv1alpha1.WorkspaceInitializedInitializerExists, "it waits for initializers or default bindings"}
	}
	return errors.Join(r.edit(func(doc document) {
		set(doc, child.cluster, "spec", "cluster")
		set(doc, child.k.proxy.url+"/clusters/"+child.path, "spec", "URL")
		set(doc, string(cluster.Status.Phase), "metadata", "labels", tenancyv1alpha1.WorkspacePhaseLabel)
		doc.annotate("core.kcp.io/shard", child.shard.name)
		doc.annotate("internal.tenancy.kcp.io/shard", kcpcrypto.Base36Sha224.StringPad(child.shard.name)[:8])
		if obj.DeletionTimestamp == nil {
			doc.addFinalizer(workspaceFinalizer)
		}
	}), setStatus(r, &tenancyv1alpha1.WorkspaceStatus{
		Phase: cluster.Status.Phase, Initializers: cluster.Status.Initializers, Terminators: cluster.Status.Terminators,
		Conditions: append(waiting.as(tenancyv1alpha1.WorkspaceInitialized), problem{}.as(tenancyv1alpha1.WorkspaceScheduled)...),
	}))
}

func (ws *Workspace) enqueueInParent() {
	if ws.parent != nil {
		ws.parent.ref(ws.k.api(workspaces), "", ws.Path().Base()).enqueue()
	}
}

// schedule makes a child on one of the shards that its location selects. They take turns.
func (ws *Workspace) schedule(obj *tenancyv1alpha1.Workspace) (*Workspace, error) {
	r, err := ws.recipeOf(obj)
	if err != nil {
		return nil, err
	}
	location := cmp.Or(obj.Spec.Location, &tenancyv1alpha1.WorkspaceLocation{})
	selector, err := metav1.LabelSelectorAsSelector(cmp.Or(location.Selector, &metav1.LabelSelector{}))
	if err != nil {
		return nil, err
	}
	selected := slices.DeleteFunc(slices.Clone(ws.k.shards), func(s *Shard) bool { return !selector.Matches(s.labels()) })
	if len(selected) == 0 {
		return nil, fmt.Errorf("no shard has the labels %s", selector)
	}
	s := slices.MinFunc(selected, func(a, b *Shard) int { return a.scheduled - b.scheduled })
	s.scheduled++
	return s.newWorkspace(ws.path+":"+obj.Name, r)
}

// bindDefaults makes the bindings that the workspace's type asks for, each as soon as its export exists.
func (ws *Workspace) bindDefaults() error {
	var errs []error
	ws.defaults = slices.DeleteFunc(ws.defaults, func(wanted tenancyv1alpha1.APIExportReference) bool {
		e := ws.exportAt(wanted.Path, wanted.Export)
		if !e.exists() {
			return false
		}
		if ws.conflictWith(e) == (problem{}) {
			hash := kcpcrypto.Base62Sha224.String(ws.cluster + "|" + wanted.Path + "|" + wanted.Export)
			b := &binding{export: e, name: e.name + "-" + strings.ToLower(hash[:5])}
			errs = append(errs, ws.createBinding(b, func(c *claim) *apisv1alpha2.PermissionClaimSelector { return c.DefaultSelector }))
		}
		return true
	})
	return errors.Join(errs...)
}

// advancePhase gives the LogicalCluster the phase that follows from what it waits for.
func (ws *Workspace) advancePhase() error {
	cluster := ws.logicalCluster()
	if cluster == nil || ws.parent == nil && !ws.removing {
		return nil
	}
	phase := cluster.Status.Phase
	switch {
	case ws.removing && len(cluster.Status.Terminators) > 0:
		phase = corev1alpha1.LogicalClusterPhaseTerminating
	case ws.removing:
		phase = corev1alpha1.LogicalClusterPhaseDeleting
	case phase == corev1alpha1.LogicalClusterPhaseInitializing && len(cluster.Status.Initializers)+len(ws.defaults) == 0:
		phase = corev1alpha1.LogicalClusterPhaseReady
	}
	return ws.clusterRef().edit(func(doc document) { set(doc, string(phase), "status", "phase") })
}

func (ws *Workspace) clusterRef() ref {
	return ws.ref(logicalClustersAPI, "", corev1alpha1.LogicalClusterName)
}

// logicalCluster returns nil if it is gone, or does not decode.
func (ws *Workspace) logicalCluster() *corev1alpha1.LogicalCluster {
	if ws.shard == nil {
		return nil
	}
	return decoded[corev1alpha1.LogicalCluster](ws.clusterRef().get())
}
