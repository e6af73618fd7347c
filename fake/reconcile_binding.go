package fake

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	"k8s.io/apimachinery/pkg/types"
)

const bindingFinalizer = "apis.kcp.io/apibinding-finalizer"

// binding is what follows from an APIBinding that has found its export.
type binding struct {
	export *Export
	name   string
	uid    types.UID
	// held is set from [Workspace.BeginBind] until [Workspace.Bind].
	held  bool
	ready bool
	// apis also has the resources that the export no longer has, as kcp never takes one away.
	apis []*api
	// conflict names a resource of the export that the workspace has from another.
	conflict problem
	// answers has the claims of the spec, and applied those of the status.
	answers []apisv1alpha2.AcceptablePermissionClaim
	applied []apisv1alpha2.ScopedPermissionClaim
	// claimed has the resources whose objects were last made to follow the claims.
	claimed []*api
}

func (r ref) reconcileBinding(obj *apisv1alpha2.APIBinding) error {
	ws := r.ws
	if at := slices.IndexFunc(ws.bindings, func(b *binding) bool { return b.name == r.name }); at >= 0 {
		b := ws.bindings[at]
		if ws.unbinding(b) {
			return r.advanceUnbind(b)
		}
		if obj == nil {
			return nil
		}
		ws.follow(b, obj)
		return errors.Join(ws.applyClaims(b), setStatus(r, b.status()))
	}
	switch {
	case obj == nil || obj.Spec.Reference.Export == nil:
		return nil
	case obj.DeletionTimestamp != nil:
		return r.removeFinalizer(bindingFinalizer)
	}
	e := ws.exportAt(obj.Spec.Reference.Export.Path, obj.Spec.Reference.Export.Name)
	status := &apisv1alpha2.APIBindingStatus{Phase: apisv1alpha2.APIBindingPhaseBinding}
	if !e.exists() {
		status.Conditions = noExport(obj.Spec.Reference.Export.Name).as(conditionsv1alpha1.ReadyCondition, apisv1alpha2.APIExportValid, apisv1alpha2.InitialBindingCompleted)
		return setStatus(r, status)
	}
	if conflict := ws.conflictWith(e); conflict != (problem{}) {
		status.APIExportClusterName, status.ExportPermissionClaims = e.workspace.cluster, e.permissionClaims()
		status.Conditions = append(conflict.as(conditionsv1alpha1.ReadyCondition, apisv1alpha2.BindingUpToDate, apisv1alpha2.InitialBindingCompleted),
			problem{}.as(apisv1alpha2.APIExportValid)...)
		return setStatus(r, status)
	}
	ws.addBinding(&binding{export: e, name: r.name, uid: obj.UID})
	return nil
}

func (ws *Workspace) addBinding(b *binding) {
	ws.bindings = append(ws.bindings, b)
	ws.ref(bindingsAPI, "", b.name).enqueue()
	ws.shard.countBinding(b.export, +1)
}

// conflictWith says why the workspace cannot have a new binding to an export.
func (ws *Workspace) conflictWith(e *Export) problem {
	if ws.binding(e) != nil {
		return problem{apisv1alpha2.NamingConflictsReason, fmt.Sprintf("%s is already bound", e)}
	}
	for _, a := range e.apis {
		if !e.everywhere && hasGroupResource(ws.apis(false), a.groupResource()) {
			return alreadyBound(a)
		}
	}
	return problem{}
}

func alreadyBound(a *api) problem {
	return problem{apisv1alpha2.NamingConflictsReason, fmt.Sprintf("%s is already bound from another export", a.groupResource())}
}

// follow brings a binding up to date with its spec and its export.
func (ws *Workspace) follow(b *binding, obj *apisv1alpha2.APIBinding) {
	e := b.export
	b.answers = obj.Spec.PermissionClaims
	if !e.exists() || e.broken != (problem{}) {
		return
	}
	present := ws.apis(false)
	apis := slices.DeleteFunc(slices.Clone(b.apis), func(a *api) bool { return hasGroupResource(e.apis, a.groupResource()) })
	b.conflict = problem{}
	for _, a := range e.apis {
		if isNew := !e.everywhere && !hasGroupResource(b.apis, a.groupResource()); isNew && hasGroupResource(present, a.groupResource()) {
			b.conflict = alreadyBound(a)
		} else {
			apis = append(apis, a)
		}
	}
	b.apis, b.ready = apis, !b.held
}

// applyClaims writes the claimed objects again if the claims have changed, so that they enter or
// leave the export's virtual workspace.
func (ws *Workspace) applyClaims(b *binding) error {
	accepted, claimed := b.acceptedClaims(), b.export.claimedAPIs()
	if reflect.DeepEqual(accepted, b.applied) && slices.Equal(claimed, b.claimed) {
		return nil
	}
	var errs []error
	for _, a := range oneVersionEach(slices.Concat(claimed, b.claimed)) {
		for _, o := range ws.list(a) {
			if o.identity == a.identity() {
				_, err := ws.update(a, o, o.doc.fork())
				errs = append(errs, err)
			}
		}
	}
	b.applied, b.claimed = accepted, claimed
	return errors.Join(errs...)
}

func (b *binding) status() *apisv1alpha2.APIBindingStatus {
	e := b.export
	status := &apisv1alpha2.APIBindingStatus{
		APIExportClusterName:    e.workspace.cluster,
		AppliedPermissionClaims: b.acceptedClaims(),
		Phase:                   apisv1alpha2.APIBindingPhaseBinding,
	}
	status.ExportPermissionClaims = e.permissionClaims()
	notReady := problem{apisv1alpha2.WaitingForEstablishedReason, "its resources are not served yet"}
	if b.ready {
		notReady, status.Phase = problem{}, apisv1alpha2.APIBindingPhaseBound
		for _, a := range oneVersionEach(b.apis) {
			status.BoundResources = append(status.BoundResources, apisv1alpha2.BoundAPIResource{
				Group: a.GVR.Group, Resource: a.GVR.Resource, StorageVersions: []string{a.GVR.Version},
				Schema: apisv1alpha2.BoundAPIResourceSchema{
					Name: a.schemaName(), UID: cmp.Or(string(e.schemas[a.schemaName()].uid), a.schemaName()), IdentityHash: e.identity,
				},
			})
		}
	}
	invalid := e.broken
	if !e.exists() {
		invalid = noExport(e.name)
	}
	status.Conditions = slices.Concat(
		notReady.as(conditionsv1alpha1.ReadyCondition, apisv1alpha2.InitialBindingCompleted),
		cmp.Or(notReady, b.conflict).as(apisv1alpha2.BindingUpToDate),
		invalid.as(apisv1alpha2.APIExportValid),
		b.unexpectedClaim().as(apisv1alpha2.PermissionClaimsValid),
		problem{}.as(apisv1alpha2.PermissionClaimsApplied),
	)
	return status
}

// unbinding is also true once someone has taken the finalizer away, and the object is gone.
func (ws *Workspace) unbinding(b *binding) bool {
	o := ws.get(bindingsAPI, "", b.name)
	return o == nil || o.uid() != b.uid || o.deleting()
}

// advanceUnbind goes as far as the finalizers of the export's objects allow.
func (r ref) advanceUnbind(b *binding) error {
	ws, remaining := r.ws, problem{}
	if !b.export.everywhere && !ws.deleteAll(b.apis, func(*object) bool { return true }) {
		remaining = problem{"SomeFinalizersRemain", "some of its objects have finalizers"}
	}
	var errs []error
	if o := r.get(); o != nil && o.uid() == b.uid {
		status := b.status()
		status.Conditions = append(remaining.as(apisv1alpha2.BindingResourceDeleteSuccess), status.Conditions...)
		errs = append(errs, setStatus(r, status))
		if remaining == (problem{}) {
			errs = append(errs, r.removeFinalizer(bindingFinalizer))
		}
	}
	if remaining == (problem{}) {
		ws.bindings = slices.DeleteFunc(ws.bindings, func(other *binding) bool { return other == b })
		ws.shard.countBinding(b.export, -1)
		ws.enqueueAll(bindingsAPI)
		ws.clusterRef().enqueue()
	}
	return errors.Join(errs...)
}

// countBinding notes that a binding has come to the shard or has left it.
func (s *Shard) countBinding(e *Export, delta int) {
	before := s.bound[e]
	s.bound[e] += delta
	if before == 0 || s.bound[e] == 0 {
		s.endUnservedWatches()
		e.enqueueSlices()
	}
}
