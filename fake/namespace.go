package fake

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// lastingNamespaces cannot be deleted by a client.
var lastingNamespaces = []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic}

// addNamespaceOf creates the namespace of an object that the test has just stored, if that is missing. The two are
// one write, with one version. So the versions and UIDs of a test's objects do not depend on their namespaces.
func (ws *Workspace) addNamespaceOf(o *object) {
	if o.Namespace == "" || ws.get(namespacesAPI, "", o.Namespace) != nil {
		return
	}
	doc := document(namespacesAPI.New("", o.Namespace).Object)
	completeNamespace(nil, doc)
	doc.meta().SetUID("1" + o.uid()[1:])
	doc.meta().SetCreationTimestamp(metav1.Now())
	ws.shard.version--
	ws.write(namespacesAPI, nil, ws.newObject(namespacesAPI, doc))
}

// completeNamespace adds what a server gives to each. old is nil for a new one.
func completeNamespace(old *object, doc document) {
	set(doc, doc.meta().GetName(), "metadata", "labels", corev1.LabelMetadataName)
	if old != nil {
		copyField(doc, old.doc, "spec")
		return
	}
	set(doc, []any{string(corev1.FinalizerKubernetes)}, "spec", "finalizers")
	if !hasStatus(doc) {
		set(doc, string(corev1.NamespaceActive), "status", "phase")
	}
}

// hasContentFinalizer reports whether an object is a namespace that has yet to be emptied.
func hasContentFinalizer(a *api, doc document) bool {
	finalizers, _, _ := unstructured.NestedStringSlice(doc, "spec", "finalizers")
	return a == namespacesAPI && len(finalizers) > 0
}

// checkNamespace refuses a new object whose namespace does not exist, or is being deleted.
func (c *call) checkNamespace(name string) error {
	switch namespace := c.workspace.get(namespacesAPI, "", c.Namespace); {
	case c.api.ClusterScoped:
		return nil
	case namespace == nil:
		return apierrors.NewNotFound(namespacesAPI.groupResource(), c.Namespace)
	case namespace.deleting():
		err := apierrors.NewForbidden(c.api.groupResource(), name, fmt.Errorf("namespace %s is being terminated", c.Namespace))
		err.ErrStatus.Details.Causes = []metav1.StatusCause{{
			Type: corev1.NamespaceTerminatingCause, Message: fmt.Sprintf("namespace %s is being terminated", c.Namespace), Field: namespaceField,
		}}
		return err
	}
	return nil
}

func (c *call) checkNamespaceDelete(old *object) error {
	if c.api == namespacesAPI && slices.Contains(lastingNamespaces, old.Name) {
		return apierrors.NewForbidden(c.api.groupResource(), old.Name, errors.New("this namespace may not be deleted"))
	}
	return nil
}

func (r ref) reconcileNamespace(o *object) error {
	if o == nil || !o.deleting() || !r.ws.deleteAll(r.ws.apis(false), func(o *object) bool { return o.Namespace == r.name }) {
		return nil
	}
	return r.edit(func(doc document) { unstructured.RemoveNestedField(doc, "spec", "finalizers") })
}
