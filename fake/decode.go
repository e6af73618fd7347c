package fake

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kjson "sigs.k8s.io/json"
)

// This file turns the JSON of a request into a document in the request's version.

// decode prunes an object and sets its defaults. strict has its unknown and duplicate fields.
func (c *call) decode(data []byte) (_ document, strict []error, _ error) {
	doc, strict, err := c.api.decode(data)
	if err != nil {
		return nil, nil, err
	}
	// A virtual workspace reads even Kubernetes' own types without their Go types.
	needsKind := c.api.schema != "" || c.api.ofKCP || c.api.native && c.virtual != nil
	if needsKind && (doc.meta().GetKind() == "" || doc.meta().GetAPIVersion() == "") {
		return nil, nil, errors.New("the object needs a kind and an apiVersion")
	}
	return doc, strict, nil
}

// reportFields treats unknown and duplicate fields as the option fieldValidation says.
func (c *call) reportFields(strict []error) error {
	switch directive := c.Query.Get("fieldValidation"); {
	case directive == metav1.FieldValidationIgnore:
	case directive == metav1.FieldValidationStrict && len(strict) > 0:
		return runtime.NewStrictDecodingError(strict)
	default:
		for _, err := range strict {
			c.AddWarning("", err.Error())
		}
	}
	return nil
}

// decode also returns an error for each unknown or duplicate field.
func (a *api) decode(data []byte) (_ document, strict []error, err error) {
	if a.native {
		return a.decodeNative(data)
	}
	var doc map[string]any
	if strict, err = kjson.UnmarshalStrict(data, &doc); err != nil {
		return nil, nil, err
	}
	if doc == nil {
		return nil, nil, errors.New("the object is null")
	}
	unknown, err := coerceMetadata(doc)
	if err != nil {
		return nil, nil, err
	}
	s, err := a.structure()
	if s != nil {
		var more []string
		more, err = s.coerce(doc)
		s.setDefaults(doc)
		unknown = append(unknown, more...)
	}
	for _, path := range unknown {
		strict = append(strict, fmt.Errorf("unknown field %q", path))
	}
	return doc, strict, err
}

// coerceMetadata takes the metadata through its Go type.
func coerceMetadata(doc map[string]any) (unknown []string, err error) {
	meta, found, unknown, err := objectmeta.GetObjectMetaWithOptions(doc, objectmeta.ObjectMetaOptions{ReturnUnknownFieldPaths: true})
	if err != nil {
		return nil, fmt.Errorf("metadata: %w", err)
	}
	if !found {
		meta = &metav1.ObjectMeta{}
	}
	return unknown, objectmeta.SetObjectMeta(doc, meta)
}

func (a *api) decodeNative(data []byte) (document, []error, error) {
	obj, err := scheme().New(a.gvk())
	if err != nil {
		return nil, nil, err
	}
	strict, err := kjson.UnmarshalStrict(data, obj)
	if err != nil {
		return nil, nil, err
	}
	// Of the defaults of Kubernetes' types, only those of a CustomResourceDefinition can be imported.
	scheme().Default(obj)
	if secret, ok := obj.(*corev1.Secret); ok && secret.Type == "" {
		secret.Type = corev1.SecretTypeOpaque
	}
	doc, err := documentOf(obj)
	if err == nil {
		encodeStringData(doc)
	}
	return doc, strict, err
}

// accept checks a decoded object against the request's path, and fills in what it leaves out.
func (c *call) accept(doc document) (document, error) {
	doc = doc.fork()
	meta, want := doc.meta(), c.api.gvk()
	mismatch := func(what, got, want string) error {
		return apierrors.NewBadRequest(fmt.Sprintf("the object's %s is %q, and the URL's is %q", what, got, want))
	}
	switch version, namespace := want.GroupVersion().String(), meta.GetNamespace(); {
	case meta.GetAPIVersion() != "" && meta.GetAPIVersion() != version:
		return nil, mismatch("apiVersion", meta.GetAPIVersion(), version)
	case meta.GetKind() != "" && meta.GetKind() != want.Kind:
		return nil, mismatch("kind", meta.GetKind(), want.Kind)
	case namespace != "" && c.Namespace != "" && namespace != c.Namespace:
		return nil, mismatch("namespace", namespace, c.Namespace)
	case c.Name != "" && meta.GetName() != c.Name:
		return nil, mismatch("name", meta.GetName(), c.Name)
	}
	meta.SetGroupVersionKind(want)
	meta.SetNamespace(c.Namespace)
	if owners := meta.GetOwnerReferences(); len(owners) > 1 {
		c.dropRepeatedOwners(doc, owners)
	}
	return doc, nil
}

func (c *call) dropRepeatedOwners(doc document, owners []metav1.OwnerReference) {
	var distinct []metav1.OwnerReference
	for _, owner := range owners {
		if slices.ContainsFunc(distinct, func(other metav1.OwnerReference) bool { return other.String() == owner.String() }) {
			c.AddWarning("", fmt.Sprintf(".metadata.ownerReferences contains duplicate entries; please fix your requests; duplicate UID: %q", owner.UID))
		} else {
			distinct = append(distinct, owner)
		}
	}
	doc.meta().SetOwnerReferences(distinct)
}

// object returns the body of a create or an update.
func (c *call) object() (document, error) {
	doc, unknown, err := c.decode(c.body)
	if err == nil {
		err = c.reportFields(append(c.duplicates, unknown...))
	}
	if err != nil {
		return nil, apierrors.NewBadRequest("decoding the object: " + err.Error())
	}
	return c.accept(doc)
}
