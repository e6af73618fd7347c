package disk_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/disk"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/watchlist"
)

func TestABusyShardSyncsAlthoughListsFail(t *testing.T) {
	if testing.Short() {
		t.Skip("it is long")
	}
	for name, c := range map[string]struct {
		every time.Duration
		fails int32
	}{"one failure, 50 events a second": {20 * time.Millisecond, 1}, "lists fail, 1 event a second": {time.Second, 1 << 30}} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(w *world) {
				w.synced().stop()
				var lists atomic.Int32
				w.a.Intercept(func(rw http.ResponseWriter, req *http.Request, next http.Handler) {
					if lists.Add(1) <= c.fails {
						http.Error(rw, "busy", http.StatusTooManyRequests)
						return
					}
					next.ServeHTTP(rw, req)
				}, fake.Only(gvr), fake.Verbs("list"))
				r := w.start()
				for n, end := 0, time.Now().Add(3*time.Minute); time.Now().Before(end); n++ {
					w.wa.Update(widget("x", fmt.Sprint(n)))
					time.Sleep(c.every)
				}
				if s := r.objects.Status().Shards[0]; s.State != watchlist.Synced {
					w.Errorf("after 3 minutes and %d lists: state %s, error %v, %d errors logged", lists.Load(), s.State, s.Err, r.logs.FilterFieldKey("error").Len())
				}
			})
		})
	}
}

func TestTwoFactoriesOnOneFileHearNothingOfEachOther(t *testing.T) {
	bubble(t, func(w *world) {
		for _, order := range [][]*fake.Shard{{w.a, w.b}, {w.b, w.a}} {
			cache := must(disk.Open(w.path))
			var runs []*run
			for _, shard := range order {
				r := w.prepared(cache, shards.Static(shards.Endpoint{URL: w.export.URL(shard)}))
				r.factory.Start(w.Context())
				runs = append(runs, r)
			}
			pass(time.Minute)
			for n, r := range runs {
				if heard := r.events.Take(); len(heard) != 2 {
					w.Errorf("nothing was deleted, and the factory of shard %s heard %q", order[n].Name(), heard)
				}
				r.factory.Shutdown()
			}
			check(cache.Close())
		}
	})
}

func TestAnotherShardSelectorIsAnotherSource(t *testing.T) {
	bubble(t, func(w *world) {
		w.resource = corev1.SchemeGroupVersion.WithResource("configmaps")
		w.a.SetLabels(map[string]string{"region": "a"})
		w.b.SetLabels(map[string]string{"region": "b"})
		w.wa.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "in-a"}})
		w.wb.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "in-b"}})
		for _, region := range []string{"a", "b"} {
			r := w.prepared(nil, shards.All(shards.WithLabelSelector("region="+region)))
			if heard := r.heardInAMinute(); slices.Contains(heard, "delete wa|ns/in-a") {
				w.Errorf("region %s heard %q", region, heard)
			}
			r.stop()
		}
	})
}

func TestAnotherInstallationIsNoticedAtAHigherVersion(t *testing.T) {
	for _, selector := range []string{"", "name=y"} {
		t.Run("selector "+selector, func(t *testing.T) {
			bubble(t, func(w *world) {
				w.informer = append(w.informer, informer.WithLabelSelector(selector))
				w.fixUser()
				w.wa.Update(widget("y", "old installation"))
				w.wa.Update(widget("x", "old installation")) // The shard shows this one first.
				r := w.start()
				r.waitForSync()
				r.stop()

				path, opts := w.path, w.informer
				*w = *newWorld(w.T)
				w.path, w.informer = path, opts
				w.fixUser()
				for n := range 5 {
					w.wa.Create(widget(fmt.Sprint("z", n), "")) // Its version passes the saved one.
				}
				r = w.start()
				r.waitForSync()
				pass(time.Minute)
				equal(w, "wa|ns/y", must(r.objects.Lister().GetByKey("wa|ns/y")).Object["spec"], w.wa.Get(gvr, "ns", "y").Object["spec"])
			})
		})
	}
}

func TestDeletesOnAnUnservedShardOutlastARestart(t *testing.T) {
	bubble(t, func(w *world) {
		source := shards.Static(shards.Endpoint{URL: w.export.URL(w.a)}, shards.Endpoint{URL: w.export.URL(w.b)})
		r := w.prepared(nil, source)
		r.heardInAMinute()
		r.stop()
		w.wb.Unbind(w.export)
		w.b.Unserve(gvr, fake.StatusNotFound)

		w.a.Down() // The deletes wait, as wb may be there.
		r = w.prepared(nil, source)
		r.factory.Start(w.Context())
		pass(20 * time.Minute)
		heard := r.events.Take()
		r.stop()
		w.a.Heal()
		r = w.prepared(nil, source)
		r.factory.Start(w.Context())
		pass(20 * time.Minute)
		heard = append(heard, r.events.Take()...)
		r.stop()
		if !slices.Contains(heard, "delete wb|ns/x") {
			w.Errorf("the two runs heard %q", heard)
		}
	})
}

func TestANewURLDuringAResumeLosesNoDelete(t *testing.T) {
	bubble(t, func(w *world) {
		r := w.prepared(nil, shards.Static(shards.Endpoint{Name: "a", URL: w.export.URL(w.a)}))
		r.heardInAMinute()
		r.stop()
		w.wa.Delete(gvr, "ns", "y")
		w.a.Down()
		// A wrong URL is published for a moment, and then the right one again.
		r = w.prepared(nil, shards.Func(func(_ context.Context, _ *rest.Config, report func([]shards.Endpoint, error)) {
			for _, url := range []string{w.export.URL(w.a), "::", w.export.URL(w.a)} {
				report([]shards.Endpoint{{Name: "a", URL: url}}, nil)
				time.Sleep(time.Second)
			}
			w.a.Heal()
		}))
		equal(w, "events", r.heardInAMinute(), []string{"add wa|ns/x", "delete wa|ns/y"})
	})
}

func TestAnIgnoredObjectGetsNoDelete(t *testing.T) {
	bubble(t, func(w *world) {
		life := func() []string {
			r := w.prepared(nil, nil)
			defer r.stop()
			check(r.objects.Informer().SetIgnoreFunc(func(obj any) bool { return obj.(object).GetName() == "y" }))
			return slices.Sorted(slices.Values(r.heardInAMinute()))
		}
		want := life()
		w.wa.Delete(gvr, "ns", "y")
		equal(w, "events", life(), want)
	})
}

func TestARelistJustAfterAResumeIsNotSynced(t *testing.T) {
	bubble(t, func(w *world) {
		w.synced().stop()
		r := w.synced()
		w.a.Stall()
		r.objects.Informer().(interface{ ForceRelist() }).ForceRelist()
		w.wa.Create(widget("new", ""))
		pass(5 * time.Second)
		_, err := r.objects.Lister().GetByKey("wa|ns/new")
		if s := r.objects.Status().Shards[0]; s.State == watchlist.Synced {
			w.Errorf("with %d watches the state is %s, and Get says: %v", w.a.Watches(), s.State, err)
		}
	})
}

func TestAnInformerThatIsMadeAgainKeepsItsPartOfTheFile(t *testing.T) {
	bubble(t, func(w *world) {
		r := w.synced()
		pass(4 * time.Second)
		r.objects.Stop()
		r.objects = must(informer.For[object](r.factory, gvr, w.informer...))
		r.waitForSync()
		w.wa.Create(widget("later", ""))
		pass(time.Minute)
		r.stop()
		w.wa.Delete(gvr, "ns", "later")
		w.synced().expectHeard(allAdded("delete wa|ns/later")...)
	})
}

// This is a race, and so runs in real time.
func TestShutdownKeepsEveryLog(t *testing.T) {
	w := newWorld(t)
	for life := range 10 {
		r := w.prepared(nil, nil)
		for n := range 20 {
			must(informer.For[object](r.factory, gvr, informer.WithResync(time.Duration(n+1)*time.Hour)))
		}
		r.factory.Start(t.Context())
		r.waitForSync()
		status := r.factory.Status()
		for _, resource := range append(status.Resources, status.Workspaces) {
			for _, s := range resource.Shards {
				equal(t, "whether "+s.Resource+" resumed", s.Resumed, life > 0)
			}
		}
		r.stop()
	}
}
