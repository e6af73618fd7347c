package fake

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/warning"
)

var metadataPath = field.NewPath("metadata")

// validate checks what a write would store. Both documents are in the request's version, and
// old is nil for a create.
func (c *call) validate(old, doc document) error {
	a, meta, ctx := c.api, doc.meta(), warning.WithWarningRecorder(context.Background(), c)
	s, err := a.structure()
	if err != nil {
		return err
	}
	var errs field.ErrorList
	if old == nil {
		validName := a.validName
		if validName == nil {
			validName = apivalidation.NameIsDNSSubdomain
		}
		errs = apivalidation.ValidateObjectMetaAccessor(meta, !a.ClusterScoped, validName, metadataPath)
	} else {
		errs = apivalidation.ValidateObjectMetaAccessorUpdate(meta, old.meta(), metadataPath)
	}
	errs = append(errs, a.validateScale(doc, c.Subresource == "status")...)
	switch {
	case s == nil:
	case old == nil:
		errs = s.validateCreate(ctx, errs, doc)
	default:
		errs = s.validateUpdate(ctx, errs, doc, old, c.Subresource == "status")
	}
	if old != nil {
		errs = append(errs, apivalidation.ValidateObjectMetaAccessor(meta, !a.ClusterScoped, isPathSegment, metadataPath)...)
	}
	more, err := c.validateOwnType(doc)
	if errs = append(errs, more...); len(errs) > 0 {
		return apierrors.NewInvalid(a.gvk().GroupKind(), meta.GetName(), withoutRepeats(errs))
	}
	for _, name := range meta.GetFinalizers() {
		if !a.native && !isQualified(name) && !slices.Contains(old.meta().GetFinalizers(), name) {
			c.warnFromShard("metadata.finalizers: \"" + name + "\": prefer a domain-qualified finalizer name")
		}
	}
	if err == nil && a == schemasAPI {
		return checkSchema(old, doc)
	}
	return err
}

// standardFinalizers need no domain.
var standardFinalizers = []string{metav1.FinalizerOrphanDependents, metav1.FinalizerDeleteDependents, string(corev1.FinalizerKubernetes)}

func isQualified(finalizer string) bool {
	return strings.Contains(finalizer, "/") || slices.Contains(standardFinalizers, finalizer)
}

// validateOwnType has the rules that only some of Kubernetes' own types have.
func (c *call) validateOwnType(doc document) (errs field.ErrorList, _ error) {
	if c.api == definitionsAPI && c.Subresource == "" {
		definition, err := typed[apiextensionsv1.CustomResourceDefinition](doc)
		if err != nil {
			return nil, err
		}
		return validateDefinition(definition)
	}
	for n, name := range doc.meta().GetFinalizers() {
		if c.api.native && c.api.GVR.Group == "" && !isQualified(name) {
			errs = append(errs, field.Invalid(metadataPath.Child("finalizers").Index(n), name, "name is neither a standard finalizer name nor is it fully qualified"))
		}
	}
	return errs, nil
}

func withoutRepeats(errs field.ErrorList) (distinct field.ErrorList) {
	seen := map[string]bool{}
	for _, err := range errs {
		if !seen[err.Error()] {
			seen[err.Error()], distinct = true, append(distinct, err)
		}
	}
	return distinct
}
