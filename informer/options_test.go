package informer_test

import (
	"errors"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardwatch/shardwatch/informer"
)

func labelled(name, colour string) *unstructured.Unstructured {
	obj := widgets.New("ns", name)
	obj.SetLabels(map[string]string{"colour": colour})
	return obj
}

func TestAnObjectEntersAndLeavesALabelSelector(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		events := record(must(informer.For[*Widget](r.factory, gvr, informer.WithLabelSelector(" colour = red "))).Informer())
		r.heard(events)
		r.wa.Update(labelled("x", "red"))
		r.wa.Update(labelled("x", "blue"))
		r.heard(events, "add wa|ns/x", "delete wa|ns/x")
	})
}

func TestNamespacesAreSelectedAcrossWorkspaces(t *testing.T) {
	for _, option := range []informer.Option{informer.WithNamespaces(" one ", "two"), informer.WithFieldSelector("metadata.namespace=one")} {
		bubble(t, func(r *rig) {
			r.warm()
			r.wa.Create(widgets.New("one", "x"))
			events := record(must(informer.For[*Widget](r.factory, gvr, option)).Informer())
			r.heard(events, "add wa|one/x")
			r.wb.Create(widgets.New("one", "x"))
			r.wb.Delete(gvr, "ns", "x")
			r.heard(events, "add wb|one/x")
		})
	}
}

func TestTransformsRunInOrderAndOnceForEachState(t *testing.T) {
	bubble(t, func(r *rig) {
		r.wa.Create(sized("x", int64(1)))
		r.start()
		var calls atomic.Int32
		all := must(informer.For[*Widget](r.factory, gvr,
			informer.WithTransform(func(w *Widget) (*Widget, error) {
				calls.Add(1)
				switch w.Spec.Size++; w.Spec.Size {
				case 3:
					return nil, errors.New("not this one")
				case 4:
					return nil, nil
				}
				return w, nil
			}),
			informer.WithTransform(func(w *Widget) (*Widget, error) {
				w.Spec.Size *= 10
				return w, nil
			})))
		pass(0)
		all.Informer().ForceRelist()
		pass(time.Minute)
		equal(r, "calls", calls.Load(), 1)
		equal(r, "the size", must(all.Lister().GetByKey("wa|ns/x")).Spec.Size, 20)

		for size, cause := range map[int64]string{2: "not this one", 3: "returned nil"} {
			r.wa.Update(sized("x", size))
			pass(0)
			r.unknown(errorOf(all.Lister().GetByKey("wa|ns/x")), informer.ReasonUndecodable)
			mentions(r, r.factory.Status().Resources[1].Shards[0].Skipped["wa|ns/x"], "transform", cause)
		}
	})
}

func TestCompactionDropsManagedFieldsSharesMapsAndChangesNothingElse(t *testing.T) {
	bubble(t, func(r *rig) {
		for _, name := range []string{"x", "y"} {
			obj := labelled(name, "red")
			obj.SetManagedFields([]metav1.ManagedFieldsEntry{{Manager: "test"}})
			r.wa.Create(obj)
		}
		r.start()
		typed := must(informer.For[*Widget](r.factory, gvr, informer.WithCompaction()))
		untyped := must(informer.For[*unstructured.Unstructured](r.factory, gvr, informer.WithCompaction()))
		pass(0)

		whole := *must(r.widgets.Lister().GetByKey("wa|ns/x"))
		equal(r, "managers without compaction", len(whole.ManagedFields), 1)
		whole.ManagedFields = nil
		x, y := must(typed.Lister().GetByKey("wa|ns/x")), must(typed.Lister().GetByKey("wa|ns/y"))
		equal(r, "typed", x, &whole)
		equal(r, "shared labels", reflect.ValueOf(x.Labels).Pointer(), reflect.ValueOf(y.Labels).Pointer())

		stored := r.wa.Get(gvr, "ns", "x")
		stored.SetManagedFields(nil)
		equal(r, "unstructured", must(untyped.Lister().GetByKey("wa|ns/x")), stored)
	})
}
