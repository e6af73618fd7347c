package fake

import (
	"errors"
	"fmt"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Bind creates a ready APIBinding that is named after the export and accepts its permission claims. If [Workspace.BeginBind]
// has created the binding, Bind makes that one ready. With its first binding, a shard starts to serve the export's resources,
// and joins the endpoint slice.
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

// Unbind deletes the APIBinding, as a client also can. The binding gets a deletionTimestamp, and the workspace's objects of the
// export's resources are deleted. While finalizers keep any of them, the binding's condition BindingResourceDeleteSuccess is
// False. Then the condition becomes True and the binding is removed, which may be after Unbind returns.
//
// When its last binding is removed, a shard leaves the endpoint slice and stops serving the resources. As in kcp, claimed
// objects stay visible in the virtual workspace's wildcard requests until their next write.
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
	switch b := ws.binding(e); {
	case b == nil:
		return ws.createBinding(&binding{export: e, name: e.name, held: !ready}, func(*claim) *apisv1alpha2.PermissionClaimSelector { return nil })
	case ws.unbinding(b):
		return fmt.Errorf("the last binding of %s still waits for its objects' finalizers", e)
	case !b.held || !ready:
		return fmt.Errorf("%s is already bound", e)
	default:
		b.held = false
		ws.ref(bindingsAPI, "", b.name).enqueue()
		return nil
	}
}

// createBinding makes an APIBinding that accepts each claim, for all objects if selectorOf returns nil.
func (ws *Workspace) createBinding(b *binding, selectorOf func(*claim) *apisv1alpha2.PermissionClaimSelector) error {
	e, r := b.export, ws.ref(bindingsAPI, "", b.name)
	if !e.exists() {
		return fmt.Errorf("the export %s has been deleted", e)
	}
	if conflict := ws.conflictWith(e); conflict != (problem{}) {
		return errors.New(conflict.message)
	}
	obj := &apisv1alpha2.APIBinding{ObjectMeta: metav1.ObjectMeta{Name: b.name}}
	obj.Spec.Reference.Export = &apisv1alpha2.ExportBindingReference{Path: e.workspace.path, Name: e.name}
	for _, c := range e.claims {
		obj.Spec.PermissionClaims = append(obj.Spec.PermissionClaims, c.answer(apisv1alpha2.ClaimAccepted, selectorOf(c)))
	}
	ws.follow(b, obj)
	if err := createWithStatus(r, obj, b.status()); err != nil {
		return err
	}
	b.uid = r.get().uid()
	ws.addBinding(b)
	return nil
}

func (ws *Workspace) binding(e *Export) *binding {
	for _, b := range ws.bindings {
		if b.export == e {
			return b
		}
	}
	return nil
}
