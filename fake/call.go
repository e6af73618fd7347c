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
	internalscheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"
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
	// duplicates has the fields that a YAML body had twice.
	duplicates []error
	options    metav1.DeleteOptions
	dryRun     bool
	// These are its outcome.
	header  http.Header
	created bool
	deleted types.UID
}

// do runs a call's step under the lock.
func (c *call) do(s *Shard, f format, step func() error) error {
	return s.k.locked(func() (err error) {
		if c.view, _, err = s.resolve(c.request, f); err != nil {
			return err
		}
		s.dryRun = c.dryRun
		defer func() { s.dryRun = false }()
		return step()
	})
}

// serveObject answers get, create, update, patch and delete.
func (s *Shard) serveObject(w http.ResponseWriter, r *http.Request, req *request) error {
	f, err := negotiate(r, req)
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
		if err := cmp.Or(q.narrow(c.view), c.checkOptions()); err != nil {
			return err
		}
		for _, o := range c.workspace.list(c.api) {
			if !c.shows(o) {
				continue
			}
			if _, err := c.delete(o); err != nil {
				return err
			}
			items = append(items, o.doc)
		}
		return nil
	})
	if err != nil {
		return err
	}
	list, err := q.format.renderList(c.view, items)
	if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, list)
	return nil
}

// read takes in the body and the options.
func (c *call) read(w http.ResponseWriter, r *http.Request) error {
	err := c.readBody(w, r)
	if err != nil {
		return err
	}
	program, _, _ := strings.Cut(r.UserAgent(), "/")
	c.header, c.manager, c.dryRun = w.Header(), cmp.Or(c.Query.Get("fieldManager"), program), c.Query.Has("dryRun")
	if r.Method != http.MethodDelete {
		return nil
	}
	// As in a real server, a body replaces the options in the query.
	if len(c.body) > 0 {
		err = json.Unmarshal(c.body, &c.options)
	} else {
		err = internalscheme.ParameterCodec.DecodeParameters(c.Query, metav1.SchemeGroupVersion, &c.options)
	}
	if err != nil {
		return apierrors.NewBadRequest("decoding the delete options: " + err.Error())
	}
	c.dryRun = len(c.options.DryRun) > 0
	return nil
}

func (c *call) checkOptions() error {
	options := metav1.PatchOptions{DryRun: c.Query["dryRun"], FieldManager: c.Query.Get("fieldManager"), FieldValidation: c.Query.Get("fieldValidation")}
	var errs field.ErrorList
	switch c.Verb {
	case "get":
	case "delete", "deletecollection":
		errs = metavalidation.ValidateDeleteOptions(&c.options)
	case "patch":
		if c.Query.Has("force") {
			options.Force = new(isTrue(c.Query.Get("force")))
		}
		errs = metavalidation.ValidatePatchOptions(&options, types.PatchType(c.mediaType))
	default:
		errs = metavalidation.ValidateCreateOptions(&metav1.CreateOptions{DryRun: options.DryRun, FieldManager: options.FieldManager, FieldValidation: options.FieldValidation})
	}
	if len(errs) > 0 {
		return apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: "Options"}, "", errs)
	}
	return nil
}

// AddWarning adds a Warning header to the response.
func (c *call) AddWarning(agent, text string) {
	// This fails only for a text with control characters, which a real server drops too.
	if header, err := utilnet.NewWarningHeader(299, agent, text); err == nil && !slices.Contains(c.header.Values("Warning"), header) {
		c.header.Add("Warning", header)
	}
}

// warnFromShard is for the warnings that a virtual workspace does not pass on.
func (c *call) warnFromShard(text string) {
	if c.virtual == nil {
		c.AddWarning("", text)
	}
}

// readBody turns YAML into JSON, and also protobuf, which typed clientsets send for
// Kubernetes' own types.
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
	if len(c.body) == 0 || c.Verb == "patch" {
		return nil
	}
	switch c.mediaType {
	case runtime.ContentTypeJSON:
		return nil
	case runtime.ContentTypeYAML:
		c.duplicates = duplicatesInYAML(c.body)
		if c.body, err = yaml.YAMLToJSON(c.body); err != nil {
			return apierrors.NewBadRequest("decoding YAML: " + err.Error())
		}
		return nil
	case runtime.ContentTypeProtobuf:
		obj, _, err := protobuf.NewSerializer(scheme(), scheme()).Decode(c.body, nil, nil)
		if err != nil {
			return apierrors.NewBadRequest("decoding protobuf: " + err.Error())
		}
		c.body, err = json.Marshal(obj)
		return err
	}
	return failure(http.StatusUnsupportedMediaType, "the fake reads objects in JSON, YAML and protobuf, not %s", c.mediaType)
}

// duplicatesInYAML has an error for each key that a mapping has twice.
func duplicatesInYAML(text []byte) (errs []error) {
	if _, err := yaml.YAMLToJSONStrict(text); err != nil {
		_, lines, _ := strings.Cut(err.Error(), "\n")
		for line := range strings.Lines(lines) {
			errs = append(errs, errors.New(strings.TrimSpace(line)))
		}
	}
	return errs
}
