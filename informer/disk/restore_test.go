package disk_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
)

// writeOthers raises the version of shard a, and changes no widget.
func (w *world) writeOthers(count int) {
	for range count {
		w.wa.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", GenerateName: "other-"}})
	}
}

// backUp is for a new world. The fake counts its UIDs and versions, so another one that is made at the same time is its copy.
func (w *world) backUp() (restore func()) {
	backup := newWorld(w.T)
	backup.path, backup.informer = w.path, w.informer
	backup.fixUser()
	return func() { *w = *backup }
}

// eachHistory runs a test with shards that remember more or less. The widget x, which a shard lists first, proves nothing in these.
func eachHistory(t *testing.T, test func(w *world, restart, restartAgain func() bool)) {
	for name, restarts := range map[string]int{"with all history": 0, "restarted": 1, "restarted twice": 2} {
		for _, selector := range []string{"", "name"} {
			t.Run(fmt.Sprintf("%s, selector %q", name, selector), func(t *testing.T) {
				bubble(t, func(w *world) {
					w.informer = append(w.informer, informer.WithLabelSelector(selector))
					w.fixUser()
					restart := func(n int) func() bool {
						return func() (restarted bool) {
							if restarts >= n {
								w.a.Compact()
							}
							return restarts >= n
						}
					}
					test(w, restart(1), restart(2))
				})
			})
		}
	}
}

func TestARestoreThatUndidASavedChangeIsNoticed(t *testing.T) {
	update := func(text string) func(*world) { return func(w *world) { w.wa.Update(widget("y", text)) } }
	for name, c := range map[string]struct {
		undone, since func(*world)
		deletes       []string
	}{
		"an update": {undone: update("undone")},
		"a create":  {undone: func(w *world) { w.wa.Create(widget("z", "")) }, deletes: []string{"delete wa|ns/z"}},
		"a delete":  {undone: func(w *world) { w.wa.Delete(gvr, "ns", "y") }},
		"an update, before an object came and went": {undone: func(w *world) { update("undone")(w); w.wa.Create(widget("z", "")); w.wa.Delete(gvr, "ns", "z") }},
		"two deletes": {undone: func(w *world) { w.wa.Delete(gvr, "ns", "y"); w.wa.Create(widget("z", "")); w.wa.Delete(gvr, "ns", "z") }},
		"a create, before a delete": {
			undone: func(w *world) { w.wa.Create(widget("z", "")); w.wa.Delete(gvr, "ns", "y") }, since: update("since"), deletes: []string{"delete wa|ns/z"},
		},
		"an update of an object that has changed since": {
			undone: func(w *world) { w.wa.Create(widget("z", "")); update("undone")(w) }, since: update("since"), deletes: []string{"delete wa|ns/z"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachHistory(t, func(w *world, restart, restartAgain func() bool) {
				restore := w.backUp()
				r := w.synced()
				c.undone(w)
				w.writeOthers(5)
				pass(2 * time.Minute) // A bookmark takes the saved version past the change.
				r.stop()

				restore()
				restart()
				w.writeOthers(4)
				restartAgain()
				if w.writeOthers(20); c.since != nil {
					c.since(w)
				}
				r = w.synced()
				r.expectResumed("b")
				r.expectHeard(allAdded(c.deletes...)...)
				r.stop()
				w.synced().expectResumed("a", "b")
			})
		})
	}
}

func TestAWriteThatReusedASavedVersionAfterARestoreIsNoticed(t *testing.T) {
	for name, c := range map[string]struct{ undone, since func(*world) }{
		"a create":  {since: func(w *world) { w.wa.Create(widget("z", "")) }},
		"an update": {since: func(w *world) { w.wa.Update(widget("y", "since")) }},
		"a delete":  {since: func(w *world) { w.wa.Delete(gvr, "ns", "y") }},
		"an update with the version of another": {
			undone: func(w *world) { w.wa.Update(widget("y", "undone")) }, since: func(w *world) { w.wa.Update(widget("y", "since")) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachHistory(t, func(w *world, restart, _ func() bool) {
				restore := w.backUp()
				if c.undone != nil {
					c.undone(w)
				}
				w.writeOthers(5)
				w.synced().stop()

				restore()
				restart()
				c.since(w)
				w.writeOthers(20)
				w.synced().expectResumed("b")
			})
		})
	}
}

func TestAShardThatWasNotRestoredResumesAtEveryStart(t *testing.T) {
	for name, last := range map[string]func(*world){
		"an update": func(w *world) { w.wa.Update(widget("y", "second")) },
		"a delete":  func(w *world) { w.wa.Create(widget("z", "")); w.wa.Delete(gvr, "ns", "z") },
	} {
		for when, watched := range map[string]bool{"watched": true, "before the snapshot": false} {
			t.Run(name+", "+when, func(t *testing.T) {
				eachHistory(t, func(w *world, restart, _ func() bool) {
					if !watched {
						last(w)
					}
					r := w.synced()
					if watched {
						last(w)
					}
					restarted := restart()
					w.writeOthers(5)
					pass(2 * time.Minute)
					r.stop()
					if name == "a delete" && watched && restarted {
						w.synced().stop() // A shard that has forgotten the delete cannot prove it, so this start takes a snapshot.
					}
					for range 2 {
						w.writeOthers(5)
						r = w.synced()
						r.expectResumed("a", "b")
						r.expectHeard(allAdded()...)
						equal(w, "errors in the log", r.logs.FilterFieldKey("error").Len(), 0)
						r.stop()
					}
				})
			})
		}
	}
}

func TestALastChangeThatCannotBeCheckedCostsASnapshotAndNoDelete(t *testing.T) {
	bubble(t, func(w *world) {
		w.a.Compact()
		w.synced().stop()
		w.wa.Delete(gvr, "ns", "x")
		w.wa.Delete(gvr, "ns", "y")
		w.a.Intercept(func(rw http.ResponseWriter, req *http.Request, next http.Handler) {
			if req.URL.Query().Has("fieldSelector") {
				http.Error(rw, "no", http.StatusForbidden)
				return
			}
			next.ServeHTTP(rw, req)
		}, fake.Only(gvr))
		r := w.synced()
		r.expectResumed("b")
		r.expectHeard("delete wa|ns/x", "delete wa|ns/y", "add wb|ns/x", "add wb|ns/y")
	})
}

func TestARestoredShardThatHasNoneOfTheSavedObjectsStillGivesTheirDeletes(t *testing.T) {
	bubble(t, func(w *world) {
		w.writeOthers(20)
		w.synced().stop()
		w.wa.Delete(gvr, "ns", "x")
		w.wa.Delete(gvr, "ns", "y")
		w.a.RollBack()
		w.synced().expectHeard("delete wa|ns/x", "delete wa|ns/y", "add wb|ns/x", "add wb|ns/y")
	})
}

func TestALastChangeThatItsWorkspaceHidesNeedsNoSnapshot(t *testing.T) {
	configMaps, settings := corev1.SchemeGroupVersion.WithResource("configmaps"), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "settings"}}
	bubble(t, func(w *world) {
		w.export.ClaimVerbs(configMaps, "get", "watch")
		w.wa.Create(settings)
		w.resource = configMaps
		w.a.Compact()
		for start := range 3 {
			r := w.start()
			r.waitForSync()
			if pass(time.Minute); start > 0 {
				r.expectResumed("a", "b")
			}
			r.stop()
		}
	})
}
