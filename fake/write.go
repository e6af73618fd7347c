package fake

import (
	"encoding/base64"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/storage/names"
)

// This file has the rules that every write follows, whether it came from a
// client, the test or the fake's own bookkeeping. Each function needs the lock
// and a workspace that is on a shard, and takes over the forked document it is given.

// serverFields are the parts of metadata that no writer can set.
var serverFields = []string{"uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"}

// clearServerFields is for a new object. Kubernetes' own types keep the generation that they are given.
func (a *api) clearServerFields(doc document) {
	for _, name := range serverFields {
		if name != "generation" || !a.native {
			delete(doc.metadata(), name)
		}
	}
}

// get and list find nothing in a workspace that is on no shard.
func (ws *Workspace) get(a *api, namespace, name string) *object {
	if ws.shard == nil {
		return nil
	}
	return ws.shard.collection(a).get(key{ws.cluster, namespace, name})
}

func (ws *Workspace) list(a *api) []*object {
	if ws.shard == nil {
		return nil
	}
	return ws.shard.collection(a).at(ws.cluster, ws.shard.version)
}

// write replaces before with after, and returns what it stored. Either may be nil.
func (ws *Workspace) write(a *api, before, after *object) *object {
	after = ws.shard.write(ws.shard.collection(a), before, after)
	if !ws.shard.dryRun {
		ws.noteWrite(a, before, after)
	}
	return after
}

func (a *api) invalid(name string, cause *field.Error) error {
	return apierrors.NewInvalid(a.gvk().GroupKind(), name, field.ErrorList{cause})
}

func (ws *Workspace) generateName(a *api, meta metav1.Object) {
	if prefix := meta.GetGenerateName(); meta.GetName() == "" && prefix != "" {
		for meta.GetName() == "" || ws.get(a, meta.GetNamespace(), meta.GetName()) != nil {
			meta.SetName(names.SimpleNameGenerator.GenerateName(prefix))
		}
	}
}

func (ws *Workspace) create(a *api, doc document) (*object, error) {
	meta := doc.meta()
	ws.generateName(a, meta)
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
	a.clearServerFields(doc)
	doc.metadata()["uid"] = ws.k.newUID()
	meta.SetCreationTimestamp(metav1.Now())
	if !a.native {
		meta.SetGeneration(1)
	}
	return ws.write(a, nil, ws.newObject(a, doc)), nil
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
		if len(meta.GetFinalizers()) == 0 && !hasContentFinalizer(a, doc) {
			ws.write(a, old, nil)
			return &object{key: old.key, doc: doc}, nil
		}
	}
	o := ws.newObject(a, doc)
	keepTimes(doc, old.doc)
	if !sameExcept(doc, old.doc, "apiVersion", "metadata", "status") || a.NoStatus && !reflect.DeepEqual(doc["status"], old.doc["status"]) {
		a.nextGeneration(doc)
	} else if sameExcept(doc, old.doc, "apiVersion") && slices.Equal(o.claimants, old.claimants) {
		return old, nil
	}
	return ws.write(a, old, o), nil
}

// delete returns the object if finalizers keep it, and nil if it is gone.
func (ws *Workspace) delete(a *api, old *object) *object { return ws.deleteWith(a, old, "") }

// deleteWith is delete with a policy for the object's dependents, which may be empty.
func (ws *Workspace) deleteWith(a *api, old *object, policy metav1.DeletionPropagation) *object {
	finalizers := finalizersFor(old, policy)
	switch {
	case len(finalizers) == 0 && !hasContentFinalizer(a, old.doc):
		return ws.write(a, old, nil)
	case old.deleting() && slices.Equal(finalizers, old.doc.meta().GetFinalizers()):
		return old
	}
	doc := old.doc.fork()
	doc.meta().SetFinalizers(finalizers)
	if !old.deleting() {
		doc.meta().SetDeletionTimestamp(new(metav1.Now()))
		if a == namespacesAPI {
			set(doc, string(corev1.NamespaceTerminating), "status", "phase")
		} else {
			doc.meta().SetDeletionGracePeriodSeconds(new(int64))
		}
		if generation := doc.meta().GetGeneration(); generation > 0 {
			doc.meta().SetGeneration(generation + 1)
		}
	}
	return ws.write(a, old, ws.newObject(a, doc))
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

func (ws *Workspace) newObject(a *api, doc document) *object {
	if !ws.shard.dryRun { // kcp adds it on the way out of its storage.
		doc.annotate(clusterAnnotation, ws.cluster)
	}
	if a == secretsAPI {
		encodeStringData(doc)
	}
	meta := doc.meta()
	return &object{
		key:       key{ws.cluster, meta.GetNamespace(), meta.GetName()},
		doc:       doc,
		labels:    meta.GetLabels(),
		identity:  a.identity(),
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

func (o *object) uid() types.UID { return o.doc.meta().GetUID() }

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
