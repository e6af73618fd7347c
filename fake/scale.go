package fake

import (
	"fmt"
	"math"
	"strings"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// scaleAPI is the type of the subresource scale.
var scaleAPI = nativeAPI("autoscaling", "scale", "Scale")

// noReplicas stands for a count that the object lacks, so that a patch must set it.
const noReplicas = math.MinInt32

func splitPath(path string) []string { return strings.Split(strings.TrimPrefix(path, "."), ".") }

// scale serves that subresource of a stored object, which may be nil.
func (c *call) scale(o *object) (_ *object, err error) {
	onScale, view := *c, *c.view
	view.api, onScale.view = scaleAPI, &view
	var wanted document
	if c.Verb == "update" {
		if wanted, err = onScale.object(); err != nil {
			return nil, err
		}
	}
	if !c.shows(o) {
		return nil, c.notFound()
	}
	if c.Verb != "get" {
		if o, err = c.setScale(&onScale, o, wanted); err != nil {
			return nil, err
		}
	}
	doc, err := c.api.read(o.doc)
	if err != nil {
		return nil, err
	}
	scale := c.api.scaleOf(doc)
	if scale.Spec.Replicas == noReplicas {
		return nil, apierrors.NewInternalError(fmt.Errorf("the spec replicas field %q does not exist", c.api.scale.SpecReplicasPath))
	}
	c.view = &view
	doc, err = documentOf(scale)
	return &object{doc: doc}, err
}

// setScale takes the Scale of an update, or nil for a patch.
func (c *call) setScale(onScale *call, old *object, wanted document) (*object, error) {
	doc, err := c.api.read(old.doc)
	if err != nil {
		return nil, err
	}
	owners := managedfields.NewScaleHandler(doc.meta().GetManagedFields(), c.api.GVR.GroupVersion(), c.replicasPaths())
	scale := c.api.scaleOf(doc)
	if scale.ManagedFields, err = owners.ToSubresource(); err != nil {
		return nil, err
	}
	current, err := documentOf(scale)
	if err == nil && wanted == nil {
		wanted, err = onScale.patch(current)
	}
	if err == nil && c.isApply() {
		err = unexplained("kcp cannot apply a Scale: use a patch or an update")
	}
	if err == nil {
		err = onScale.track(current, wanted)
	}
	if err == nil {
		scale, err = typed[autoscalingv1.Scale](wanted)
	}
	if err != nil {
		return nil, err
	}
	if c.Verb == "update" {
		if err := c.check(old, scale.UID, ""); err != nil {
			return nil, err
		}
	}
	if scale.Spec.Replicas == noReplicas {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the spec replicas field %q cannot be empty", c.api.scale.SpecReplicasPath))
	}
	changed := doc.meta().DeepCopy()
	if scale.ResourceVersion != "" {
		changed.SetResourceVersion(scale.ResourceVersion)
	}
	entries, err := owners.ToParent(scale.ManagedFields)
	if err != nil {
		return nil, err
	}
	changed.SetManagedFields(entries)
	if err := unstructured.SetNestedField(changed.Object, int64(scale.Spec.Replicas), splitPath(c.api.scale.SpecReplicasPath)...); err != nil {
		return nil, err
	}
	return c.update(old, changed.Object)
}

// replicasPaths says where each version of the resource has its count.
func (c *call) replicasPaths() managedfields.ResourcePathMappings {
	paths := managedfields.ResourcePathMappings{}
	for _, a := range c.versions() {
		var path fieldpath.Path
		if a.scale != nil {
			for _, name := range splitPath(a.scale.SpecReplicasPath) {
				path = append(path, fieldpath.PathElement{FieldName: &name})
			}
		}
		paths[a.GVR.GroupVersion().String()] = path
	}
	return paths
}

func (a *api) scaleOf(doc document) *autoscalingv1.Scale {
	meta := doc.meta()
	scale := &autoscalingv1.Scale{ObjectMeta: metav1.ObjectMeta{
		Name: meta.GetName(), Namespace: meta.GetNamespace(), UID: meta.GetUID(),
		ResourceVersion: meta.GetResourceVersion(), CreationTimestamp: meta.GetCreationTimestamp(),
	}}
	scale.SetGroupVersionKind(scaleAPI.gvk())
	wanted, found, _ := unstructured.NestedInt64(doc, splitPath(a.scale.SpecReplicasPath)...)
	if !found {
		wanted = noReplicas
	}
	actual, _, _ := unstructured.NestedInt64(doc, splitPath(a.scale.StatusReplicasPath)...)
	scale.Spec.Replicas, scale.Status.Replicas = int32(wanted), int32(actual)
	if path := a.scale.LabelSelectorPath; path != nil {
		scale.Status.Selector, _, _ = unstructured.NestedString(doc, splitPath(*path)...)
	}
	return scale
}

// validateScale checks that an object's counts fit into a Scale.
func (a *api) validateScale(doc document, onlyStatus bool) (errs field.ErrorList) {
	if a.scale == nil {
		return nil
	}
	paths := []string{a.scale.StatusReplicasPath}
	if !onlyStatus {
		paths = append(paths, a.scale.SpecReplicasPath)
	}
	for _, path := range paths {
		if count, _, err := unstructured.NestedInt64(doc, splitPath(path)...); err != nil || count < 0 || count > math.MaxInt32 {
			errs = append(errs, field.Invalid(field.NewPath(path), count, fmt.Sprintf("must be an integer from 0 to %d", math.MaxInt32)))
		}
	}
	return errs
}
