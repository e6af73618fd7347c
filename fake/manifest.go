package fake

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// This file makes the objects that a test or a client creates take effect.

func typed[T any](doc document) (*T, error) {
	obj := new(T)
	return obj, runtime.DefaultUnstructuredConverter.FromUnstructured(doc, obj)
}

// hasStatus is false for the empty status of a Go type.
func hasStatus(doc document) bool {
	status, _ := doc["status"].(map[string]any)
	return len(status) > 0
}

// submit is create for an object from outside. One that has a status is only stored, as
// whoever gave it that is playing kcp's part.
func (ws *Workspace) submit(a *api, doc document) (*object, error) {
	var act func(*Workspace, document) (effect func(name string) error, err error)
	switch a.groupResource() {
	case exportsAPI.groupResource():
		act = (*Workspace).planExport
	case bindingsAPI.groupResource():
		act = (*Workspace).planBinding
	case workspaceTypes.GVR.GroupResource():
		act = (*Workspace).planType
	case workspaces.GVR.GroupResource():
		act = (*Workspace).planWorkspace
	}
	if act == nil || hasStatus(doc) || ws.cluster == systemCluster {
		return ws.create(a, doc)
	}
	effect, err := act(ws, doc)
	if err != nil {
		return nil, a.invalid(doc.meta().GetName(), field.Invalid(field.NewPath("spec"), field.OmitValueType{}, err.Error()))
	}
	o, err := ws.create(a, doc)
	if err != nil || effect == nil || ws.shard.dryRun {
		return o, err
	}
	return o, effect(o.Name)
}

// planExport leaves an export alone until it has a resource or a claim, and its schemas exist.
func (ws *Workspace) planExport(doc document) (func(string) error, error) {
	given, err := typed[apisv1alpha2.APIExport](doc)
	if err != nil || len(given.Spec.Resources)+len(given.Spec.PermissionClaims) == 0 || ws.k.findExport(ws, given.Name) != nil {
		return nil, nil //nolint:nilerr // A test may store what does not decode.
	}
	e := &Export{k: ws.k, workspace: ws}
	for _, r := range given.Spec.Resources {
		o := ws.get(schemasAPI, "", r.Schema)
		if o == nil {
			return nil, nil
		}
		versions, err := e.apisOfSchema(o.doc)
		if err != nil {
			return nil, fmt.Errorf("the schema %s: %w", r.Schema, err)
		}
		e.apis = append(e.apis, versions...)
		ws.k.read.Insert(schemasAPI.groupResource())
	}
	for _, c := range given.Spec.PermissionClaims {
		var owner *Export
		if at := slices.IndexFunc(ws.k.exports, func(other *Export) bool { return other.identity == c.IdentityHash }); at >= 0 {
			owner = ws.k.exports[at]
		}
		if err := e.addClaim(schema.GroupResource(c.GroupResource), owner, c.Verbs); err != nil {
			return nil, err
		}
	}
	return func(name string) error {
		e.name = name
		return e.start()
	}, nil
}

// apisOfSchema puts the storage version first.
func (e *Export) apisOfSchema(doc document) (apis []*api, err error) {
	given, err := typed[apisv1alpha1.APIResourceSchema](doc)
	if err != nil {
		return nil, err
	}
	if c := given.Spec.Conversion; c != nil && c.Strategy != apisv1alpha1.ConversionStrategyType(apiextensionsv1.NoneConverter) {
		return nil, errors.New("the fake calls no conversion webhook")
	}
	for _, v := range given.Spec.Versions {
		made, err := e.k.newAPIs([]Resource{{
			GVR: gvr(given.Spec.Group, v.Name, given.Spec.Names.Plural), Kind: given.Spec.Names.Kind,
			ClusterScoped: given.Spec.Scope == apiextensionsv1.ClusterScoped, NoStatus: v.Subresources.Status == nil,
		}}, e)
		if err != nil {
			return nil, err
		}
		a := made[0]
		if a.withdrawn, a.schema, a.schemaObject = !v.Served, string(v.Schema.Raw), given.Name; v.Storage {
			apis = slices.Insert(apis, 0, a)
		} else {
			apis = append(apis, a)
		}
	}
	return apis, nil
}

// planBinding leaves a binding alone if there is no such export, or it is bound already.
func (ws *Workspace) planBinding(doc document) (func(string) error, error) {
	given, err := typed[apisv1alpha2.APIBinding](doc)
	e := ws.exportOfBinding(doc)
	if err != nil || e == nil || ws.binding(e) != nil || ws.canBind(e) != nil {
		return nil, nil //nolint:nilerr // kcp stores such a binding too.
	}
	if finalizers := doc.meta().GetFinalizers(); !slices.Contains(finalizers, bindingFinalizer) {
		doc.meta().SetFinalizers(append(finalizers, bindingFinalizer))
	}
	doc.annotate(pathAnnotation, ws.path)
	return func(name string) error {
		return ws.addBinding(&binding{export: e, name: name, ready: true, since: metav1.Now(), answers: given.Spec.PermissionClaims, decided: slices.Clone(e.claims)})
	}, nil
}

// noteIfIdle is for an object that the test has created. kcp's controllers would act on
// those of its own groups.
func (ws *Workspace) noteIfIdle(a *api, o *object) {
	if now := ws.get(a, o.Namespace, o.Name); isKCPGroup(a.GVR.Group) && !hasStatus(now.doc) &&
		(a.export == nil || a.export.everywhere) && !slices.ContainsFunc(ws.k.options.resources, func(r Resource) bool { return r.GVR == a.GVR }) {
		ws.k.idle = append(ws.k.idle, idleObject{a, ws.path, o.Name})
	}
}

// idleObject is one that the fake has stored and done nothing about.
type idleObject struct {
	api        *api
	path, name string
}

// checkIdle fails if such an object cannot have had any effect on the test.
func (k *KCP) checkIdle() error {
	var names []string
	for _, o := range k.idle {
		if !k.read.Has(o.api.groupResource()) {
			names = append(names, fmt.Sprintf("the %s %q in %s", o.api.Kind, o.name, o.path))
		}
	}
	if len(names) == 0 {
		return nil
	}
	return fmt.Errorf("nothing has read %s, and the fake has not acted on it as kcp would; go doc lists what it acts on, under Objects that take effect", strings.Join(names, " or "))
}
