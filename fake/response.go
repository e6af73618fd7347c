package fake

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"mime"
	"net/http"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var (
	errNoPage     = &textError{http.StatusNotFound, "404 page not found"}
	errMoving     = &textError{http.StatusServiceUnavailable, "the workspace is moving to another shard"}
	errNoResource = failure(http.StatusNotFound, "the server could not find the requested resource")
)

// textError is an answer in plain text rather than a Status.
type textError struct {
	code int
	text string
}

func (e *textError) Error() string { return e.text }

// failure returns a Status with the reason that belongs to its code.
func failure(code int, format string, args ...any) *apierrors.StatusError {
	err := apierrors.NewGenericServerResponse(code, "", schema.GroupResource{}, "", "", 0, false)
	err.ErrStatus.Message = fmt.Sprintf(format, args...)
	err.ErrStatus.Details = &metav1.StatusDetails{}
	if code == http.StatusGone {
		err.ErrStatus.Reason = metav1.StatusReasonExpired
	}
	return err
}

// unexplained is how a real server reports an error for which it has no Status.
func unexplained(message string) error {
	err := failure(http.StatusInternalServerError, "%s", message)
	err.ErrStatus.Reason = metav1.StatusReasonUnknown
	return err
}

func statusOf(err error) *metav1.Status {
	statusErr, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		statusErr = apierrors.NewInternalError(err)
	}
	status := statusErr.ErrStatus
	status.Kind, status.APIVersion = "Status", "v1"
	return &status
}

func writeError(w http.ResponseWriter, err error) {
	if text, ok := errors.AsType[*textError](err); ok {
		if text == errMoving {
			w.Header().Set("Retry-After", "1")
		}
		http.Error(w, text.text, text.code)
		return
	}
	status := statusOf(err)
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
	}
	writeJSON(w, int(status.Code), status)
}

func writeJSON[T any](w http.ResponseWriter, code int, body T) {
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	w.WriteHeader(code)
	// Everything here came from JSON, so this fails only if the client has left.
	_ = json.NewEncoder(w).Encode(body)
}

// format is the form in which a client wants objects. It is always JSON.
type format struct {
	metadataOnly, table bool
	// include is what a table's rows have of their objects.
	include metav1.IncludeObjectPolicy
	// wildcard is set for a request across workspaces.
	wildcard bool
}

func negotiate(r *http.Request, req *request) (format, error) {
	f := format{wildcard: req.Cluster == wildcard, include: metav1.IncludeObjectPolicy(req.Query.Get("includeObject"))}
	accept := cmp.Or(r.Header.Get("Accept"), "*/*")
	for choice := range strings.SplitSeq(accept, ",") {
		mediaType, params, err := mime.ParseMediaType(choice)
		if err != nil || mediaType != runtime.ContentTypeJSON && mediaType != "application/*" && mediaType != "*/*" {
			continue
		}
		as := params["as"]
		f.metadataOnly, f.table = as == "PartialObjectMetadata" || as == "PartialObjectMetadataList", as == "Table" && params["v"] == "v1"
		if as == "" || f.metadataOnly || f.table {
			return f, nil
		}
	}
	return f, failure(http.StatusNotAcceptable, "the fake responds only in JSON, with whole objects, their metadata or a table, not as %q", accept)
}

// render returns a stored document as the client asked for it.
func (f format) render(a *api, doc document) (document, error) {
	switch {
	case f.table:
		table, err := f.tableOf(a, doc)
		if err == nil {
			table["metadata"] = metav1.ListMeta{ResourceVersion: doc.meta().GetResourceVersion()}
		}
		return table, err
	case !f.metadataOnly:
		return a.read(doc)
	case !f.wildcard:
		return metadataOf(doc), nil
	}
	partial := metadataOf(doc).fork()
	partial.annotate("kcp.io/original-api-version", a.GVR.GroupVersion().String())
	return partial, nil
}

func metadataOf(doc document) document {
	return document{"apiVersion": metav1.SchemeGroupVersion.String(), "kind": "PartialObjectMetadata", "metadata": doc["metadata"]}
}

// renderList returns stored documents as a list that has no metadata yet.
func (f format) renderList(v *view, docs []document) (document, error) {
	a := v.api
	if f.table {
		return f.tableOf(a, docs...)
	}
	items := make([]document, len(docs))
	for n, doc := range docs {
		item, err := f.render(a, doc)
		if err != nil {
			return nil, err
		}
		// A shard lists Kubernetes' own types as Go structs, whose items have no kind.
		if a.native && v.virtual == nil && !f.metadataOnly {
			item = maps.Clone(item)
			delete(item, "apiVersion")
			delete(item, "kind")
		}
		items[n] = item
	}
	if f.metadataOnly {
		return document{"apiVersion": metav1.SchemeGroupVersion.String(), "kind": "PartialObjectMetadataList", "items": items}, nil
	}
	return document{"apiVersion": a.GVR.GroupVersion().String(), "kind": cmp.Or(a.listKind, a.Kind+"List"), "items": items}, nil
}
