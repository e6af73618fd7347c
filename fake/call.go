package fake

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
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
	manager   string // of the fields that it writes
	options   metav1.DeleteOptions
	dryRun    bool
	// These are its outcome.
	created bool
	deleted types.UID
}

// do runs a call's step under the lock, and then what follows from its writes.
func (c *call) do(s *Shard, f format, step func() error) error {
	return s.k.locked(func() (err error) {
		if c.view, _, err = s.resolve(c.request, f); err != nil {
			return err
		}
		if s.dryRun = c.dryRun; c.dryRun {
			defer func() { s.dryRun = false }()
			return step()
		}
		if err := step(); err != nil {
			return err
		}
		return c.workspace.settle()
	})
}

// serveObject answers get, create, update, patch and delete.
func (s *Shard) serveObject(w http.ResponseWriter, r *http.Request, req *request) error {
	f, err := negotiate(r)
	if err != nil {
		return err
	}
	c := &call{request: req}
	if err := c.read(w, r); err != nil {
		return err
	}
	var result *object
	err = c.do(s, f, func() (err error) {
		result, err = c.run()
		return err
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
	if c.created {
		code = http.StatusCreated
	}
	writeJSON(w, code, doc)
	return nil
}

func (s *Shard) serveDeleteCollection(w http.ResponseWriter, r *http.Request, req *request) error {
	q, err := parseQuery(r, req)
	if err != nil {
		return err
	}
	c := &call{request: req}
	if err := c.read(w, r); err != nil {
		return err
	}
	items := []document{}
	err = c.do(s, q.format, func() error {
		if !c.api.ClusterScoped && c.Namespace == "" {
			return failure(http.StatusMethodNotAllowed, "a collection of %s can be deleted only in one namespace", c.api.groupResource())
		}
		q.narrow(c.view)
		for _, o := range c.workspace.list(c.api) {
			if !c.shows(o) {
				continue
			}
			item, err := q.format.render(c.api, o.doc)
			if err == nil {
				_, err = c.delete(o)
			}
			if err != nil {
				return err
			}
			items = append(items, item)
		}
		return nil
	})
	if err != nil {
		return err
	}
	list := q.format.envelope(c.api, "List")
	list["items"] = items
	writeJSON(w, http.StatusOK, list)
	return nil
}

// read takes in the body and the options.
func (c *call) read(w http.ResponseWriter, r *http.Request) error {
	if err := c.readBody(w, r); err != nil {
		return err
	}
	if r.Method == http.MethodDelete && len(c.body) > 0 {
		if err := json.Unmarshal(c.body, &c.options); err != nil {
			return apierrors.NewBadRequest("decoding the delete options: " + err.Error())
		}
	}
	dryRun := slices.Concat(c.Query["dryRun"], c.options.DryRun)
	if errs := metavalidation.ValidateDryRun(field.NewPath("dryRun"), dryRun); len(errs) > 0 {
		return apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: "Options"}, "", errs)
	}
	program, _, _ := strings.Cut(r.UserAgent(), "/")
	c.dryRun, c.manager = len(dryRun) > 0, cmp.Or(c.Query.Get("fieldManager"), program)
	return nil
}

// readBody turns protobuf, which typed clientsets send for
// Kubernetes' own types, into JSON.
func (c *call) readBody(w http.ResponseWriter, r *http.Request) (err error) {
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
