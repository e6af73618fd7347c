package fake

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// run returns the object to answer with, or nil if it is gone.
func (c *call) run() (*object, error) {
	if c.Subresource != "" && (c.Subresource != "status" || c.api.NoStatus) {
		return nil, failure(http.StatusNotFound, "the fake does not serve the subresource %q of %s", c.Subresource, c.api.groupResource())
	}
	if !c.api.ClusterScoped && c.Namespace == "" {
		return nil, failure(http.StatusNotFound, "%s is namespaced, and the path has no namespace", c.api.groupResource())
	}
	if c.Verb == "create" && c.Name == "" {
		doc, err := c.decode(c.body)
		if err != nil {
			return nil, err
		}
		return c.create(doc)
	}
	unsupported := failure(http.StatusMethodNotAllowed, "the fake does not support %s on %q", c.Verb, c.Path)
	if c.Name == "" {
		return nil, unsupported
	}
	old := c.workspace.get(c.api, c.Namespace, c.Name)
	if c.isApply() && old == nil && c.Subresource == "" {
		doc, err := c.merge(nil)
		if err != nil {
			return nil, err
		}
		return c.create(doc)
	}
	if c.isApply() && old == nil && c.virtual != nil {
		return nil, apierrors.NewMethodNotSupported(c.api.groupResource(), "create")
	}
	if c.isApply() && old != nil && !c.shows(old) && c.Subresource == "" {
		return nil, apierrors.NewAlreadyExists(c.api.groupResource(), c.Name)
	}
	if !c.shows(old) {
		return nil, apierrors.NewNotFound(c.api.groupResource(), c.Name)
	}
	switch {
	case c.Verb == "get":
		return old, nil
	case c.Verb == "update" || c.Verb == "patch":
		doc, err := c.changed(old)
		if err != nil {
			return nil, err
		}
		return c.update(old, doc)
	case c.Verb == "delete" && c.Subresource == "":
		return c.delete(old)
	}
	return nil, unsupported
}

func (c *call) isApply() bool {
	return c.Verb == "patch" && c.mediaType == string(types.ApplyYAMLPatchType)
}

// changed returns what an update or a patch would make of an object.
func (c *call) changed(old *object) (document, error) {
	switch {
	case c.isApply():
		return c.merge(old)
	case c.Verb == "update":
		return c.decode(c.body)
	}
	patched, err := c.patch(old)
	if err != nil {
		return nil, err
	}
	return c.decode(patched)
}

func (c *call) decode(data []byte) (document, error) {
	doc, err := parseDocument(data)
	if err != nil {
		return nil, apierrors.NewBadRequest("decoding the object: " + err.Error())
	}
	return c.accept(doc)
}

// accept checks an object against the request's path, and returns it fit for the store.
func (c *call) accept(doc document) (_ document, err error) {
	meta, want := doc.meta(), c.api.gvk()
	for _, check := range []struct{ what, got, want string }{
		{"kind", meta.GetKind(), want.Kind},
		{"apiVersion", meta.GetAPIVersion(), want.GroupVersion().String()},
		{"namespace", meta.GetNamespace(), c.Namespace},
		{"name", meta.GetName(), c.Name},
	} {
		if check.got != "" && check.want != "" && check.got != check.want {
			return nil, apierrors.NewBadRequest(fmt.Sprintf("the object's %s is %q, and the URL's is %q", check.what, check.got, check.want))
		}
	}
	if doc, err = c.api.stored(doc); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	doc.meta().SetNamespace(c.Namespace)
	if c.Name != "" {
		doc.meta().SetName(c.Name)
	}
	return doc, nil
}

// finish is the last step before a write. old is nil for a create.
func (c *call) finish(old *object, doc document) error {
	// A virtual workspace merges an apply itself, and sends its shard a plain create or update.
	if !c.isApply() || c.virtual != nil {
		if err := c.track(old, doc); err != nil {
			return err
		}
	}
	return c.keepWithinClaim(doc)
}

func (c *call) create(doc document) (*object, error) {
	if err := c.authorizeCreate(doc); err != nil {
		return nil, err
	}
	if doc.meta().GetResourceVersion() != "" {
		// A real server notices only in its storage, and so blames itself.
		err := failure(http.StatusInternalServerError, "an object to be created cannot have a resourceVersion")
		err.ErrStatus.Reason = metav1.StatusReasonUnknown
		return nil, err
	}
	if !c.api.NoStatus {
		delete(doc, "status")
	}
	if err := c.finish(nil, doc); err != nil {
		return nil, err
	}
	c.created = c.virtual == nil || !c.isApply() // A virtual workspace answers every apply with 200.
	return c.workspace.submit(c.api, doc)
}

func (c *call) update(old *object, doc document) (*object, error) {
	version := doc.meta().GetResourceVersion()
	if version == "" && !c.api.native && c.Verb == "update" {
		return nil, c.api.invalid(c.Name, field.Invalid(field.NewPath("metadata", "resourceVersion"), version, "must be specified for an update"))
	}
	if err := c.check(old, doc.meta().GetUID(), version); err != nil {
		return nil, err
	}
	if c.Subresource == "status" {
		given := doc
		doc = old.doc.fork()
		if copyField(doc, given, "status"); c.isApply() {
			copyField(doc.metadata(), given.metadata(), "managedFields")
		}
	} else if !c.api.NoStatus {
		copyField(doc, old.doc, "status")
	}
	if err := cmp.Or(c.checkRemoval(old.doc, doc), c.finish(old, doc)); err != nil {
		return nil, err
	}
	return c.workspace.update(c.api, old, doc)
}

// check tests the preconditions that are not empty.
func (c *call) check(old *object, uid types.UID, version string) error {
	switch meta := old.doc.meta(); {
	case uid != "" && uid != meta.GetUID():
		return apierrors.NewConflict(c.api.groupResource(), c.Name, fmt.Errorf("its UID is %s, not %s", meta.GetUID(), uid))
	case version != "" && version != meta.GetResourceVersion():
		return apierrors.NewConflict(c.api.groupResource(), c.Name, fmt.Errorf("the object has been modified: its version is %s, not %s", meta.GetResourceVersion(), version))
	}
	return nil
}

// patch returns the patched object as JSON.
func (c *call) patch(old *object) ([]byte, error) {
	doc, err := c.api.served(old.doc)
	if err != nil {
		return nil, err
	}
	data, err := json.Marshal(doc)
	if err != nil {
		return nil, err
	}
	switch patchType := types.PatchType(c.mediaType); {
	case patchType == types.MergePatchType:
		data, err = jsonpatch.MergePatch(data, c.body)
	case patchType == types.JSONPatchType:
		var patch jsonpatch.Patch
		if patch, err = jsonpatch.DecodePatch(c.body); err != nil {
			break
		}
		if data, err = patch.Apply(data); err != nil {
			return nil, failure(http.StatusUnprocessableEntity, "the patch does not apply: %v", err)
		}
	case patchType == types.StrategicMergePatchType && c.api.native:
		var typed runtime.Object
		if typed, err = scheme().New(c.api.gvk()); err == nil {
			data, err = strategicpatch.StrategicMergePatch(data, c.body, typed)
		}
	default:
		return nil, failure(http.StatusUnsupportedMediaType, "%s cannot be patched with %s; use a merge patch or a JSON patch", c.api.groupResource(), patchType)
	}
	if err != nil {
		return nil, apierrors.NewBadRequest("bad patch: " + err.Error())
	}
	return data, nil
}

func (c *call) delete(old *object) (*object, error) {
	if p := c.options.Preconditions; p != nil {
		if err := c.check(old, *cmp.Or(p.UID, new(types.UID)), *cmp.Or(p.ResourceVersion, new(string))); err != nil {
			return nil, err
		}
	}
	c.deleted = old.doc.meta().GetUID()
	return c.workspace.delete(c.api, old), nil
}
