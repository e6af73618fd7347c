package fake

import (
	"cmp"
	"fmt"
	"slices"

	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
)

// ownTypes are the WorkspaceTypes that kcp has in root. They all extend the first, which makes the namespace "default".
var ownTypes = []tenancyv1alpha1.WorkspaceTypeName{"universal", "organization", "team", "home", "homebucket", "root"}

func (ws *Workspace) defaultChildType() map[string]any {
	switch {
	case ws.childType != nil:
		return map[string]any{"path": ws.childType.Path, "name": string(ws.childType.Name)}
	case ws.cluster == rootCluster:
		return map[string]any{"path": rootCluster, "name": "organization"}
	}
	return map[string]any{"path": rootCluster, "name": "universal"}
}

// reconcileType names both virtual workspaces of every shard, as kcp does for any type.
func (r ref) reconcileType() error {
	status := &tenancyv1alpha1.WorkspaceTypeStatus{
		Conditions: problem{}.as(conditionsv1alpha1.ReadyCondition, tenancyv1alpha1.WorkspaceTypeVirtualWorkspaceURLsReady),
	}
	for _, s := range r.ws.k.shards {
		for _, stage := range stages {
			status.VirtualWorkspaces = append(status.VirtualWorkspaces, tenancyv1alpha1.VirtualWorkspace{
				URL: s.URL() + "/services/" + stage.service + "/" + r.ws.cluster + ":" + r.name, Type: stage.kind,
			})
		}
	}
	return setStatus(r, status)
}

// workspaceType takes a nil workspace. It returns nil if there is no such object.
func (ws *Workspace) workspaceType(name string) *tenancyv1alpha1.WorkspaceType {
	if ws == nil || ws.shard == nil {
		return nil
	}
	return decoded[tenancyv1alpha1.WorkspaceType](ws.get(ws.k.api(workspaceTypes), "", name))
}

// recipe is what a type, and those that it extends, ask of a new workspace.
type recipe struct {
	types        []ref
	isUniversal  bool
	childType    *tenancyv1alpha1.WorkspaceTypeReference
	initializers []corev1alpha1.LogicalClusterInitializer
	terminators  []corev1alpha1.LogicalClusterTerminator
	bindings     []tenancyv1alpha1.APIExportReference
}

func (ws *Workspace) recipeOf(child *tenancyv1alpha1.Workspace) (r recipe, _ error) {
	err := r.add(ws, *cmp.Or(child.Spec.Type, &tenancyv1alpha1.WorkspaceTypeReference{}))
	return r, err
}

// add takes a reference that an object in ws has.
func (r *recipe) add(ws *Workspace, given tenancyv1alpha1.WorkspaceTypeReference) error {
	path, name := cmp.Or(given.Path, ws.path), string(given.Name)
	home := ws.k.findWorkspace(path)
	if given.Path == "" && home.workspaceType(name) == nil {
		home = ws.k.clusters[rootCluster]
	}
	obj := home.workspaceType(name)
	switch {
	case obj == nil && (name == "" || slices.Contains(ownTypes, given.Name)):
		r.isUniversal = true
		return nil
	case obj == nil:
		return fmt.Errorf("there is no WorkspaceType %q in %s", name, path)
	}
	t := home.ref(ws.k.api(workspaceTypes), "", name)
	if slices.Contains(r.types, t) {
		return nil
	}
	if child := obj.Spec.DefaultChildWorkspaceType; child != nil && len(r.types) == 0 { // It is not inherited.
		r.childType = &tenancyv1alpha1.WorkspaceTypeReference{Path: cmp.Or(child.Path, home.path), Name: child.Name}
	}
	r.types = append(r.types, t)
	if obj.Spec.Initializer {
		r.initializers = append(r.initializers, corev1alpha1.LogicalClusterInitializer(home.cluster+":"+name))
	}
	if obj.Spec.Terminator {
		r.terminators = append(r.terminators, corev1alpha1.LogicalClusterTerminator(home.cluster+":"+name))
	}
	for _, wanted := range obj.Spec.DefaultAPIBindings {
		wanted.Path = cmp.Or(wanted.Path, home.cluster)
		r.bindings = append(r.bindings, wanted)
	}
	for _, base := range obj.Spec.Extend.With {
		if err := r.add(home, base); err != nil {
			return err
		}
	}
	return nil
}
