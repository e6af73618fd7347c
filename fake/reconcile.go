package fake

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
)

// This file does the work of kcp's controllers. Each write queues the objects that it can affect,
// whoever made it. They are all reconciled before the lock is given up.

var partitions = kcpResource("topology", "v1alpha1", "partitions", "Partition")

// mostTurns is how often one object is reconciled for one write, before that is taken for a loop.
const mostTurns = 50_000

// ref names an object, which need not exist.
type ref struct {
	ws              *Workspace
	api             *api
	namespace, name string
}

func (ws *Workspace) ref(a *api, namespace, name string) ref {
	return ref{ws, cmp.Or(a.storage, a), namespace, name}
}

func (r ref) get() *object { return r.ws.get(r.api, r.namespace, r.name) }

func (r ref) enqueue() {
	if k := r.ws.k; !k.queued.Has(r) {
		k.queued.Insert(r)
		k.queue = append(k.queue, r)
	}
}

func (ws *Workspace) enqueueAll(a *api) {
	for _, o := range ws.list(a) {
		ws.ref(a, o.Namespace, o.Name).enqueue()
	}
}

func (k *KCP) enqueueEverywhere(a *api) {
	k.enqueueWhere(a, func(*Workspace, document) bool { return true })
}

func (k *KCP) enqueueWhere(a *api, isChosen func(*Workspace, document) bool) {
	for _, s := range k.shards {
		var chosen []*object
		for cluster, objects := range s.collection(a).clusters {
			for _, o := range objects {
				if ws := k.clusters[cluster]; ws != nil && isChosen(ws, o.doc) {
					chosen = append(chosen, o)
				}
			}
		}
		slices.SortFunc(chosen, func(a, b *object) int { return a.compare(b.key) })
		for _, o := range chosen {
			k.clusters[o.Cluster].ref(a, o.Namespace, o.Name).enqueue()
		}
	}
}

// settle reconciles until nothing changes. A workspace that is moving has its turn afterwards.
func (k *KCP) settle() error {
	var errs []error
	for turns := map[ref]int{}; len(k.queue) > 0; {
		r := k.queue[0]
		k.queue = k.queue[1:]
		k.queued.Delete(r)
		switch turns[r]++; {
		case turns[r] > mostTurns:
			errs = append(errs, fmt.Errorf("the %s %q in %s never settles", r.api.Kind, r.name, r.ws.path))
		case r.ws.move != nil:
			r.ws.move.postponed = append(r.ws.move.postponed, r)
		case r.ws.shard != nil:
			errs = append(errs, r.collectGarbage(), r.reconcile())
		}
	}
	return errors.Join(errs...)
}

func (r ref) reconcile() error {
	o := r.get()
	if r.ws.cluster == systemCluster || o != nil && r.ws.ignored.Has(o.uid()) {
		return nil
	}
	switch r.api.groupResource() {
	case exportsAPI.groupResource():
		return r.reconcileExport(decoded[apisv1alpha2.APIExport](o))
	case slicesAPI.groupResource():
		return r.reconcileSlice(decoded[apisv1alpha1.APIExportEndpointSlice](o))
	case bindingsAPI.groupResource():
		return r.reconcileBinding(decoded[apisv1alpha2.APIBinding](o))
	case workspaceTypes.GVR.GroupResource():
		return r.reconcileType()
	case workspaces.GVR.GroupResource():
		return r.reconcileWorkspace(decoded[tenancyv1alpha1.Workspace](o))
	case logicalClustersAPI.groupResource():
		return errors.Join(r.ws.bindDefaults(), r.ws.markRemoval(), r.ws.advancePhase(), r.ws.advanceRemoval())
	case namespacesAPI.groupResource():
		return r.reconcileNamespace(o)
	case secretsAPI.groupResource():
		return r.reconcileToken(o)
	}
	return nil
}

// noteWrite queues what a write can affect. A create has no before, and a delete no after.
func (ws *Workspace) noteWrite(a *api, before, after *object) {
	k, o := ws.k, cmp.Or(after, before)
	r := ws.ref(a, o.Namespace, o.Name)
	r.noteOwners(before, after)
	if before == nil || after == nil && ws.blockers.Has(o.uid()) {
		ws.noteContent(a, o)
	}
	if after == nil {
		ws.blockers.Delete(o.uid())
		delete(ws.statuses, o.uid())
		ws.ignored.Delete(o.uid())
	}
	switch a.groupResource() {
	case exportsAPI.groupResource(), bindingsAPI.groupResource(), namespacesAPI.groupResource(),
		workspaces.GVR.GroupResource(), workspaceTypes.GVR.GroupResource():
		r.enqueue()
	case slicesAPI.groupResource():
		r.enqueue()
		ws.ref(exportsAPI, "", o.Name).enqueue()
	case logicalClustersAPI.groupResource():
		r.enqueue()
		ws.enqueueInParent()
	case schemasAPI.groupResource():
		ws.enqueueAll(exportsAPI)
	case secretsAPI.groupResource():
		r.noteToken(after)
		ws.enqueueAll(exportsAPI)
	case serviceAccountsAPI.groupResource():
		for _, secret := range sets.List(ws.tokenSecrets[r]) {
			ws.ref(secretsAPI, o.Namespace, secret).enqueue()
		}
	case partitions.GVR.GroupResource():
		ws.enqueueAll(slicesAPI)
	case shardsResource.GVR.GroupResource():
		k.noteShards()
	}
}

// noteContent queues whatever waits for its content to go.
func (ws *Workspace) noteContent(a *api, o *object) {
	if namespace := ws.get(namespacesAPI, "", o.Namespace); namespace != nil && namespace.deleting() {
		ws.ref(namespacesAPI, "", o.Namespace).enqueue()
	}
	if b := ws.binding(a.export); b != nil && ws.unbinding(b) {
		ws.ref(bindingsAPI, "", b.name).enqueue()
	}
	if ws.removing {
		ws.clusterRef().enqueue()
	}
}

func (k *KCP) noteShards() {
	k.enqueueEverywhere(slicesAPI)
	k.enqueueEverywhere(k.api(workspaceTypes))
	k.enqueueEverywhere(k.api(workspaces))
}

func typed[T any](doc document) (*T, error) {
	obj := new(T)
	return obj, runtime.DefaultUnstructuredConverter.FromUnstructured(doc, obj)
}

// set changes a field of a forked document. It copies each object on the way there, as those can be shared.
func set(doc map[string]any, value any, path ...string) {
	if len(path) > 1 {
		inner := map[string]any{}
		old, _ := doc[path[0]].(map[string]any)
		maps.Copy(inner, old)
		set(inner, value, path[1:]...)
		value = inner
	}
	doc[path[0]] = value
}

// decoded returns nil for no object, and for one that does not fit its type, which a test may store.
func decoded[T any](o *object) *T {
	if o == nil {
		return nil
	}
	obj, err := typed[T](o.doc)
	if err != nil {
		return nil
	}
	return obj
}

// edit changes the object, if it exists.
func (r ref) edit(change func(document)) error {
	old := r.get()
	if old == nil {
		return nil
	}
	doc := document(runtime.DeepCopyJSON(old.doc))
	change(doc)
	_, err := r.ws.update(r.api, old, doc)
	return err
}

func (r ref) removeFinalizer(finalizer string) error {
	return r.edit(func(doc document) {
		if kept := slices.DeleteFunc(doc.meta().GetFinalizers(), func(f string) bool { return f == finalizer }); len(kept) > 0 {
			doc.meta().SetFinalizers(kept)
		} else {
			doc.meta().SetFinalizers(nil)
		}
	})
}

func (d document) addFinalizer(finalizer string) {
	if all := d.meta().GetFinalizers(); !slices.Contains(all, finalizer) {
		d.meta().SetFinalizers(append(all, finalizer))
	}
}
