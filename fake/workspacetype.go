package fake

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// This file makes workspaces from Workspace objects, with what their type asks for.

// ownTypes are the WorkspaceTypes that kcp has in root. They ask for nothing.
var ownTypes = []tenancyv1alpha1.WorkspaceTypeName{"universal", "organization", "team", "home", "homebucket", "root"}

// workspaceType is a WorkspaceType whose status the fake keeps.
type workspaceType struct {
	workspace *Workspace
	name      string
}

func (ws *Workspace) planType(document) (func(string) error, error) {
	return func(name string) error {
		t := workspaceType{ws, name}
		ws.k.workspaceTypes = append(ws.k.workspaceTypes, t)
		return t.publish()
	}, nil
}

func (t workspaceType) initializer() string { return t.workspace.cluster + ":" + t.name }

// read returns nil if the object is gone, or does not decode.
func (t workspaceType) read() *tenancyv1alpha1.WorkspaceType {
	if t.workspace == nil || t.workspace.shard == nil {
		return nil
	}
	if o := t.workspace.get(t.workspace.k.api(workspaceTypes), "", t.name); o != nil {
		if obj, err := typed[tenancyv1alpha1.WorkspaceType](o.doc); err == nil {
			return obj
		}
	}
	return nil
}

// publish names both virtual workspaces of every shard, as kcp does for any type.
func (t workspaceType) publish() error {
	obj := t.read()
	if obj == nil {
		return nil
	}
	obj.Status.VirtualWorkspaces = nil
	for _, s := range t.workspace.k.shards {
		for _, stage := range stages {
			obj.Status.VirtualWorkspaces = append(obj.Status.VirtualWorkspaces, tenancyv1alpha1.VirtualWorkspace{
				URL: s.URL() + "/services/" + stage.service + "/" + t.initializer(), Type: stage.kind,
			})
		}
	}
	return t.workspace.publish(t.workspace.k.api(workspaceTypes), obj)
}

func (k *KCP) publishTypes() error {
	var errs []error
	for _, t := range k.workspaceTypes {
		errs = append(errs, t.publish())
	}
	return errors.Join(errs...)
}

// recipe is what a type, and those that it extends, ask of a new workspace.
type recipe struct {
	types                     []workspaceType
	initializers, terminators []string
	exports                   []*Export
}

// add takes a reference that an object in ws has.
func (r *recipe) add(ws *Workspace, ref tenancyv1alpha1.WorkspaceTypeReference) error {
	t := workspaceType{ws.k.findWorkspace(cmp.Or(ref.Path, ws.path)), string(ref.Name)}
	obj := t.read()
	switch {
	case obj == nil && (ref.Name == "" || slices.Contains(ownTypes, ref.Name)), slices.Contains(r.types, t):
		return nil
	case obj == nil:
		return fmt.Errorf("there is no WorkspaceType %q in %s", ref.Name, cmp.Or(ref.Path, ws.path))
	}
	if r.types = append(r.types, t); obj.Spec.Initializer {
		r.initializers = append(r.initializers, t.initializer())
	}
	if obj.Spec.Terminator {
		r.terminators = append(r.terminators, t.initializer())
	}
	for _, wanted := range obj.Spec.DefaultAPIBindings {
		e := ws.k.findExport(ws.k.findWorkspace(cmp.Or(wanted.Path, t.workspace.path)), wanted.Export)
		if e == nil {
			return fmt.Errorf("the WorkspaceType %q binds the export %q, which does not exist", ref.Name, wanted.Export)
		}
		if !slices.Contains(r.exports, e) {
			r.exports = append(r.exports, e)
		}
	}
	for _, base := range obj.Spec.Extend.With {
		if err := r.add(t.workspace, base); err != nil {
			return err
		}
	}
	return nil
}

func (k *KCP) shardFor(location *tenancyv1alpha1.WorkspaceLocation) (*Shard, error) {
	if location == nil || location.Selector == nil {
		return k.shards[0], nil
	}
	selector, err := metav1.LabelSelectorAsSelector(location.Selector)
	if err != nil {
		return nil, err
	}
	for _, s := range k.shards {
		if o := k.clusters[rootCluster].get(k.api(shardsResource), "", s.name); o != nil && selector.Matches(o.labels) {
			return s, nil
		}
	}
	return nil, fmt.Errorf("no shard has the labels %s", selector)
}

// planWorkspace leaves an object alone if the test has made that workspace itself.
func (ws *Workspace) planWorkspace(doc document) (func(string) error, error) {
	given, err := typed[tenancyv1alpha1.Workspace](doc)
	if err != nil || ws.k.findWorkspace(ws.path+":"+given.Name) != nil {
		return nil, nil //nolint:nilerr // A test may store what does not decode.
	}
	var r recipe
	shard, err := ws.k.shardFor(given.Spec.Location)
	if err == nil && given.Spec.Type != nil {
		err = r.add(ws, *given.Spec.Type)
	}
	return func(name string) error {
		child, err := shard.newWorkspace(ws.path+":"+name, r.initializers, r.terminators)
		if err != nil {
			return err
		}
		child.parent = ws
		ws.children = append(ws.children, child)
		errs := []error{child.publishInParent()}
		for _, e := range r.exports {
			errs = append(errs, child.bind(e, true))
		}
		return errors.Join(errs...)
	}, err
}

const workspaceFinalizer = "core.kcp.io/logicalcluster"

// publishInParent keeps the Workspace object, if there is one, in step with the LogicalCluster.
func (ws *Workspace) publishInParent() error {
	if ws.parent == nil || ws.parent.shard == nil {
		return nil
	}
	a := ws.k.api(workspaces)
	old := ws.parent.get(a, "", ws.Path().Base())
	if old == nil {
		return nil
	}
	obj, err := typed[tenancyv1alpha1.Workspace](old.doc)
	if err != nil {
		return err
	}
	obj.Spec.Cluster, obj.Spec.URL = ws.cluster, ws.k.proxy.url+"/clusters/"+ws.path
	obj.Finalizers = slices.DeleteFunc(obj.Finalizers, func(f string) bool { return f == workspaceFinalizer })
	if cluster := ws.logicalCluster(); cluster != nil {
		obj.Finalizers = append(obj.Finalizers, workspaceFinalizer)
		obj.Status.Phase, obj.Status.Initializers, obj.Status.Terminators = cluster.Status.Phase, cluster.Status.Initializers, cluster.Status.Terminators
	}
	doc, err := documentOf(obj)
	if err == nil {
		_, err = ws.parent.update(a, old, doc.fork())
	}
	return err
}

// logicalCluster returns nil if it is gone, or does not decode.
func (ws *Workspace) logicalCluster() *corev1alpha1.LogicalCluster {
	if ws.shard == nil {
		return nil
	}
	if o := ws.get(logicalClustersAPI, "", corev1alpha1.LogicalClusterName); o != nil {
		if obj, err := typed[corev1alpha1.LogicalCluster](o.doc); err == nil {
			return obj
		}
	}
	return nil
}
