package disk_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/disk"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/replicas"
)

// change updates, deletes, replaces and adds one widget each, and returns what a start
// is then to tell its handlers.
func (w *world) change() []string {
	w.wa.Update(widget("x", "second"))
	w.wa.Delete(gvr, "ns", "y")
	w.wb.Delete(gvr, "ns", "x")
	w.wb.Create(widget("x", "another"))
	w.wb.Create(widget("z", "new"))
	return []string{"add wa|ns/x", "delete wa|ns/y", "delete wb|ns/x", "add wb|ns/x", "add wb|ns/y", "add wb|ns/z"}
}

func TestAStartAsksOnlyForWhatHasChanged(t *testing.T) {
	bubble(t, func(w *world) {
		first := w.synced()
		first.expectResumed()
		first.stop()
		want := w.change()
		w.kcp.ForgetRequests()

		r := w.synced()
		r.expectResumed("a", "b")
		r.expectHeard(want...)
		for _, req := range w.kcp.Requests() {
			if req.Resource == gvr && (req.Query.Has("sendInitialEvents") || req.Verb == "list" && req.Query.Get("limit") != "1") {
				w.Errorf("asked for a snapshot: %s?%s", req.Path, req.Query.Encode())
			}
		}
		r.stop()
		w.synced().expectHeard("add wa|ns/x", "add wb|ns/x", "add wb|ns/y", "add wb|ns/z")
	})
}

func TestARefusedResumeTakesASnapshotAndCompares(t *testing.T) {
	for name, refuse := range map[string]func(*world){
		"expired":     func(w *world) { w.a.Compact() },
		"rolled back": func(w *world) { w.a.RollBack() },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(w *world) {
				w.synced().stop()
				want := w.change()
				refuse(w)
				r := w.synced()
				r.expectResumed("b")
				r.expectHeard(want...)
				equal(w, "errors in the log", r.logs.FilterFieldKey("error").Len(), 0)
			})
		})
	}
}

func TestSavedObjectsStayHiddenUntilTheirShardHasAnswered(t *testing.T) {
	bubble(t, func(w *world) {
		w.synced().stop()
		w.a.Down()
		r := w.start()
		r.expectHeard("add wb|ns/x", "add wb|ns/y")
		if _, err := r.objects.Lister().GetByKey("wa|ns/x"); !errors.Is(err, informer.ErrNotSynced) {
			w.Fatalf("got %v, want ErrNotSynced", err)
		}
		// A stop in the outage loses nothing.
		r.stop()
		w.wa.Delete(gvr, "ns", "y")
		w.a.Heal()
		r = w.synced()
		r.expectResumed("a", "b")
		r.expectHeard("add wa|ns/x", "delete wa|ns/y", "add wb|ns/x", "add wb|ns/y")
	})
}

func TestTheObjectsOfAShardThatLeftMeanwhileAreDeleted(t *testing.T) {
	bubble(t, func(w *world) {
		w.synced().stop()
		w.b.Remove()
		r := w.start()
		r.waitForSync()
		// For ten minutes it may only be down, and late to put its URL back.
		pass(9 * time.Minute)
		if _, err := r.objects.Lister().List(nil); !errors.Is(err, informer.ErrIncomplete) {
			w.Fatalf("a list gives %v, want ErrIncomplete", err)
		}
		equal(w, "the events so far", slices.Sorted(slices.Values(r.events.Take())), []string{"add wa|ns/x", "add wa|ns/y"})
		pass(time.Minute)
		r.expectHeard("delete wb|ns/x", "delete wb|ns/y")
		r.expectRight()
		r.stop()
		w.synced().expectHeard("add wa|ns/x", "add wa|ns/y")
	})
}

func TestAMoveAroundARestartIsNoDelete(t *testing.T) {
	for stopAfter := range 3 {
		for startAfter := stopAfter; startAfter < 3; startAfter++ {
			t.Run(fmt.Sprintf("stopped from step %d to %d", stopAfter, startAfter), func(t *testing.T) {
				bubble(t, func(w *world) {
					w.factory = []informer.FactoryOption{informer.WithMoveGrace(30 * time.Second)}
					r := w.synced()
					move := w.wa.BeginMove(w.b)
					for n, step := range []func(){func() {}, move.Leave, move.Arrive} {
						step()
						if pass(4 * time.Second); n == stopAfter {
							r.stop()
						}
						if n == startAfter {
							r = w.start()
						}
						for _, d := range []time.Duration{time.Second, 4 * time.Second} {
							pass(d)
							_, err := r.objects.Lister().GetByKey("wa|ns/x")
							list, listErr := r.objects.Lister().Cluster("wa").List(nil)
							if apierrors.IsNotFound(err) || listErr == nil && len(list) == 0 {
								w.Fatalf("after step %d: %v, and a list of %d", n, err, len(list))
							}
						}
					}
					pass(time.Minute)
					r.expectRight()
					if heard := r.events.Take(); slices.Contains(heard, "delete wa|ns/x") {
						w.Fatalf("heard %q", heard)
					}
				})
			})
		}
	}
}

func TestAStuckMoveFromAShardThatLeftIsNoDoubtForOtherWorkspaces(t *testing.T) {
	bubble(t, func(w *world) {
		w.factory = []informer.FactoryOption{informer.WithMoveGrace(30 * time.Second)}
		w.synced().stop()
		w.wa.BeginMove(w.kcp.AddShard("late")).Leave()
		r := w.start()
		r.waitForSync()
		pass(5 * time.Minute)
		_, err := r.objects.Lister().GetByKey("wa|ns/x")
		mentions(w, err, "not synced")
		if _, err := r.objects.Lister().GetByKey("other|ns/x"); !apierrors.IsNotFound(err) {
			w.Errorf("a workspace that was never saved reads as %v", err)
		}
		r.objects.Stop()
		pass(time.Second)
		_, err = r.objects.Lister().Cluster("wa").List(nil)
		mentions(w, err, "not synced")
	})
}

func TestWhatWasSavedForAnotherReaderIsNotUsed(t *testing.T) {
	for name, differ := range map[string]func(*world){
		"label selector": func(w *world) { w.informer = append(w.informer, informer.WithLabelSelector("name")) },
		"field selector": func(w *world) { w.informer = append(w.informer, informer.WithFieldSelector("metadata.name!=z")) },
		"namespaces":     func(w *world) { w.informer = append(w.informer, informer.WithNamespaces("ns")) },
		"user":           func(w *world) { w.config = w.kcp.UserConfig("other", "system:masters") },
		"identity":       func(w *world) { w.export.Recreate() },
		"installation": func(w *world) {
			path, opts := w.path, w.informer
			*w = *newWorld(w.T)
			w.path, w.informer = path, opts
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(w *world) {
				w.synced().stop()
				differ(w)
				w.synced().expectResumed()
			})
		})
	}
}

func TestAnInformerWithASelectorResumes(t *testing.T) {
	bubble(t, func(w *world) {
		w.informer = append(w.informer, informer.WithLabelSelector("name=y"))
		r := w.prepared(nil, nil)
		r.heardInAMinute()
		r.stop()
		w.wa.Update(widget("y", "second"))
		w.wb.Update(widget("x", "second"))
		r = w.start()
		r.expectHeard("add wa|ns/y", "add wb|ns/y")
		r.expectResumed("a", "b")
	})
}

func TestAnotherSpellingOfASelectorLosesNoDelete(t *testing.T) {
	bubble(t, func(w *world) {
		others := slices.Clip(w.informer)
		w.informer = append(others, informer.WithLabelSelector("name=y,!old"))
		r := w.prepared(nil, nil)
		r.heardInAMinute()
		r.stop()
		w.wa.Delete(gvr, "ns", "y")
		w.informer = append(others, informer.WithLabelSelector(" !old , name == y"))
		r = w.start()
		r.expectHeard("add wb|ns/y", "delete wa|ns/y")
	})
}

func TestEachTypeHasItsOwnPartOfTheFile(t *testing.T) {
	bubble(t, func(w *world) {
		for _, want := range []bool{false, true} {
			r := w.synced()
			names := must(informer.For[*metav1.PartialObjectMetadata](r.factory, gvr, w.informer...))
			r.waitForSync()
			equal(w, "resumed", names.Status().Shards[0].Resumed, want)
			equal(w, "objects", len(must(names.Lister().List(nil))), 4)
			r.stop()
		}
	})
}

func TestPackingAndTransformsCanChangeBetweenStarts(t *testing.T) {
	bubble(t, func(w *world) {
		w.informer = append(w.informer, informer.WithTransform(func(obj object) (object, error) {
			delete(obj.Object, "spec")
			return obj, nil
		}))
		first := w.start()
		first.waitForSync()
		first.stop()
		for _, packing := range []informer.Option{nil, informer.WithPacking()} {
			w.informer = []informer.Option{packing}
			r := w.synced()
			r.expectResumed("a", "b")
			r.stop()
		}
	})
}

func TestSecretsAreSavedOnlyOnRequest(t *testing.T) {
	bubble(t, func(w *world) {
		w.resource = corev1.SchemeGroupVersion.WithResource("secrets")
		w.export.Claim(w.resource)
		w.wa.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "password"}})
		for _, resumed := range [][]string{nil, {"a", "b"}} {
			w.synced().stop()
			r := w.synced()
			r.expectResumed(resumed...)
			r.stop()
			w.disk = []disk.Option{disk.WithSecrets()}
		}
		w.disk = nil
		w.synced().stop()
		if bytes.Contains(must(os.ReadFile(w.path)), []byte("password")) {
			w.Error("the Secret is still in the file after a run without the option")
		}
	})
}

func TestACopyTakenWhileItRunsResumes(t *testing.T) {
	bubble(t, func(w *world) {
		r := w.synced()
		w.wa.Create(widget("saved", ""))
		pass(4 * time.Second)
		if status := r.factory.Status().SavedCache; time.Since(status.LastSave) > 4*time.Second || status.Err != nil {
			w.Fatalf("the status is %+v", status)
		}
		w.wa.Delete(gvr, "ns", "saved")
		crashed := must(os.ReadFile(w.path))
		r.stop()
		check(os.WriteFile(w.path, crashed, 0o600))
		r = w.synced()
		r.expectResumed("a", "b")
		r.expectHeard(allAdded("delete wa|ns/saved")...)
	})
}

func TestAReplicaResumesEveryShard(t *testing.T) {
	bubble(t, func(w *world) {
		join := func(name string) informer.FactoryOption {
			return informer.WithReplicas(must(replicas.New(w.kcp.Workspace("root:provider").Config(), "default", "widgets", replicas.WithIdentity(name))))
		}
		other := must(informer.NewFactory(w.config, shards.APIExport(w.export.Path(), w.export.Name()), join("other")))
		defer other.Shutdown()
		must(informer.For[object](other, gvr))
		other.Start(w.Context())
		pass(time.Minute)

		for _, resumed := range [][]string{nil, {"a", "b"}} {
			w.factory = []informer.FactoryOption{join("this")}
			r := w.start()
			pass(time.Minute)
			// A takeover sends updates for the objects that were added before it.
			heard := slices.DeleteFunc(r.events.Take(), func(event string) bool { return strings.HasPrefix(event, "update wa|") })
			equal(w, "the other events", slices.Sorted(slices.Values(heard)), allAdded())
			r.expectResumed(resumed...)
			r.stop()
			pass(time.Minute)
		}
	})
}
