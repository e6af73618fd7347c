package fake

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// This file has what kcp adds to its own kinds of object, and what it refuses.

// submit is create with all that kcp adds to a new object.
func (ws *Workspace) submit(a *api, doc document) (*object, error) {
	ws.complete(a, nil, doc)
	return ws.create(a, doc)
}

// complete takes a forked document. old is nil for a create.
func (ws *Workspace) complete(a *api, old *object, doc document) {
	switch a.groupResource() {
	case namespacesAPI.groupResource():
		completeNamespace(old, doc)
	case exportsAPI.groupResource(), workspaceTypes.GVR.GroupResource():
		doc.annotate(pathAnnotation, ws.path)
	case bindingsAPI.groupResource():
		doc.annotate(pathAnnotation, ws.path)
		if old == nil || !old.deleting() {
			doc.addFinalizer(bindingFinalizer)
		}
	case workspaces.GVR.GroupResource():
		if spec, _ := doc["spec"].(map[string]any); old == nil && spec["type"] == nil {
			set(doc, ws.defaultChildType(), "spec", "type")
		}
	}
}

// admit is for a client's write. old is nil for a create.
func (c *call) admit(old *object, doc document) error {
	if old != nil && c.Subresource == "" {
		c.workspace.complete(c.api, old, doc)
	}
	var err error
	switch given := (&object{doc: doc}); c.api.groupResource() {
	case exportsAPI.groupResource():
		err = c.checkExport(decoded[apisv1alpha2.APIExport](given))
	case bindingsAPI.groupResource():
		err = c.checkBinding(decoded[apisv1alpha2.APIBinding](old), decoded[apisv1alpha2.APIBinding](given))
	case slicesAPI.groupResource():
		if slice := decoded[apisv1alpha1.APIExportEndpointSlice](given); old == nil && slice != nil {
			err = c.checkBindRight(slice.Spec.APIExport.Path, slice.Spec.APIExport.Name)
		}
	case workspaces.GVR.GroupResource():
		err = c.checkWorkspace(decoded[tenancyv1alpha1.Workspace](old), decoded[tenancyv1alpha1.Workspace](given))
	}
	if err != nil {
		return apierrors.NewForbidden(c.api.groupResource(), doc.meta().GetName(), err)
	}
	return nil
}

func (c *call) checkExport(obj *apisv1alpha2.APIExport) error {
	if obj == nil {
		return nil
	}
	for n, given := range obj.Spec.PermissionClaims {
		if given.IdentityHash == "" && given.Group != exportsAPI.GVR.Group && len(c.workspace.k.newClaim(given).apis) == 0 {
			return fmt.Errorf("spec.permissionClaims[%d] needs an identityHash, as %s is not built in", n, schema.GroupResource(given.GroupResource))
		}
	}
	for n, resource := range obj.Spec.Resources {
		if ending := "." + resource.Name + "." + cmp.Or(resource.Group, "core"); !strings.HasSuffix(resource.Schema, ending) {
			return fmt.Errorf("spec.resources[%d].schema must end in %s", n, ending)
		}
	}
	return nil
}

func (c *call) checkBinding(old, obj *apisv1alpha2.APIBinding) error {
	switch {
	case obj == nil:
		return nil
	case old != nil:
		if !reflect.DeepEqual(old.Spec.Reference, obj.Spec.Reference) {
			return errors.New("spec.reference cannot be changed")
		}
		return apisv1alpha2.ValidateAPIBindingUpdate(old, obj).ToAggregate()
	}
	if err := apisv1alpha2.ValidateAPIBinding(obj).ToAggregate(); err != nil {
		return err
	}
	return c.checkBindRight(obj.Spec.Reference.Export.Path, obj.Spec.Reference.Export.Name)
}

// checkBindRight lets an export be missing only where kcp need not look it up: in root, and in the same workspace.
func (c *call) checkBindRight(path, name string) error {
	ws := c.workspace
	if path != "" && path != rootCluster && !ws.exportAt(path, name).exists() {
		return fmt.Errorf("no permission to bind to export %s:%s, which does not exist", path, name)
	}
	home := ws.k.findWorkspace(cmp.Or(path, ws.path))
	if !c.user.may(home, action{verb: "bind", group: exportsAPI.GVR.Group, resource: exportsAPI.GVR.Resource, name: name}) {
		return fmt.Errorf("no permission to bind to export %s:%s", home.path, name)
	}
	return nil
}

func (c *call) checkWorkspace(old, obj *tenancyv1alpha1.Workspace) error {
	switch {
	case obj == nil:
		return nil
	case old != nil && !reflect.DeepEqual(old.Spec.Type, obj.Spec.Type):
		return errors.New("spec.type cannot be changed")
	case old != nil && old.Spec.Cluster != obj.Spec.Cluster:
		return errors.New("spec.cluster cannot be changed")
	case old != nil:
		return nil
	}
	r, err := c.workspace.recipeOf(obj)
	if err != nil {
		return err
	}
	mayNotUse := func(t ref) bool {
		return !c.user.may(t.ws, action{verb: "use", group: workspaceTypes.GVR.Group, resource: workspaceTypes.GVR.Resource, name: t.name})
	}
	if at := slices.IndexFunc(r.types, mayNotUse); at >= 0 {
		return fmt.Errorf("no permission to use the WorkspaceType %q", r.types[at].name)
	}
	return nil
}
