package wire_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"

	"github.com/shardwatch/shardwatch/internal/codec/wire"
)

func TestTheNameOfAnObjectIsReadFromJSONAndProtobuf(t *testing.T) {
	binary, err := runtime.Encode(protobuf.NewSerializer(nil, nil), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "x"}, Data: map[string]string{"a": "b"}})
	if err != nil {
		t.Fatal(err)
	}
	for object, want := range map[string]string{
		string(binary):                 "x",
		string(binary[:len(binary)/2]): "",
		`{"metadata":{"name":"x","creationTimestamp":null},"data":{"a":"b"}}`: "x",
		`{"metadata":{"generateName":"x"}}`:                                   "",
		`{"metadata":{"name":"x"`:                                             "",
	} {
		if got := wire.NameOf([]byte(object)); got != want {
			t.Errorf("the name of %q is %q, want %q", object, got, want)
		}
	}
}
