package fake

import (
	"errors"
	"fmt"
	"slices"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const bindingFinalizer = "apis.kcp.io/apibinding-finalizer"

// binding is what the fake knows of an APIBinding that it acts on.
type binding struct {
	export *Export
	name   string
	ready  bool
	since  metav1.Time

	// answers has the claims of the spec, and applied those of the status. The binding accepts
	// each new claim of the export by itself, unless it is in decided.
	answers []apisv1alpha2.AcceptablePermissionClaim
	applied []apisv1alpha2.ScopedPermissionClaim
	decided []*claim
	seen    *object // from which answers was last read
}

// Bind creates a ready APIBinding named after the export, which accepts its claims, or makes
// the one from [Workspace.BeginBind] ready. With its first binding, a shard starts to serve
// the export's resources and joins the slice.
func (ws *Workspace) Bind(export *Export) {
	ws.k.t.Helper()
	ws.must("Bind", func() error { return ws.bind(export, true) })
}

// BeginBind is [Workspace.Bind] for a binding that is not ready. Until Bind is
// called, clients cannot use the export in this workspace.
func (ws *Workspace) BeginBind(export *Export) {
	ws.k.t.Helper()
	ws.must("BeginBind", func() error { return ws.bind(export, false) })
}

// Unbind deletes the APIBinding, as a client also can. It gets a
// deletionTimestamp, and the export's objects are deleted. While their finalizers keep any, its
// condition BindingResourceDeleteSuccess is False. Then that becomes True and the binding goes,
// which may be after Unbind returns.
// With its last binding, a shard leaves the slice and stops serving. As in kcp,
// claimed objects stay on the virtual workspace's wildcard until their next write.
func (ws *Workspace) Unbind(export *Export) {
	ws.k.t.Helper()
	ws.must("Unbind", func() error {
		if err := ws.canRebind(export); err != nil {
			return err
		}
		b := ws.binding(export)
		if b == nil {
			return fmt.Errorf("%s is not bound", export)
		}
		if o := ws.get(bindingsAPI, "", b.name); o != nil {
			ws.delete(bindingsAPI, o)
		}
		return nil
	})
}

func (ws *Workspace) canRebind(e *Export) error {
	switch {
	case e == nil || e.k != ws.k:
		return errors.New("that is not an export of this kcp")
	case ws.move != nil:
		return errors.New("the workspace is moving")
	case ws.cluster == systemCluster:
		return errors.New("a system workspace has no bindings of its own")
	}
	return nil
}

func (ws *Workspace) bind(e *Export, ready bool) error {
	if err := ws.canRebind(e); err != nil {
		return err
	}
	if b := ws.binding(e); b != nil {
		switch {
		case ws.unbinding(b):
			return fmt.Errorf("the last binding of %s still waits for its objects' finalizers", e)
		case b.ready || !ready:
			return fmt.Errorf("%s is already bound", e)
		}
		b.ready, b.since = true, metav1.Now()
		return ws.publishBinding(b)
	}
	if ws.get(bindingsAPI, "", e.name) != nil {
		return fmt.Errorf("there is already an APIBinding %q", e.name)
	}
	if err := ws.canBind(e); err != nil {
		return err
	}
	b := &binding{export: e, name: e.name, ready: ready, since: metav1.Now()}
	b.acceptNewClaims()
	b.applied = b.acceptedClaims()
	return ws.addBinding(b)
}

func (ws *Workspace) canBind(e *Export) error {
	for _, a := range e.apis {
		if !e.everywhere && hasGroupResource(ws.apis(false), a.groupResource()) {
			return fmt.Errorf("%s is already bound from another export", a.groupResource())
		}
	}
	return ws.canRebind(e)
}

func (ws *Workspace) addBinding(b *binding) error {
	ws.bindings = append(ws.bindings, b)
	return errors.Join(ws.publishBinding(b), ws.applyClaims(b), ws.shard.countBinding(b.export, +1))
}

func (ws *Workspace) binding(e *Export) *binding {
	for _, b := range ws.bindings {
		if b.export == e {
			return b
		}
	}
	return nil
}

func (ws *Workspace) unbinding(b *binding) bool {
	o := ws.get(bindingsAPI, "", b.name)
	return o == nil || o.deleting()
}

func (ws *Workspace) publishBinding(b *binding) error {
	e := b.export
	obj := &apisv1alpha2.APIBinding{
		ObjectMeta: metav1.ObjectMeta{
			Name:        b.name,
			Annotations: map[string]string{pathAnnotation: ws.path},
			Finalizers:  []string{bindingFinalizer},
		},
		Spec: apisv1alpha2.APIBindingSpec{
			Reference:        apisv1alpha2.BindingReference{Export: &apisv1alpha2.ExportBindingReference{Path: e.workspace.path, Name: e.name}},
			PermissionClaims: b.answers,
		},
		Status: apisv1alpha2.APIBindingStatus{
			APIExportClusterName:    e.workspace.cluster,
			ExportPermissionClaims:  e.permissionClaims(),
			AppliedPermissionClaims: b.applied,
			Phase:                   apisv1alpha2.APIBindingPhaseBinding,
		},
	}
	ready := corev1.ConditionFalse
	if b.ready {
		ready, obj.Status.Phase = corev1.ConditionTrue, apisv1alpha2.APIBindingPhaseBound
		for _, a := range oneVersionEach(e.apis) {
			obj.Status.BoundResources = append(obj.Status.BoundResources, apisv1alpha2.BoundAPIResource{
				Group: a.GVR.Group, Resource: a.GVR.Resource, StorageVersions: []string{a.GVR.Version},
				Schema: apisv1alpha2.BoundAPIResourceSchema{Name: a.schemaName(), UID: a.schemaName(), IdentityHash: e.identity},
			})
		}
	}
	obj.Status.Conditions = slices.Concat(
		conditions(ready, b.since, conditionsv1alpha1.ReadyCondition, apisv1alpha2.InitialBindingCompleted, apisv1alpha2.BindingUpToDate),
		conditions(corev1.ConditionTrue, b.since, apisv1alpha2.APIExportValid, apisv1alpha2.PermissionClaimsValid, apisv1alpha2.PermissionClaimsApplied),
	)
	return ws.publish(bindingsAPI, obj)
}

// settle does the work of kcp's controllers after a write.
func (ws *Workspace) settle() error {
	if ws.move != nil || ws.shard == nil {
		return nil
	}
	err := errors.Join(ws.settleBindings(), ws.advancePhase(), ws.removeChildren())
	if ws.shard == nil {
		return err
	}
	return errors.Join(err, ws.goOnRemoving())
}

// settleBindings applies changed claims, and takes each binding that is being deleted as far
// as finalizers allow.
func (ws *Workspace) settleBindings() error {
	var errs []error
	for _, b := range slices.Clone(ws.bindings) {
		errs = append(errs, ws.readAnswers(b))
		if !ws.unbinding(b) {
			continue
		}
		emptied := ws.deleteObjectsOf(b.export)
		errs = append(errs, ws.setCondition(bindingsAPI, b.name, apisv1alpha2.BindingResourceDeleteSuccess, emptied))
		if emptied {
			errs = append(errs, ws.dropBinding(b))
		}
	}
	return errors.Join(errs...)
}

// deleteObjectsOf reports whether they are all gone.
func (ws *Workspace) deleteObjectsOf(e *Export) bool {
	if e.everywhere {
		return true
	}
	gone := true
	for _, a := range oneVersionEach(e.apis) {
		for _, o := range ws.list(a) {
			if ws.delete(a, o) != nil {
				gone = false
			}
		}
	}
	return gone
}

func (ws *Workspace) dropBinding(b *binding) error {
	var err error
	if o := ws.get(bindingsAPI, "", b.name); o != nil {
		doc := o.doc.fork()
		doc.meta().SetFinalizers(slices.DeleteFunc(doc.meta().GetFinalizers(), func(f string) bool { return f == bindingFinalizer }))
		_, err = ws.update(bindingsAPI, o, doc)
	}
	ws.bindings = slices.DeleteFunc(ws.bindings, func(other *binding) bool { return other == b })
	return errors.Join(err, ws.shard.countBinding(b.export, -1))
}

// countBinding notes that a binding has come to the shard or has left it.
func (s *Shard) countBinding(e *Export, delta int) error {
	before := s.bound[e]
	s.bound[e] += delta
	if before > 0 && s.bound[e] > 0 {
		return nil
	}
	s.endUnservedWatches()
	return e.publishEndpoints()
}
