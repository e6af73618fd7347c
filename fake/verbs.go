package fake

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// maxBody is the limit of a Kubernetes API server.
const maxBody = 3 << 20

// call is a request for one object.
type call struct {
	*request
	*view
	mediaType string
	body      []byte
	deleted   types.UID
}

// serveObject answers get, create, update, patch and delete.
func (s *Shard) serveObject(w http.ResponseWriter, r *http.Request, req *request) error {
	f, err := negotiate(r)
	if err != nil {
		return err
	}
	if req.Query.Has("dryRun") {
		return errDryRun
	}
	c := &call{request: req}
	if err := c.read(w, r); err != nil {
		return err
	}
	var result *object
	err = s.k.locked(func() (err error) {
		if c.view, _, err = s.resolve(req, f); err != nil {
			return err
		}
		if result, err = c.run(); err != nil {
			return err
		}
		return c.workspace.settle()
	})
	if err != nil {
		return err
	}
	if result == nil {
		writeJSON(w, http.StatusOK, metav1.Status{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
			Status:   metav1.StatusSuccess,
			Details:  &metav1.StatusDetails{Name: req.Name, Group: req.Resource.Group, Kind: req.Resource.Resource, UID: c.deleted},
		})
		return nil
	}
	doc, err := f.render(c.api, result.doc)
	if err != nil {
		return err
	}
	code := http.StatusOK
	if req.Verb == "create" {
		code = http.StatusCreated
	}
	writeJSON(w, code, doc)
	return nil
}

var errDryRun = apierrors.NewBadRequest("the fake does not support dryRun")

// read takes in the body, and turns protobuf, which typed clientsets send for
// Kubernetes' own types, into JSON.
func (c *call) read(w http.ResponseWriter, r *http.Request) (err error) {
	if c.body, err = io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody)); err != nil {
		if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
			return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d", maxBody))
		}
		return apierrors.NewBadRequest("reading the body: " + err.Error())
	}
	contentType := cmp.Or(r.Header.Get("Content-Type"), runtime.ContentTypeJSON)
	if c.mediaType, _, err = mime.ParseMediaType(contentType); err != nil {
		return failure(http.StatusUnsupportedMediaType, "content type %q: %v", contentType, err)
	}
	if c.mediaType == runtime.ContentTypeProtobuf && len(c.body) > 0 {
		obj, _, err := protobuf.NewSerializer(scheme(), scheme()).Decode(c.body, nil, nil)
		if err != nil {
			return apierrors.NewBadRequest("decoding protobuf: " + err.Error())
		}
		c.mediaType = runtime.ContentTypeJSON
		c.body, err = json.Marshal(obj)
		return err
	}
	if c.mediaType != runtime.ContentTypeJSON && c.Verb != "patch" && len(c.body) > 0 {
		return failure(http.StatusUnsupportedMediaType, "the fake reads objects in JSON and protobuf, not %s", c.mediaType)
	}
	return nil
}

// run returns the object to answer with, or nil if it is gone.
func (c *call) run() (*object, error) {
	if c.Subresource != "" && (c.Subresource != "status" || c.api.NoStatus) {
		return nil, failure(http.StatusNotFound, "the fake does not serve the subresource %q of %s", c.Subresource, c.api.groupResource())
	}
	if !c.api.ClusterScoped && c.Namespace == "" {
		return nil, failure(http.StatusNotFound, "%s is namespaced, and the path has no namespace", c.api.groupResource())
	}
	if c.Verb == "create" && c.Name == "" {
		return c.create()
	}
	unsupported := failure(http.StatusMethodNotAllowed, "the fake does not support %s on %q", c.Verb, c.Path)
	if c.Name == "" {
		return nil, unsupported
	}
	if c.Verb == "patch" && c.mediaType == string(types.ApplyYAMLPatchType) {
		return nil, failure(http.StatusUnsupportedMediaType, "the fake does not support server-side apply")
	}
	old := c.workspace.get(c.api, c.Namespace, c.Name)
	if !c.shows(old) {
		return nil, apierrors.NewNotFound(c.api.groupResource(), c.Name)
	}
	switch {
	case c.Verb == "get":
		return old, nil
	case c.Verb == "update":
		return c.update(old, c.body)
	case c.Verb == "patch":
		patched, err := c.patch(old)
		if err != nil {
			return nil, err
		}
		return c.update(old, patched)
	case c.Verb == "delete" && c.Subresource == "":
		return c.delete(old)
	}
	return nil, unsupported
}

// decode reads an object and checks it against the request's path.
func (c *call) decode(data []byte) (document, error) {
	doc, err := parseDocument(data)
	if err != nil {
		return nil, apierrors.NewBadRequest("decoding the object: " + err.Error())
	}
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

func (c *call) create() (*object, error) {
	doc, err := c.decode(c.body)
	if err != nil {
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
	return c.workspace.create(c.api, doc)
}

func (c *call) update(old *object, data []byte) (*object, error) {
	doc, err := c.decode(data)
	if err != nil {
		return nil, err
	}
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
		copyField(doc, given, "status")
	} else if !c.api.NoStatus {
		copyField(doc, old.doc, "status")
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
	var options metav1.DeleteOptions
	if len(c.body) > 0 {
		if err := json.Unmarshal(c.body, &options); err != nil {
			return nil, apierrors.NewBadRequest("decoding the delete options: " + err.Error())
		}
	}
	if len(options.DryRun) > 0 {
		return nil, errDryRun
	}
	if p := options.Preconditions; p != nil {
		if err := c.check(old, *cmp.Or(p.UID, new(types.UID)), *cmp.Or(p.ResourceVersion, new(string))); err != nil {
			return nil, err
		}
	}
	c.deleted = old.doc.meta().GetUID()
	return c.workspace.delete(c.api, old), nil
}
