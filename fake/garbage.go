package fake

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// This file is Kubernetes' garbage collector, which kcp runs in each workspace.

// owners takes a nil object.
func (o *object) owners() []metav1.OwnerReference {
	if o == nil || o.doc.metadata()["ownerReferences"] == nil {
		return nil
	}
	return o.doc.meta().GetOwnerReferences()
}

// waitsWith reports whether the object is being deleted, and has a finalizer.
func (o *object) waitsWith(finalizer string) bool {
	return o != nil && o.deleting() && slices.Contains(o.doc.meta().GetFinalizers(), finalizer)
}

// noteOwners keeps the index of dependents, and queues those that a write can turn into garbage. It does not
// queue a new object, so a test can store one whose owner does not exist.
func (r ref) noteOwners(before, after *object) {
	ws := r.ws
	for _, owner := range before.owners() {
		if ws.dependents[owner.UID].Delete(r).Len() == 0 {
			delete(ws.dependents, owner.UID)
		}
		if at, isKnown := r.owner(owner); isKnown && at.get().waitsWith(metav1.FinalizerDeleteDependents) {
			at.enqueue()
		}
	}
	for _, owner := range after.owners() {
		if ws.dependents[owner.UID] == nil {
			ws.dependents[owner.UID] = sets.New[ref]()
		}
		ws.dependents[owner.UID].Insert(r)
	}
	if after == nil && ws.dependents[before.uid()] != nil {
		ws.deletedOwners[before.uid()] = before.Namespace // An unbind can take its kind away before its dependents have their turn.
	}
	if after == nil || after.waitsWith(metav1.FinalizerDeleteDependents) {
		for _, dependent := range ws.dependentsOf(cmp.Or(after, before).uid()) {
			dependent.enqueue()
		}
	}
	if after != nil && after.deleting() {
		r.enqueue()
	}
}

// checkOwners passes on the result of a client's write, and queues the object in case its owners do not exist.
func (c *call) checkOwners(o *object, err error) (*object, error) {
	if len(o.owners()) > 0 && !c.dryRun {
		c.workspace.ref(c.api, o.Namespace, o.Name).enqueue()
	}
	return o, err
}

// policy is empty if the client has named none.
func (c *call) policy() metav1.DeletionPropagation {
	if orphan := c.options.OrphanDependents; ptr.Deref(orphan, false) { //nolint:staticcheck // Clients can still send it.
		return metav1.DeletePropagationOrphan
	}
	return ptr.Deref(c.options.PropagationPolicy, metav1.DeletionPropagation(c.Query.Get("propagationPolicy")))
}

func (ws *Workspace) dependentsOf(uid types.UID) []ref {
	return slices.SortedFunc(maps.Keys(ws.dependents[uid]), func(a, b ref) int {
		return cmp.Or(cmp.Compare(a.api.GVR.Resource, b.api.GVR.Resource), cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.name, b.name))
	})
}

// owner says where one of the object's owners would be. That is not known for a kind that the
// workspace does not have, or for a namespaced owner of an object with no namespace.
func (r ref) owner(owner metav1.OwnerReference) (_ ref, isKnown bool) {
	kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind)
	for _, a := range r.ws.apis(false) {
		if a.gvk() == kind && (a.ClusterScoped || r.namespace != "") {
			return r.ws.ref(a, a.namespaceFor(r.namespace), owner.Name), true
		}
	}
	return ref{}, false
}

func (r ref) collectGarbage() error {
	o := r.get()
	switch {
	case o == nil:
		return nil
	case o.waitsWith(metav1.FinalizerOrphanDependents):
		var errs []error
		for _, dependent := range r.ws.dependentsOf(o.uid()) {
			errs = append(errs, dependent.dropOwners(sets.New(o.uid())))
		}
		return errors.Join(append(errs, r.removeFinalizer(metav1.FinalizerOrphanDependents))...)
	case o.waitsWith(metav1.FinalizerDeleteDependents) && !r.isBlocked(o.uid(), sets.New(r)):
		return r.removeFinalizer(metav1.FinalizerDeleteDependents)
	case o.deleting():
		return nil
	}

	lost, policy := sets.New[types.UID](), metav1.DeletionPropagation("")
	for _, owner := range o.owners() {
		at, isKnown := r.owner(owner)
		namespace, wasDeleted := r.ws.deletedOwners[owner.UID]
		switch {
		case wasDeleted && (namespace == "" || r.namespace != ""), isKnown && (at.get() == nil || at.get().uid() != owner.UID):
			lost.Insert(owner.UID)
		case isKnown && at.get().waitsWith(metav1.FinalizerDeleteDependents):
			lost.Insert(owner.UID)
			if r.ws.dependents[o.uid()] != nil {
				policy = metav1.DeletePropagationForeground
			}
		}
	}
	switch {
	case len(lost) == 0:
		return nil
	case slices.ContainsFunc(o.owners(), func(owner metav1.OwnerReference) bool { return !lost.Has(owner.UID) }):
		return r.dropOwners(lost)
	}
	r.ws.deleteWith(r.api, o, policy)
	return nil
}

// isBlocked reports whether a delete in the foreground has a dependent to wait for. Objects that only wait for each other have none.
func (r ref) isBlocked(uid types.UID, waiting sets.Set[ref]) bool {
	for dependent := range r.ws.dependents[uid] {
		o := dependent.get()
		blocks := slices.ContainsFunc(o.owners(), func(owner metav1.OwnerReference) bool {
			return owner.UID == uid && ptr.Deref(owner.BlockOwnerDeletion, false)
		})
		if !blocks || waiting.Has(dependent) {
			continue
		}
		if !o.waitsWith(metav1.FinalizerDeleteDependents) || len(o.doc.meta().GetFinalizers()) > 1 || r.isBlocked(o.uid(), waiting.Insert(dependent)) {
			return true
		}
	}
	return false
}

func (r ref) dropOwners(lost sets.Set[types.UID]) error {
	return r.edit(func(doc document) {
		if kept := slices.DeleteFunc(doc.meta().GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return lost.Has(owner.UID) }); len(kept) > 0 {
			doc.meta().SetOwnerReferences(kept)
		} else {
			doc.meta().SetOwnerReferences(nil)
		}
	})
}

// finalizersFor returns those that an object has once it is deleted with a policy, which may be empty.
func finalizersFor(o *object, policy metav1.DeletionPropagation) []string {
	finalizers := o.doc.meta().GetFinalizers()
	for finalizer, its := range map[string]metav1.DeletionPropagation{
		metav1.FinalizerOrphanDependents: metav1.DeletePropagationOrphan,
		metav1.FinalizerDeleteDependents: metav1.DeletePropagationForeground,
	} {
		if policy == its && !slices.Contains(finalizers, finalizer) {
			finalizers = append(finalizers, finalizer)
		} else if policy != its && policy != "" {
			finalizers = slices.DeleteFunc(finalizers, func(f string) bool { return f == finalizer })
		}
	}
	return finalizers
}
