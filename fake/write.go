package fake

import (
	"encoding/base64"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"

	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// This file has the rules that every write follows, whether it came from a
// client, the test or the fake's own bookkeeping. Each function needs the lock
// and a workspace that is on a shard, and takes over the forked document it is given.

// serverFields are the parts of metadata that no writer can set.
var serverFields = []string{"uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"}

func (ws *Workspace) get(a *api, namespace, name string) *object {
	return ws.shard.collection(a).get(key{ws.cluster, namespace, name})
}

func (ws *Workspace) list(a *api) []*object {
	return ws.shard.collection(a).at(ws.cluster, ws.shard.version)
}

func (a *api) invalid(name string, cause *field.Error) error {
	return apierrors.NewInvalid(a.gvk().GroupKind(), name, field.ErrorList{cause})
}

func (ws *Workspace) create(a *api, doc document) (*object, error) {
	meta := doc.meta()
	if prefix := meta.GetGenerateName(); meta.GetName() == "" && prefix != "" {
		for meta.GetName() == "" || ws.get(a, meta.GetNamespace(), meta.GetName()) != nil {
			meta.SetName(prefix + rand.String(5))
		}
	}
	name := meta.GetName()
	if name == "" {
		return nil, a.invalid(name, field.Required(field.NewPath("metadata", "name"), "give name or generateName"))
	}
	for _, part := range [][2]string{{"name", name}, {"namespace", meta.GetNamespace()}} {
		if problems := content.IsPathSegmentName(part[1]); len(problems) > 0 {
			return nil, a.invalid(name, field.Invalid(field.NewPath("metadata", part[0]), part[1], strings.Join(problems, "; ")))
		}
	}
	if b := ws.binding(a.export); b != nil && ws.unbinding(b) {
		return nil, apierrors.NewForbidden(a.groupResource(), name, errors.New("its APIBinding is being deleted"))
	}
	if ws.removing && !a.ClusterScoped {
		return nil, apierrors.NewForbidden(a.groupResource(), name, errors.New("its namespace is being deleted, with its workspace"))
	}
	if ws.get(a, meta.GetNamespace(), name) != nil {
		return nil, apierrors.NewAlreadyExists(a.groupResource(), name)
	}
	for _, name := range serverFields {
		delete(doc.metadata(), name)
	}
	doc.metadata()["uid"] = ws.k.newUID()
	meta.SetCreationTimestamp(metav1.Now())
	if !a.native {
		meta.SetGeneration(1)
	}
	return ws.shard.write(ws.shard.collection(a), nil, ws.newObject(a, doc)), nil
}

func (ws *Workspace) update(a *api, old *object, doc document) (*object, error) {
	for _, name := range serverFields {
		copyField(doc.metadata(), old.doc.metadata(), name)
	}
	meta := doc.meta()
	if old.deleting() {
		had := old.doc.meta().GetFinalizers()
		for _, finalizer := range meta.GetFinalizers() {
			if !slices.Contains(had, finalizer) {
				return nil, a.invalid(old.Name, field.Forbidden(field.NewPath("metadata", "finalizers"), "an object that is being deleted cannot get the new finalizer "+finalizer))
			}
		}
		if len(meta.GetFinalizers()) == 0 {
			ws.shard.write(ws.shard.collection(a), old, nil)
			return ws.newObject(a, doc), nil
		}
	}
	o := ws.newObject(a, doc)
	keepTimes(doc, old.doc)
	if !sameExcept(doc, old.doc, "apiVersion", "metadata", "status") || a.NoStatus && !reflect.DeepEqual(doc["status"], old.doc["status"]) {
		a.nextGeneration(doc)
	} else if sameExcept(doc, old.doc, "apiVersion") && slices.Equal(o.claimants, old.claimants) {
		return old, nil
	}
	return ws.shard.write(ws.shard.collection(a), old, o), nil
}

// delete returns the object if finalizers keep it, and nil if it is gone.
func (ws *Workspace) delete(a *api, old *object) *object {
	switch {
	case len(old.doc.meta().GetFinalizers()) == 0:
		return ws.shard.write(ws.shard.collection(a), old, nil)
	case old.deleting():
		return old
	}
	doc := old.doc.fork()
	doc.meta().SetDeletionTimestamp(new(metav1.Now()))
	doc.meta().SetDeletionGracePeriodSeconds(new(int64))
	a.nextGeneration(doc)
	return ws.shard.write(ws.shard.collection(a), old, ws.newObject(a, doc))
}

// publish creates one of the objects that kcp would keep up to date, or else
// replaces all but its metadata, which the test may have changed.
func (ws *Workspace) publish(a *api, obj runtime.Object) error {
	doc, err := documentOf(obj)
	if err != nil {
		return err
	}
	doc.meta().SetGroupVersionKind(a.gvk())
	old := ws.get(a, doc.meta().GetNamespace(), doc.meta().GetName())
	if old == nil {
		_, err = ws.create(a, doc)
		return err
	}
	doc["metadata"] = maps.Clone(old.doc.metadata())
	_, err = ws.update(a, old, doc)
	return err
}

// setCondition sets one condition in the status of an object that has no namespace, if it exists.
func (ws *Workspace) setCondition(a *api, name string, kind conditionsv1alpha1.ConditionType, holds bool) error {
	old := ws.get(a, "", name)
	if old == nil {
		return nil
	}
	value := string(metav1.ConditionFalse)
	if holds {
		value = string(metav1.ConditionTrue)
	}
	oldStatus, _ := old.doc["status"].(map[string]any)
	oldConditions, _ := oldStatus["conditions"].([]any)
	all := []any{map[string]any{"type": string(kind), "status": value, "lastTransitionTime": metav1.Now().ToUnstructured()}}
	for _, condition := range oldConditions {
		switch fields, _ := condition.(map[string]any); {
		case fields["type"] != string(kind):
			all = append(all, condition)
		case fields["status"] == value:
			return nil
		}
	}
	doc, status := old.doc.fork(), map[string]any{}
	maps.Copy(status, oldStatus)
	status["conditions"], doc["status"] = all, status
	_, err := ws.update(a, old, doc)
	return err
}

func (ws *Workspace) newObject(a *api, doc document) *object {
	doc.annotate(clusterAnnotation, ws.cluster)
	if a.groupResource() == (schema.GroupResource{Resource: "secrets"}) {
		encodeStringData(doc)
	}
	meta := doc.meta()
	return &object{
		key:       key{ws.cluster, meta.GetNamespace(), meta.GetName()},
		doc:       doc,
		labels:    meta.GetLabels(),
		export:    a.export,
		claimants: ws.claimants(a, doc),
	}
}

// encodeStringData moves a Secret's stringData into its data.
func encodeStringData(doc document) {
	plain, found, _ := unstructured.NestedStringMap(doc, "stringData")
	if !found {
		return
	}
	old, _ := doc["data"].(map[string]any)
	data := make(map[string]any, len(old)+len(plain))
	maps.Copy(data, old)
	for name, value := range plain {
		data[name] = base64.StdEncoding.EncodeToString([]byte(value))
	}
	doc["data"] = data
	delete(doc, "stringData")
}

func (o *object) deleting() bool { return o.doc.metadata()["deletionTimestamp"] != nil }

func (a *api) nextGeneration(doc document) {
	if !a.native {
		doc.meta().SetGeneration(doc.meta().GetGeneration() + 1)
	}
}

func sameExcept(a, b document, ignored ...string) bool {
	within := func(a, b document) bool {
		for name, value := range a {
			if !slices.Contains(ignored, name) && !reflect.DeepEqual(value, b[name]) {
				return false
			}
		}
		return true
	}
	return within(a, b) && within(b, a)
}
