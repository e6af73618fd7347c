package informer_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/watchlist"
)

// twins returns an informer without packing and one with it.
func twins[T watchlist.Object](r *rig, opts ...informer.Option) (plain, packed *informer.Informer[T]) {
	return must(informer.For[T](r.factory, gvr, opts...)), must(informer.For[T](r.factory, gvr, append(opts, informer.WithPacking())...))
}

func comparePacked[T watchlist.Object](r *rig, opts ...informer.Option) (compare func()) {
	plain, packed := twins[T](r, opts...)
	var heard [2]notes
	for n, i := range []*informer.Informer[T]{plain, packed} {
		must(i.AddHandler(r.Context(), informer.Handler[T]{
			OnAdd:    func(obj T, _ bool) { heard[n].Add(fmt.Sprint("add ", obj)) },
			OnUpdate: func(old, obj T) { heard[n].Add(fmt.Sprint("update ", old, obj)) },
			OnDelete: func(obj T) { heard[n].Add(fmt.Sprint("delete ", obj)) },
		}))
		must(0, i.AddIndex("color", func(obj T) []string { return []string{obj.GetLabels()["color"]} }))
	}
	return func() {
		r.Helper()
		pass(time.Second)
		want := sorted(heard[0].take())
		equal(r, "events", sorted(heard[1].take()), want)
		equal(r, "whether there were events", len(want) > 0, true)
		for _, color := range []string{"red", "blue"} {
			selector := labels.Set{"color": color}.AsSelector()
			equal(r, "list", must(packed.Lister().List(selector)), must(plain.Lister().List(selector)))
			equal(r, "index", must(packed.Lister().ByIndex("color", color)), must(plain.Lister().ByIndex("color", color)))
		}
	}
}

func colored(color string, size int64) *unstructured.Unstructured {
	obj := sized("x", size)
	obj.SetLabels(map[string]string{"color": color})
	return obj
}

func TestPackingChangesNoValue(t *testing.T) {
	repaint := informer.WithTransform(func(w *Widget) (*Widget, error) {
		w.Labels["color"] = map[string]string{"red": "blue", "blue": "red"}[w.Labels["color"]]
		return w, nil
	})
	for name, begin := range map[string]func(*rig) func(){
		"typed":        func(r *rig) func() { return comparePacked[*Widget](r) },
		"unstructured": func(r *rig) func() { return comparePacked[*unstructured.Unstructured](r) },
		"metadata":     func(r *rig) func() { return comparePacked[*metav1.PartialObjectMetadata](r) },
		"transformed":  func(r *rig) func() { return comparePacked[*Widget](r, repaint, informer.WithCompaction()) },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.wa.Create(colored("red", 1))
				r.build()
				compare := begin(r)
				r.factory.Start(r.Context())
				compare()
				r.wa.Update(colored("blue", 2))
				compare()
				r.wa.Delete(gvr, "ns", "x")
				compare()
			})
		})
	}
}

var decodes atomic.Int64

type counted struct{}

func (*counted) UnmarshalJSON([]byte) error {
	decodes.Add(1)
	return nil
}

type CountedWidget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              counted `json:"spec"`
}

func (w *CountedWidget) DeepCopyObject() runtime.Object {
	return &CountedWidget{TypeMeta: w.TypeMeta, ObjectMeta: *w.DeepCopy()}
}

func TestNothingPackedIsDecodedThatNobodyReads(t *testing.T) {
	bubble(t, func(r *rig) {
		expect := func(after string, want int64) {
			r.Helper()
			pass(time.Second)
			equal(r, "decodes after "+after, decodes.Swap(0), want)
		}
		r.wa.Create(colored("red", 1))
		r.wb.Create(colored("blue", 1))
		r.start()
		packed, queue := must(informer.For[*CountedWidget](r.factory, gvr, informer.WithPacking())), new(notes)
		must(packed.Enqueue(r.Context(), queue))
		must(packed.AddHandler(r.Context(), informer.Handler[*CountedWidget]{OnDelete: func(*CountedWidget) {}}))
		expect("the sync", 0)
		r.wa.Update(colored("red", 2))
		r.a.Compact()
		r.a.Cut()
		pass(time.Minute)
		expect("an update and another snapshot", 0)
		equal(r, "queued", sorted(queue.take()), []string{"wa|ns/x", "wa|ns/x", "wb|ns/x"})

		must(packed.Lister().List(labels.Set{"color": "red"}.AsSelector()))
		expect("a list of one", 1)
		for _, index := range []string{"first", "second"} {
			must(0, packed.AddIndex(index, func(w *CountedWidget) []string { return []string{w.Name} }))
			expect("adding an index", 2)
		}
		r.wa.Update(colored("red", 3))
		expect("an update with two indexes", 1)
	})
}

func TestAPackedObjectThatDoesNotDecodeIsNamed(t *testing.T) {
	bubble(t, func(r *rig) {
		r.wa.Create(sized("good", int64(1)))
		r.wa.Create(sized("bad", "large"))
		r.build()
		_, packed := twins[*Widget](r)
		events, queue := record(packed.Informer()), new(notes)
		must(packed.Enqueue(r.Context(), queue))
		r.factory.Start(r.Context())
		r.heard(events, "add wa|ns/good")
		equal(r, "queued", sorted(queue.take()), []string{"wa|ns/bad", "wa|ns/good"})

		err := errorOf(packed.Lister().GetByKey("wa|ns/bad"))
		r.unknown(err, informer.ReasonUndecodable)
		mentions(r, err, "wa|ns/bad", "size")
		for _, i := range []*informer.Informer[*Widget]{r.widgets, packed} {
			_, _, err := i.Informer().GetIndexer().GetByKey("wa|ns/bad")
			r.unknown(err, informer.ReasonUndecodable)
		}
		listed, err := packed.Lister().List(nil)
		equal(r, "listed", len(listed), 1)
		equal(r, "the list's error", err, informer.ErrIncomplete)
		pass(time.Second)
		mentions(r, packed.Status().Shards[0].Skipped["wa|ns/bad"], "size")

		r.wa.Update(sized("bad", int64(2)))
		r.heard(events, "add wa|ns/bad")
		equal(r, "skipped", len(packed.Status().Shards[0].Skipped), 0)
		r.wa.Update(sized("bad", "larger"))
		r.heard(events)
		r.wa.Delete(gvr, "ns", "bad")
		r.heard(events, "delete wa|ns/bad")
	})
}

func TestTheStatusEstimatesTheSizeOfACache(t *testing.T) {
	bubble(t, func(r *rig) {
		for n := range 100 {
			r.wa.Create(sized(fmt.Sprint("w", n), strings.Repeat("x", 10_000)))
		}
		r.build()
		plain, packed := twins[*unstructured.Unstructured](r)
		r.factory.Start(r.Context())
		pass(time.Second)
		if plain, packed := plain.Status().CacheBytes, packed.Status().CacheBytes; plain < 1e6 || plain > 1.4e6 || packed < 3e4 || packed > 1e5 {
			r.Errorf("a megabyte of text is said to take %d bytes, and %d packed", plain, packed)
		}
	})
}
