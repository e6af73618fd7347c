package wire

import (
	"bytes"

	"github.com/go-json-experiment/json"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// NameOf returns the name of an object in JSON or protobuf. It is empty if there is none, or the object cannot be read.
func NameOf(object []byte) string {
	var head metav1.PartialObjectMetadata
	var envelope runtime.Unknown
	wrapped, isProtobuf := bytes.CutPrefix(object, protoMagic)
	if isProtobuf && envelope.Unmarshal(wrapped) == nil && head.Unmarshal(envelope.Raw) == nil || json.Unmarshal(object, &head) == nil {
		return head.Name
	}
	return ""
}
