package compact_test

import (
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"weak"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/randfill"

	"github.com/shardwatch/shardwatch/internal/codec/compact"
)

// address is where a map's or a string's contents are.
func address(v any) uintptr { return reflect.ValueOf(v).Pointer() }

func TestOnlyManagedFieldsAreLost(t *testing.T) {
	// Few distinct strings, so that much is shared and much is nearly equal.
	filler := randfill.NewWithSeed(1).NilChance(0.3).NumElements(0, 2).Funcs(
		func(s *string, c randfill.Continue) { *s = strings.Clone([]string{"", "a", "aa", "ab"}[c.Intn(4)]) },
	)
	var c compact.Compactor
	var got, want []metav1.Object
	for range 200 {
		pod := new(corev1.Pod)
		filler.Fill(pod)
		u := new(unstructured.Unstructured)
		u.SetName(pod.Name)
		u.SetLabels(pod.Labels)
		u.SetAnnotations(pod.Annotations)
		u.SetManagedFields([]metav1.ManagedFieldsEntry{{Manager: "kubectl"}})
		for n := range len(got) % 9 {
			u.Object["metadata"].(map[string]any)[fmt.Sprint("field", n)] = int64(n)
		}
		got, want = append(got, pod, u), append(want, pod.DeepCopy(), u.DeepCopy())
	}
	for _, obj := range got {
		c.Strings(obj)
		c.Metadata(obj)
	}
	for n := range want {
		if want[n].SetManagedFields(nil); !reflect.DeepEqual(got[n], want[n]) {
			t.Fatalf("object %d changed (-want +got):\n%s", n, cmp.Diff(want[n], got[n]))
		}
	}
}

func TestOddUnstructuredMetadataIsLeftAlone(t *testing.T) {
	var c compact.Compactor
	for _, metadata := range []any{nil, "text", map[string]any{"labels": "text"}, map[string]any{"labels": map[string]any{"a": []any{"b"}}}} {
		want := &unstructured.Unstructured{Object: map[string]any{"metadata": metadata}}
		for range 2 {
			got := want.DeepCopy()
			if c.Metadata(got); !reflect.DeepEqual(got, want) {
				t.Errorf("%v became %v", want, got)
			}
		}
	}
}

func TestEqualPartsAreShared(t *testing.T) {
	var c compact.Compactor
	parts := func() map[string]uintptr {
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: strings.Clone("default"), Finalizers: []string{strings.Clone("demo.example/hold")},
				Labels: map[string]string{"a": "1", "b": "2", "c": "3"}, Annotations: map[string]string{"kcp.io/cluster": "alpha"},
			},
			Spec: corev1.PodSpec{Containers: []corev1.Container{{Image: strings.Clone("busybox")}}, RuntimeClassName: new(strings.Clone("fast"))},
		}
		u := new(unstructured.Unstructured)
		u.SetLabels(pod.Labels)
		c.Strings(pod)
		c.Metadata(pod)
		c.Metadata(u)
		t.Cleanup(func() { runtime.KeepAlive([]any{pod, u}) })
		return map[string]uintptr{
			"namespace": address(pod.Namespace), "finalizer": address(pod.Finalizers[0]),
			"labels": address(pod.Labels), "annotations": address(pod.Annotations),
			"in a slice": address(pod.Spec.Containers[0].Image), "behind a pointer": address(*pod.Spec.RuntimeClassName),
			"untyped labels": address(u.Object["metadata"].(map[string]any)["labels"]),
		}
	}
	if diff := cmp.Diff(parts(), parts()); diff != "" {
		t.Errorf("these are not shared:\n%s", diff)
	}
}

func TestWhatIsInUseIsRememberedAndTheRestIsLetGo(t *testing.T) {
	var c compact.Compactor
	label := func(value string) map[string]string {
		obj := &metav1.ObjectMeta{Labels: map[string]string{"a": value}}
		c.Metadata(obj)
		return obj.Labels
	}
	once := weak.Make(func() *byte {
		text := strings.Repeat("rare", 10)
		label(text)
		return (*byte)(reflect.ValueOf(text).UnsafePointer())
	}())
	common := label("common")
	for n := range 20_000 {
		if label(fmt.Sprint(n)); n%1000 == 0 && address(label("common")) != address(common) {
			t.Fatalf("a map in steady use was forgotten after %d others", n)
		}
	}
	if runtime.GC(); once.Value() != nil {
		t.Error("a map that no object uses is still held")
	}
	runtime.KeepAlive(&c)
}
