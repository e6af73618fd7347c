package fake_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/shardwatch/shardwatch/fake"
)

func TestRecorderNotesKeys(t *testing.T) {
	w := newWorld(t)
	x := w.alpha.Get(widgets.GVR, "", "x")
	var r fake.Recorder
	r.OnAdd(w.alpha.Get(bindings, "", "widgets"), true)
	r.OnUpdate(nil, x)
	r.OnDelete(cache.DeletedFinalStateUnknown{Key: "as|given", Obj: x})
	r.OnDelete(7)
	equal(t, "events", r.Take(), []string{"add alpha|widgets", "update alpha|default/x", "delete as|given", "delete (a int has no key)"})
	equal(t, "again", r.Take(), nil)
}

func TestRecorderWaitsAndSaysWhatCame(t *testing.T) {
	inWorld(t, func(w *world) {
		x := w.alpha.Get(widgets.GVR, "", "x")
		var r fake.Recorder
		time.AfterFunc(time.Second, func() {
			r.OnAdd(x, false)
			r.OnDelete(x)
		})
		ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
		defer cancel()
		equal(w, "first", must(r.Next(ctx, 1)), []string{"add alpha|default/x"})
		_, err := r.Next(ctx, 2)
		equal(w, "timed out", errors.Is(err, context.DeadlineExceeded), true)
		contains(w, fmt.Sprint(err), "delete alpha|default/x")
	})
}
