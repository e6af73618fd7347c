package wire

import (
	"bytes"

	"github.com/go-json-experiment/json"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// ReadStatus decodes the body of a failed request, which comes in the encoding
// that the request asked for. It reports whether the body was a Status.
func ReadStatus(body []byte, status *metav1.Status) bool {
	if wrapped, ok := bytes.CutPrefix(body, protoMagic); ok {
		var envelope runtime.Unknown
		return envelope.Unmarshal(wrapped) == nil && envelope.Kind == "Status" && status.Unmarshal(envelope.Raw) == nil
	}
	return json.Unmarshal(body, status, lenient) == nil && status.Kind == "Status"
}
