package fake

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
)

const clusterFinalizer = "core.kcp.io/logicalcluster-deletion"

// Remove deletes the workspace and those below it, as deleting its Workspace object also
// does. It goes in kcp's order, and each step waits for finalizers:
//
//  1. The LogicalCluster gets a deletionTimestamp.
//  2. The objects are deleted. Claimed ones go before those of the export are marked, which
//     kcp does not promise either way. Nothing can be created in a namespace any more. A new
//     object that has no namespace is accepted, and then deleted like the others.
//  3. The APIBindings are deleted, and with them exported objects that have no namespace.
//  4. The LogicalCluster gets the condition WorkspaceContentDeleted. It goes once it has no
//     terminators, and [Workspace.Shard] is nil. As in kcp, the earlier steps do not wait for terminators.
//
// So it may end after Remove returns. Root, and a workspace with an export, cannot be removed.
func (ws *Workspace) Remove() {
	ws.k.t.Helper()
	ws.must("Remove", func() error {
		if ws.parent != nil && ws.parent.shard != nil {
			a := ws.k.api(workspaces)
			if o := ws.parent.get(a, "", ws.Path().Base()); o != nil {
				ws.parent.delete(a, o)
			}
		}
		return ws.beginRemoval()
	})
}

func (ws *Workspace) isWithin(other *Workspace) bool {
	return ws == other || strings.HasPrefix(ws.path, other.path+":")
}

func (ws *Workspace) beginRemoval() error {
	if ws.removing {
		return nil
	}
	for _, e := range ws.k.exports {
		if e.workspace.isWithin(ws) {
			return fmt.Errorf("the fake cannot remove %s, which has the export %s", ws.path, e)
		}
	}
	if ws.move != nil || ws.cluster == systemCluster {
		return errors.New("a workspace that is moving, or a shard's own, cannot be removed")
	}
	ws.removing = true
	old := ws.get(logicalClustersAPI, "", corev1alpha1.LogicalClusterName)
	if old == nil {
		return nil
	}
	doc := old.doc.fork()
	doc.meta().SetFinalizers(append(doc.meta().GetFinalizers(), clusterFinalizer))
	kept, err := ws.update(logicalClustersAPI, old, doc)
	if err == nil {
		ws.delete(logicalClustersAPI, kept)
	}
	return err
}

// removeChildren is for those whose Workspace object has been deleted.
func (ws *Workspace) removeChildren() error {
	var errs []error
	for _, child := range slices.Clone(ws.children) {
		if o := ws.get(ws.k.api(workspaces), "", child.Path().Base()); child.shard != nil && !child.removing && (o == nil || o.deleting()) {
			errs = append(errs, child.beginRemoval(), child.settle())
		}
	}
	return errors.Join(errs...)
}

// deleteAll reports whether the objects of the chosen resources are all gone.
func (ws *Workspace) deleteAll(chosen func(*api) bool) (gone bool) {
	gone = true
	for _, a := range oneVersionEach(ws.apis(false)) {
		if !chosen(a) {
			continue
		}
		for _, o := range ws.list(a) {
			gone = ws.delete(a, o) == nil && gone
		}
	}
	return gone
}

// goOnRemoving takes a removal as far as finalizers allow.
func (ws *Workspace) goOnRemoving() error {
	if !ws.removing {
		return nil
	}
	k := ws.k
	var errs []error
	below := func() []*Workspace {
		return slices.DeleteFunc(k.allWorkspaces(), func(other *Workspace) bool { return other == ws || !other.isWithin(ws) })
	}
	for _, other := range below() {
		if !other.removing && other.shard != nil {
			errs = append(errs, other.beginRemoval(), other.settle())
		}
	}
	if ws.shard == nil { // The last of those has finished this one's removal.
		return errors.Join(errs...)
	}
	empty := ws.deleteAll(func(a *api) bool {
		bound := a.export != nil && !a.export.everywhere
		return a != logicalClustersAPI && a != bindingsAPI && a != namespacesAPI && (!bound || !a.ClusterScoped)
	})
	if !empty || len(below()) > 0 || !ws.deleteAll(func(a *api) bool { return a == namespacesAPI }) {
		return errors.Join(errs...)
	}
	ws.deleteAll(func(a *api) bool { return a == bindingsAPI })
	if errs = append(errs, ws.settleBindings()); len(ws.list(bindingsAPI)) > 0 {
		return errors.Join(errs...)
	}
	errs = append(errs, ws.setCondition(logicalClustersAPI, corev1alpha1.LogicalClusterName, tenancyv1alpha1.WorkspaceContentDeleted, true))
	if cluster := ws.logicalCluster(); cluster != nil && len(cluster.Status.Terminators) > 0 {
		return errors.Join(errs...)
	}
	if old := ws.get(logicalClustersAPI, "", corev1alpha1.LogicalClusterName); old != nil {
		ws.shard.write(ws.shard.collection(logicalClustersAPI), old, nil)
	}
	ws.shard = nil
	delete(k.clusters, ws.cluster)
	if errs = append(errs, ws.publishInParent()); ws.parent != nil {
		ws.parent.children = slices.DeleteFunc(ws.parent.children, func(child *Workspace) bool { return child == ws })
	}
	for _, above := range slices.Backward(k.allWorkspaces()) {
		if above.removing && above.shard != nil && ws.isWithin(above) {
			errs = append(errs, above.settle())
		}
	}
	return errors.Join(errs...)
}

// allWorkspaces is in order of cluster names, so a parent comes before its children.
func (k *KCP) allWorkspaces() []*Workspace {
	return slices.SortedFunc(maps.Values(k.clusters), func(a, b *Workspace) int { return strings.Compare(a.cluster, b.cluster) })
}
