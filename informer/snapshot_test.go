package informer_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/watchlist"
)

// away runs changes that the shard's watches miss and cannot resume past.
func away(shard *fake.Shard, changes func()) {
	shard.Down()
	pass(0)
	changes()
	shard.Compact()
	shard.Heal()
}

func TestOneNameInThreeWorkspacesIsThreeObjects(t *testing.T) {
	bubble(t, func(r *rig) {
		for _, name := range []string{"w1", "w2", "w3"} {
			r.bound(r.a, name).Create(widgets.New("default", "x"))
		}
		r.start()
		equal(r, "keys", sorted(r.widgets.Informer().GetStore().ListKeys()), []string{"w1|default/x", "w2|default/x", "w3|default/x"})
	})
}

func TestADeleteMissedBeforeA410ReachesEveryHandlerOnce(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		scoped, tombstones := record(r.widgets.Informer().Cluster("wb")), new(notes)
		must(r.widgets.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{DeleteFunc: func(obj any) {
			tombstone, _ := obj.(cache.DeletedFinalStateUnknown)
			tombstones.Add(fmt.Sprintf("%s %T", tombstone.Key, tombstone.Obj))
		}}))
		away(r.b, func() { r.wb.Delete(gvr, "ns", "x") })
		r.expect(time.Minute, "delete wb|ns/x")
		r.heard(scoped, "add wb|ns/x", "delete wb|ns/x")
		equal(r, "tombstones", tombstones.take(), []string{"wb|ns/x *informer_test.Widget"})
	})
}

func TestAShardThatWasAwayGivesJustTheDifferences(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		for _, name := range []string{"changed", "deleted", "remade"} {
			r.wb.Create(widgets.New("ns", name))
		}
		r.expect(0, "add wb|ns/changed", "add wb|ns/deleted", "add wb|ns/remade")
		unchanged := must(r.widgets.Lister().GetByKey("wb|ns/x"))
		away(r.b, func() {
			r.wb.Update(sized("changed", int64(2)))
			r.wb.Delete(gvr, "ns", "deleted")
			r.wb.Delete(gvr, "ns", "remade")
			r.wb.Create(widgets.New("ns", "remade"))
			r.wb.Create(widgets.New("ns", "new"))
		})
		r.expect(time.Minute, "update wb|ns/changed", "delete wb|ns/deleted", "delete wb|ns/remade", "add wb|ns/remade", "add wb|ns/new")
		equal(r, "the same pointer", must(r.widgets.Lister().GetByKey("wb|ns/x")) == unchanged, true)
	})
}

func TestHalfAListShowsNothing(t *testing.T) {
	bubble(t, func(r *rig) {
		for n := range 600 {
			r.wb.Create(widgets.New("ns", fmt.Sprint("w", n)))
		}
		r.b.RefuseWatchList()
		r.start()
		equal(r, "adds", len(r.events.Take()), 600)

		r.b.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			if req.URL.Query().Has("continue") {
				r.b.Compact()
			} else if !req.URL.Query().Has("watch") {
				req.URL.RawQuery = "limit=500" // Or the stream would get past this by asking for all at once.
			}
			next.ServeHTTP(w, req)
		})
		r.widgets.Informer().ForceRelist()
		r.expect(time.Minute)
		mentions(r, r.status(r.b).Err, "410")
		r.wb.Delete(gvr, "ns", "w7")
		r.b.Heal()
		r.expect(time.Minute, "delete wb|ns/w7")
	})
}

func TestAnUnreachableOrForbiddingShardKeepsItsObjects(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		r.a.Down()
		r.b.Fail(http.StatusForbidden)
		r.b.Cut()
		r.c.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			w.Header().Set("Content-Type", "text/html")
			w.WriteHeader(http.StatusNotFound)
		})
		r.c.Cut()
		r.expect(time.Hour)
		for _, shard := range []*fake.Shard{r.a, r.b, r.c} {
			r.expectState(shard, watchlist.Stale)
		}
		mentions(r, r.status(r.c).Err, "HTML")
		equal(r, "objects", len(must(r.widgets.Lister().List(nil))), 3)
	})
}

func TestAnObjectThatDoesNotDecodeIsReportedByKey(t *testing.T) {
	bubble(t, func(r *rig) {
		for n := range 99 {
			r.wb.Create(sized(fmt.Sprint("w", n), int64(1)))
		}
		r.wb.Create(sized("bad", "large"))
		r.start()
		equal(r, "adds", len(r.events.Take()), 99)
		mentions(r, r.status(r.b).Skipped["wb|ns/bad"], "wb|ns/bad", "size")
		if _, err := r.widgets.Lister().GetByKey("wb|ns/bad"); err == nil || apierrors.IsNotFound(err) {
			r.Fatalf("a get gave %v, want unknown", err)
		}

		// One that turns bad is neither deleted nor shown in its old state, through a snapshot too.
		r.wb.Update(sized("w0", "large"))
		r.widgets.Informer().ForceRelist()
		r.expect(time.Minute)
		r.unknown(errorOf(r.widgets.Lister().GetByKey("wb|ns/w0")), informer.ReasonUndecodable)

		r.wb.Delete(gvr, "ns", "w0")
		r.wb.Update(sized("bad", int64(2)))
		r.expect(0, "delete wb|ns/w0", "add wb|ns/bad")
		equal(r, "skipped", len(r.status(r.b).Skipped), 0)
	})
}

// editing is middleware that replaces text in answers.
type editing struct {
	http.ResponseWriter
	*strings.Replacer
}

func (e editing) Unwrap() http.ResponseWriter { return e.ResponseWriter }

func (e editing) Write(p []byte) (int, error) {
	_, err := e.WriteString(e.ResponseWriter, string(p))
	return len(p), err
}

func TestANewSnapshotShowsWhatDiffersInContentAtTheSameVersion(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		// On a, a new schema has a default. On b, only the encoding differs.
		for shard, metadata := range map[*fake.Shard]string{r.a: `"spec":{"size":3},"metadata":`, r.b: `"metadata": `} {
			shard.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
				next.ServeHTTP(editing{w, strings.NewReplacer(`"metadata":`, metadata)}, req)
			})
		}
		r.widgets.Informer().ForceRelist()
		r.expect(0, "update wa|ns/x")
		equal(r, "the size", must(r.widgets.Lister().GetByKey("wa|ns/x")).Spec.Size, 3)
	})
}

func TestAStreamThatResumesOnARestoredShardIsWrongOnlyWhileItIsSilent(t *testing.T) {
	for listsFail, most := range map[bool]time.Duration{false: 13 * time.Second, true: 155 * time.Second} {
		bubble(t, func(r *rig) {
			r.warm()
			r.a.Down()
			r.wa.Create(widgets.New("ns", "y"))
			pass(10 * time.Minute)
			r.a.RollBack()
			if r.a.Heal(); listsFail {
				r.a.Fail(http.StatusServiceUnavailable, fake.Verbs("list"))
			}
			var wrong time.Duration
			for range 600 {
				if pass(time.Second); apierrors.IsNotFound(errorOf(r.widgets.Lister().GetByKey("wa|ns/y"))) {
					wrong += time.Second
				}
			}
			if wrong > most {
				r.Errorf("lists fail: %t; a false NotFound for %v", listsFail, wrong)
			}
			r.a.Heal()
			pass(time.Minute)
			must(r.widgets.Lister().GetByKey("wa|ns/y"))
		})
	}
}
