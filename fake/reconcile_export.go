package fake

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"reflect"
	"slices"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
)

// exportState is what follows from an APIExport object and its schemas.
type exportState struct {
	// uid is empty while there is no such object, or it has no identity.
	uid      types.UID
	identity string
	apis     []*api
	claims   []*claim
	// broken says which schema cannot be used.
	broken problem
}

func (s exportState) equal(other exportState) bool {
	sameClaim := func(a, b *claim) bool {
		return reflect.DeepEqual(a.PermissionClaim, b.PermissionClaim) && slices.Equal(a.apis, b.apis)
	}
	return s.uid == other.uid && s.identity == other.identity && s.broken == other.broken &&
		slices.Equal(s.apis, other.apis) && slices.EqualFunc(s.claims, other.claims, sameClaim)
}

// loadedSchema has the versions of one resource. Its uid is that of the APIResourceSchema, and empty for a plain [Resource].
type loadedSchema struct {
	uid  types.UID
	apis []*api
}

// exportNamed returns the same value for as long as the workspace lasts, whether or not the object exists.
func (ws *Workspace) exportNamed(name string) *Export {
	e := ws.k.findExport(ws, name)
	if e == nil {
		e = &Export{k: ws.k, workspace: ws, name: name, schemas: map[string]loadedSchema{}}
		ws.k.exports = append(ws.k.exports, e)
	}
	return e
}

func (r ref) reconcileExport(obj *apisv1alpha2.APIExport) error {
	if obj == nil {
		if e := r.ws.k.findExport(r.ws, r.name); e != nil && r.get() == nil {
			e.end()
		}
		return nil
	}
	e := r.ws.exportNamed(r.name)
	if obj.Spec.Identity == nil || obj.Spec.Identity.SecretRef == nil {
		secret := e.ownSecret()
		if r.ws.identityIn(secret) == "" {
			e.newIdentity()
		}
		return r.edit(func(doc document) {
			set(doc, map[string]any{"namespace": secret.Namespace, "name": secret.Name}, "spec", "identity", "secretRef")
		})
	}
	next := exportState{uid: obj.UID, identity: e.identity}
	if e.uid != obj.UID {
		next.identity = r.ws.identityIn(*obj.Spec.Identity.SecretRef)
	}
	if next.identity == "" {
		missing := problem{apisv1alpha2.IdentityVerificationFailedReason, "the Secret of the identity does not exist, or has no key"}
		return setStatus(r, &apisv1alpha2.APIExportStatus{Conditions: missing.as(apisv1alpha2.APIExportIdentityValid)})
	}
	for _, resource := range obj.Spec.Resources {
		apis, err := e.load(resource.Schema)
		if err != nil {
			next.broken = problem{apisv1alpha2.InternalErrorReason, fmt.Sprintf("APIResourceSchema %q: %v", resource.Schema, err)}
		}
		next.apis = append(next.apis, apis...)
	}
	for _, given := range obj.Spec.PermissionClaims {
		next.claims = append(next.claims, r.ws.k.newClaim(given))
	}
	e.become(next)
	return errors.Join(
		setStatus(r, &apisv1alpha2.APIExportStatus{IdentityHash: e.identity, Conditions: problem{}.as(apisv1alpha2.APIExportIdentityValid)}),
		e.ensureSlice(obj),
	)
}

// end is for an export whose object is gone. Its bindings go on working, as in kcp.
func (e *Export) end() {
	gone := e.exportState
	gone.uid, e.staysWithoutSlice = "", false
	e.become(gone)
}

// become ends the watches that the change makes wrong, and queues all that depends on the export.
func (e *Export) become(next exportState) {
	if e.equal(next) {
		return
	}
	k, old := e.k, e.exportState
	e.exportState = next
	isInUse := slices.ContainsFunc(k.exports, func(other *Export) bool { return other.identity == old.identity })
	for _, s := range k.shards {
		if old.identity != "" && !isInUse {
			s.dropIdentity(old)
		}
		s.endWatches(func(w *watcher) bool {
			a := w.view.api
			if w.view.virtual == e {
				return !e.exists() || !slices.Contains(e.servedAPIs(), a)
			}
			return a.export == e && !slices.Contains(e.apis, a) && hasGroupResource(e.apis, a.groupResource())
		}, (*watcher).finish)
	}
	k.enqueueWhere(exportsAPI, claimsAnExport)
	k.enqueueWhere(bindingsAPI, e.isNamedAt("spec", "reference", "export"))
	e.enqueueSlices()
	for _, ws := range k.allWorkspaces() {
		if len(ws.defaults) > 0 {
			ws.clusterRef().enqueue()
		}
	}
}

func (e *Export) enqueueSlices() {
	e.k.enqueueWhere(slicesAPI, e.isNamedAt("spec", "export"))
}

// isNamedAt tests the reference in a field. One that leads nowhere may have led to this export.
func (e *Export) isNamedAt(field ...string) func(*Workspace, document) bool {
	return func(ws *Workspace, doc document) bool {
		value, _, _ := unstructured.NestedFieldNoCopy(doc, field...)
		reference, _ := value.(map[string]any)
		path, _ := reference["path"].(string)
		return reference["name"] == e.name && cmp.Or(e.k.findWorkspace(cmp.Or(path, ws.path)), e.workspace) == e.workspace
	}
}

func claimsAnExport(_ *Workspace, export document) bool {
	spec, _ := export["spec"].(map[string]any)
	claims, _ := spec["permissionClaims"].([]any)
	return slices.ContainsFunc(claims, func(claim any) bool {
		fields, _ := claim.(map[string]any)
		return fields["identityHash"] != nil
	})
}

// dropIdentity sends no events.
func (s *Shard) dropIdentity(old exportState) {
	s.version++
	for _, a := range old.apis {
		c := s.collection(a)
		for _, objects := range c.clusters {
			for _, o := range objects {
				if o.identity != old.identity {
					continue
				}
				delete(objects, o.key)
				if ws := s.k.clusters[o.Cluster]; ws != nil {
					ws.noteWrite(a, o, nil)
				}
			}
		}
		c.forget(s.version)
	}
	s.endWatches(func(w *watcher) bool { return hasGroupResource(old.apis, w.view.api.groupResource()) }, (*watcher).finish)
}

// load returns the same values for as long as the schema stays. As in kcp, one that is deleted while in use goes on working.
func (e *Export) load(name string) ([]*api, error) {
	o, loaded := e.workspace.get(schemasAPI, "", name), e.schemas[name]
	if o != nil && o.uid() != loaded.uid {
		apis, err := e.apisOfSchema(o.doc)
		if err != nil {
			return nil, err
		}
		loaded = loadedSchema{o.uid(), apis}
		e.schemas[name] = loaded
	}
	if loaded.apis == nil {
		return nil, errors.New("it does not exist")
	}
	return loaded.apis, nil
}

func (e *Export) ownSecret() corev1.SecretReference {
	return corev1.SecretReference{Namespace: "kcp-system", Name: e.name}
}

// newIdentity stands for the Secret that kcp would make.
func (e *Export) newIdentity() {
	e.workspace.identities[e.ownSecret()] = fmt.Sprintf("%x", sha256.Sum256([]byte(e.k.newUID())))
}

// identityIn returns the hash of a Secret's key, or nothing.
func (ws *Workspace) identityIn(name corev1.SecretReference) string {
	var stored string
	if secret := decoded[corev1.Secret](ws.get(secretsAPI, name.Namespace, name.Name)); secret != nil {
		if key := secret.Data[apisv1alpha1.SecretKeyAPIExportIdentity]; len(key) > 0 {
			stored = fmt.Sprintf("%x", sha256.Sum256(key))
		}
	}
	return cmp.Or(ws.identities[name], stored)
}

// ensureSlice makes the endpoint slice that has the export's name.
func (e *Export) ensureSlice(obj *apisv1alpha2.APIExport) error {
	r := e.workspace.ref(slicesAPI, "", e.name)
	_, skip := obj.Annotations["apiexports.apis.kcp.io/skip-endpointslice"]
	if isGoing := obj.DeletionTimestamp != nil || e.workspace.removing; skip || isGoing || e.staysWithoutSlice || r.get() != nil {
		return nil
	}
	slice := &apisv1alpha1.APIExportEndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Name: e.name, OwnerReferences: e.asOwner()},
		Spec:       apisv1alpha1.APIExportEndpointSliceSpec{APIExport: apisv1alpha1.ExportBindingReference{Path: e.workspace.path, Name: e.name}},
	}
	return createWithStatus(r, slice, e.workspace.sliceStatus(slice))
}

func (e *Export) asOwner() []metav1.OwnerReference {
	return []metav1.OwnerReference{{
		APIVersion: apisv1alpha1.SchemeGroupVersion.String(), Kind: exportsAPI.Kind, Name: e.name, UID: e.ref().get().uid(),
	}}
}
