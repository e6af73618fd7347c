package fake

import (
	"encoding/json"
	"errors"
	"fmt"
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
type format struct{ metadataOnly bool }

func negotiate(r *http.Request) (format, error) {
	accept := r.Header.Get("Accept")
	if accept == "" {
		return format{}, nil
	}
	for choice := range strings.SplitSeq(accept, ",") {
		mediaType, params, err := mime.ParseMediaType(choice)
		if err != nil || mediaType != runtime.ContentTypeJSON && mediaType != "application/*" && mediaType != "*/*" {
			continue
		}
		switch params["as"] {
		case "":
			return format{}, nil
		case "PartialObjectMetadata", "PartialObjectMetadataList":
			return format{metadataOnly: true}, nil
		}
	}
	return format{}, failure(http.StatusNotAcceptable, "the fake answers only in JSON, with whole objects or their metadata, not as %q", accept)
}

// render returns a stored document as the client asked for it.
func (f format) render(a *api, doc document) (document, error) {
	if !f.metadataOnly {
		return a.served(doc)
	}
	partial := f.envelope(a, "")
	partial["metadata"] = doc["metadata"]
	partial = partial.fork()
	partial.annotate("kcp.io/original-api-version", a.GVR.GroupVersion().String())
	return partial, nil
}

// envelope returns a document that has only its type, with a suffix on the kind.
func (f format) envelope(a *api, suffix string) document {
	if f.metadataOnly {
		return document{"apiVersion": metav1.SchemeGroupVersion.String(), "kind": "PartialObjectMetadata" + suffix}
	}
	return document{"apiVersion": a.GVR.GroupVersion().String(), "kind": a.Kind + suffix}
}
