package fake

import (
	"errors"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
)

const clusterFinalizer = "core.kcp.io/logicalcluster-deletion"

// Remove deletes the workspace and those below it, as deleting its Workspace object also
// does. It follows kcp's order, and each step waits for finalizers:
//
//  1. The LogicalCluster gets a deletionTimestamp.
//  2. The objects are deleted. Claimed objects are deleted before the export's objects are marked
//     for deletion. kcp promises no order here. Nothing can be created in a namespace any more. A new
//     object that has no namespace is accepted, and then deleted like the others.
//  3. The APIBindings are deleted, and with them exported objects that have no namespace.
//  4. The LogicalCluster gets the condition WorkspaceContentDeleted. It is removed once it has no
//     terminators or finalizers, and [Workspace.Shard] is then nil. As in kcp, the earlier steps do not wait for terminators.
//
// So the removal may finish after Remove returns. As in kcp, other workspaces keep their bindings to its
// exports, and their objects. Root cannot be removed.
func (ws *Workspace) Remove() {
	ws.k.t.Helper()
	ws.must("Remove", func() error {
		if ws.move != nil || ws.cluster == systemCluster || ws.cluster == rootCluster {
			return errors.New("root, a shard's own workspace and one that is moving cannot be removed")
		}
		if ws.parent != nil && ws.parent.shard != nil {
			a := ws.k.api(workspaces)
			if o := ws.parent.get(a, "", ws.Path().Base()); o != nil {
				ws.parent.delete(a, o)
			}
		}
		ws.beginRemoval()
		return nil
	})
}

func (ws *Workspace) pathsAbove() iter.Seq[string] {
	return func(yield func(string) bool) {
		path, _ := ws.Path().Parent()
		for !path.Empty() && yield(path.String()) {
			path, _ = path.Parent()
		}
	}
}

func (ws *Workspace) beginRemoval() {
	if !ws.removing {
		ws.removing = true
		ws.clusterRef().enqueue()
	}
}

// markRemoval gives the LogicalCluster its deletionTimestamp.
func (ws *Workspace) markRemoval() error {
	r := ws.clusterRef()
	if o := r.get(); !ws.removing || o == nil || o.deleting() {
		return nil
	}
	err := r.edit(func(doc document) { doc.addFinalizer(clusterFinalizer) })
	ws.delete(logicalClustersAPI, r.get())
	return err
}

// deleteAll reports whether the chosen objects of some resources are all gone.
func (ws *Workspace) deleteAll(apis []*api, isChosen func(*object) bool) (gone bool) {
	var remaining []*object
	for _, a := range oneVersionEach(apis) {
		var unmarked []*object
		for _, o := range ws.shard.collection(a).clusters[ws.cluster] {
			if isChosen(o) && o.deleting() {
				remaining = append(remaining, o)
			} else if isChosen(o) {
				unmarked = append(unmarked, o)
			}
		}
		slices.SortFunc(unmarked, func(a, b *object) int { return a.compare(b.key) })
		for _, o := range unmarked {
			if ws.delete(a, o) != nil {
				remaining = append(remaining, o)
			}
		}
	}
	if len(remaining) > 0 {
		// In whichever order they go, a random one halves them on average.
		ws.blockers.Insert(remaining[rand.IntN(len(remaining))].uid())
	}
	return len(remaining) == 0
}

// advanceRemoval goes as far as finalizers allow.
func (ws *Workspace) advanceRemoval() error {
	if !ws.removing {
		return nil
	}
	below, all := ws.k.below[ws.path], func(*object) bool { return true }
	for _, other := range below {
		other.beginRemoval()
	}
	content := slices.DeleteFunc(slices.Clone(ws.apis(false)), func(a *api) bool {
		goesWithBinding := a.ClusterScoped && a.export != nil && !a.export.everywhere
		return goesWithBinding || a == logicalClustersAPI || a == namespacesAPI || a.groupResource() == bindingsAPI.groupResource()
	})
	if !ws.deleteAll(content, all) || len(below) > 0 {
		return nil
	}
	for _, a := range []*api{namespacesAPI, bindingsAPI} {
		if !ws.deleteAll([]*api{a}, all) {
			return nil
		}
	}
	if len(ws.bindings) > 0 {
		return nil
	}
	if cluster := ws.logicalCluster(); cluster != nil {
		cluster.Status.Conditions = problem{}.as(tenancyv1alpha1.WorkspaceContentDeleted)
		if err := setStatus(ws.clusterRef(), &cluster.Status); err != nil || len(cluster.Status.Terminators) > 0 {
			return err
		}
	}
	err := ws.clusterRef().removeFinalizer(clusterFinalizer)
	if ws.clusterRef().get() == nil {
		ws.forget()
	}
	return err
}

// forget is for a workspace that has been removed, or whose shard has.
func (ws *Workspace) forget() {
	k := ws.k
	ws.shard = nil
	delete(k.clusters, ws.cluster)
	delete(k.paths, ws.path)
	for _, e := range k.exports {
		if e.workspace == ws {
			e.end()
		}
	}
	ws.enqueueInParent()
	for path := range ws.pathsAbove() {
		k.below[path] = slices.DeleteFunc(k.below[path], func(other *Workspace) bool { return other == ws })
		if above := k.paths[path]; above != nil && above.removing {
			above.clusterRef().enqueue()
		}
	}
}

// allWorkspaces is in order of cluster names.
func (k *KCP) allWorkspaces() []*Workspace {
	return slices.SortedFunc(maps.Values(k.clusters), func(a, b *Workspace) int { return strings.Compare(a.cluster, b.cluster) })
}
