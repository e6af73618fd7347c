package informer_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	kcpclient "github.com/kcp-dev/apimachinery/v2/pkg/client"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
)

func (r *rig) writer(ws *fake.Workspace) dynamic.ResourceInterface {
	return must(dynamic.NewForConfig(kcpclient.SetCluster(r.factory.Config(), ws.Cluster().Path()))).Resource(gvr).Namespace("ns")
}

func (r *rig) merge(ws *fake.Workspace, name, patch string, subresource ...string) *unstructured.Unstructured {
	return must(r.writer(ws).Patch(r.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...))
}

// lateWidgets has a shard's watches of widgets send each event 300 ms late, while late is set.
func lateWidgets(shard *fake.Shard) (late *atomic.Bool) {
	late = new(atomic.Bool)
	shard.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		next.ServeHTTP(delayedWriter{w, func() {
			if late.Load() {
				time.Sleep(300 * time.Millisecond)
			}
		}}, req)
	}, fake.Only(gvr), fake.Verbs("watch"))
	return late
}

// versionsIn has a function for each way to read wa's widgets, which returns their names and versions.
func versionsIn(r *rig, of *informer.Informer[*Widget]) map[string]func() []string {
	describe := func(objects []*Widget, err error) (found []string) {
		equal(r, "the error", err, nil)
		for _, obj := range objects {
			if obj.Annotations["kcp.io/cluster"] == "wa" {
				found = append(found, obj.Name+"@"+obj.ResourceVersion)
			}
		}
		return sorted(found)
	}
	typed := func(objects []any, err error) []string {
		var all []*Widget
		for _, obj := range objects {
			all = append(all, obj.(*Widget))
		}
		return describe(all, err)
	}
	each := func(get func(key string) (*Widget, error)) func() []string {
		return func() []string {
			var all []*Widget
			for _, name := range []string{"new", "x"} {
				if obj, err := get("wa|ns/" + name); !apierrors.IsNotFound(err) {
					all = append(all, must(obj, err))
				}
			}
			return describe(all, nil)
		}
	}
	equal(r, "AddIndex", of.AddIndex("all", func(*Widget) []string { return []string{"yes"} }), nil)
	lister, indexer := of.Lister(), of.Informer().GetIndexer()
	return map[string]func() []string{
		"Get":                 each(lister.GetByKey),
		"Get with a context":  each(lister.WithContext(r.Context()).GetByKey),
		"List":                func() []string { return describe(lister.List(nil)) },
		"List of a namespace": func() []string { return describe(lister.Cluster("wa").Namespace("ns").List(nil)) },
		"ByIndex":             func() []string { return describe(lister.ByIndex("all", "yes")) },
		"the indexer's List":  func() []string { return typed(indexer.List(), nil) },
		"the indexer's Index": func() []string { return typed(indexer.Index("all", new(Widget))) },
	}
}

func TestEachKindOfReadShowsEachKindOfOwnWrite(t *testing.T) {
	writes := map[string]func(r *rig){
		"create": func(r *rig) {
			must(r.writer(r.wa).Create(r.Context(), widgets.New("ns", "new"), metav1.CreateOptions{}))
		},
		"status": func(r *rig) { r.merge(r.wa, "x", `{"status":{"ready":true}}`, "status") },
		"delete": func(r *rig) { equal(r, "Delete", r.writer(r.wa).Delete(r.Context(), "x", metav1.DeleteOptions{}), nil) },
		"delete all": func(r *rig) {
			equal(r, "DeleteCollection", r.writer(r.wa).DeleteCollection(r.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}), nil)
		},
		"dry run": func(r *rig) {
			equal(r, "Delete", r.writer(r.wa).Delete(r.Context(), "x", metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}), nil)
		},
		"last finalizer": func(r *rig) {
			r.merge(r.wa, "x", `{"metadata":{"finalizers":["demo.example/keep"]}}`)
			r.wa.Delete(gvr, "ns", "x")
			pass(10 * time.Second)
			r.merge(r.wa, "x", `{"metadata":{"finalizers":null}}`)
		},
		"out of the selector": func(r *rig) { r.merge(r.wa, "x", `{"metadata":{"labels":{"hidden":"yes"}}}`) },
		"by a client that asks for protobuf": func(r *rig) {
			objects := must(metadata.NewForConfig(kcpclient.SetCluster(r.factory.Config(), r.wa.Path()))).Resource(gvr).Namespace("ns")
			must(objects.Patch(r.Context(), "x", types.MergePatchType, []byte(`{"metadata":{"labels":{"a":"b"}}}`), metav1.PatchOptions{}))
		},
	}
	reads := []string{"Get", "Get with a context", "List", "List of a namespace", "ByIndex", "the indexer's List", "the indexer's Index"}
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				late := lateWidgets(r.a)
				r.warm()
				readers := versionsIn(r, must(informer.For[*Widget](r.factory, gvr, informer.WithLabelSelector("!hidden"))))
				for _, how := range reads {
					late.Store(false)
					for _, obj := range r.wa.List(gvr) {
						r.wa.Delete(gvr, "ns", obj.GetName())
					}
					r.wa.Create(widgets.New("ns", "x"))
					pass(time.Minute)
					late.Store(true)
					write(r)
					var want []string
					for _, obj := range r.wa.List(gvr) {
						if obj.GetLabels()["hidden"] == "" {
							want = append(want, obj.GetName()+"@"+obj.GetResourceVersion())
						}
					}
					equal(r, how, readers[how](), sorted(want))
				}
			})
		})
	}
}

func TestAReadAfterAWriteWaitsOnlyForItsEventAndSendsNoRequest(t *testing.T) {
	bubble(t, func(r *rig) {
		const lag = 20 * time.Millisecond // The fake writes an event in two parts.
		r.a.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			next.ServeHTTP(delayedWriter{w, func() { time.Sleep(lag / 2) }}, req)
		}, fake.Only(gvr), fake.Verbs("watch"))
		r.seed()
		r.start()
		pass(time.Minute)
		r.kcp.ForgetRequests()
		began := time.Now()
		written := r.merge(r.wa, "x", `{"spec":{"size":2}}`)
		must(r.widgets.Lister().GetByKey("wb|ns/x"))
		r.absent(r.get("wa"))
		equal(r, "the wait for other objects", time.Since(began), 0)
		equal(r, "the version", must(r.widgets.Lister().GetByKey("wa|ns/x")).ResourceVersion, written.GetResourceVersion())
		equal(r, "the wait", time.Since(began), lag)
		equal(r, "Delete", r.writer(r.wa).Delete(r.Context(), "x", metav1.DeleteOptions{}), nil)
		r.absent(errorOf(r.widgets.Lister().GetByKey("wa|ns/x")))
		equal(r, "whether the delete has waited for no more than its event", time.Since(began) <= 2*lag, true)
		pass(2 * time.Minute)
		equal(r, "requests but the writes", len(slices.DeleteFunc(r.kcp.Requests(), func(req fake.Request) bool { return req.Cluster == "*" })), 2)
	})
}

func TestAWriteThatASelectorHidesHoldsUpNoReadAndIsNotUndoneByALateEvent(t *testing.T) {
	bubble(t, func(r *rig) {
		late := lateWidgets(r.a)
		r.warm()
		selected := must(informer.For[*Widget](r.factory, gvr, informer.WithLabelSelector("!hidden")))
		pass(time.Minute)
		late.Store(true)
		r.wa.Create(widgets.New("ns", "new"))
		r.merge(r.wa, "new", `{"metadata":{"labels":{"hidden":"yes"}}}`)
		for range 50 {
			r.absent(errorOf(selected.Lister().GetByKey("wa|ns/new")))
			time.Sleep(100 * time.Millisecond)
		}

		hidden := widgets.New("ns", "hidden")
		hidden.SetLabels(map[string]string{"hidden": "yes"})
		began := time.Now()
		must(r.writer(r.wa).Create(r.Context(), hidden, metav1.CreateOptions{}))
		equal(r, "the list", len(must(selected.Lister().List(nil))), 3)
		equal(r, "the wait", time.Since(began), 0)
	})
}

func TestAWriteThatOnlyTheServerKnowsToBeHiddenEndsWithinAListersPatience(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		pass(time.Minute)
		// This stands for a field selector, which the informer cannot judge itself.
		r.a.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			query := req.URL.Query()
			query.Set("labelSelector", "!hidden")
			req.URL.RawQuery = query.Encode()
			next.ServeHTTP(w, req)
		}, fake.Only(gvr), fake.Verbs("watch"))
		r.a.CloseWatches()
		pass(time.Minute)
		hidden := widgets.New("ns", "hidden")
		hidden.SetLabels(map[string]string{"hidden": "yes"})
		must(r.writer(r.wa).Create(r.Context(), hidden, metav1.CreateOptions{}))
		equal(r, "the list", len(must(r.widgets.Lister().List(nil))), 3)
	})
}

func TestACreateWhoseResponseBreaksOffHoldsUpOnlyReadsOfItsObject(t *testing.T) {
	bubble(t, func(r *rig) {
		held := holding(r.a, gvr)
		r.warm()
		pass(time.Minute)
		held.Store(true)
		r.a.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			whole := httptest.NewRecorder()
			next.ServeHTTP(whole, req)
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(whole.Code)
			_, _ = w.Write(whole.Body.Bytes()[:10]) // The client's error is checked.
		}, fake.Only(gvr), fake.Verbs("create"))
		equal(r, "whether the create fails", errorOf(r.writer(r.wa).Create(r.Context(), widgets.New("ns", "y"), metav1.CreateOptions{})) != nil, true)
		equal(r, "a read of another object", errorOf(r.widgets.Lister().GetByKey("wa|ns/x")), nil)
		equal(r, "a read of the new one", errorOf(r.widgets.Lister().GetByKey("wa|ns/y")), informer.ErrNotSynced)
		held.Store(false)
	})
}

func TestAListerGivesUpOnAWriteAndAReadWithAContextGoesOn(t *testing.T) {
	bubble(t, func(r *rig) {
		held := holding(r.a, gvr)
		r.warm()
		pass(time.Minute)
		held.Store(true)
		r.merge(r.wa, "x", `{"spec":{"size":2}}`)
		began := time.Now()
		for range 3 {
			_, err := r.widgets.Lister().GetByKey("wa|ns/x")
			r.unknown(err, informer.ReasonWaiting)
			mentions(r, err, "own write", "wa|ns/x")
		}
		equal(r, "all waits", time.Since(began), 3*time.Second)
		equal(r, "a list", errorOf(r.widgets.Lister().List(nil)), informer.ErrIncomplete)
		equal(r, "another workspace's", errorOf(r.widgets.Lister().Cluster("wb").List(nil)), nil)
		_, err := r.widgets.Lister().WithContext(r.within(time.Second)).GetByKey("wa|ns/x")
		equal(r, "a deadline", errors.Is(err, context.DeadlineExceeded) && errors.Is(err, informer.ErrNotSynced), true)

		time.AfterFunc(4*time.Second, func() { held.Store(false) })
		equal(r, "the size", must(r.widgets.Lister().WithContext(r.Context()).GetByKey("wa|ns/x")).Spec.Size, 2)
	})
}

func TestAReadDoesNotWaitForAWriteWhoseWatchIsFailing(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		r.a.Fail(http.StatusForbidden, fake.Only(gvr), fake.Verbs("watch", "list"))
		r.a.Cut()
		pass(time.Minute)
		r.merge(r.wa, "x", `{"spec":{"size":2}}`)
		began := time.Now()
		r.unknown(errorOf(r.widgets.Lister().WithContext(r.Context()).GetByKey("wa|ns/x")), informer.ReasonForbidden)
		equal(r, "whether it was quick", time.Since(began) < time.Second, true)
		r.a.Heal()
		pass(time.Minute)
		equal(r, "the size", must(r.widgets.Lister().GetByKey("wa|ns/x")).Spec.Size, 2)
	})
}

func TestAWriteIsReadBackAfterItsWorkspaceHasMoved(t *testing.T) {
	bubble(t, func(r *rig) {
		held := holding(r.a, gvr)
		r.warm()
		pass(time.Minute)
		held.Store(true)
		r.merge(r.wa, "x", `{"spec":{"size":2}}`)
		move := r.wa.BeginMove(r.b)
		move.Arrive()
		equal(r, "a read during the move", errorOf(r.widgets.Lister().GetByKey("wa|ns/x")), informer.ErrNotSynced)
		move.Leave()
		pass(5 * time.Second)
		equal(r, "the size", must(r.widgets.Lister().GetByKey("wa|ns/x")).Spec.Size, 2)
		held.Store(false)
	})
}

func TestSteadyWritingStarvesNoRead(t *testing.T) {
	bubble(t, func(r *rig) {
		r.a.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			next.ServeHTTP(delayedWriter{w, func() { time.Sleep(15 * time.Millisecond) }}, req)
		}, fake.Only(gvr), fake.Verbs("watch"))
		r.seed()
		r.start()
		pass(time.Minute)
		var writer sync.WaitGroup
		defer writer.Wait()
		writer.Go(func() {
			for size := range 200 {
				r.merge(r.wa, "x", fmt.Sprintf(`{"spec":{"size":%d}}`, size+1))
				time.Sleep(10 * time.Millisecond)
			}
		})
		time.Sleep(105 * time.Millisecond)
		if size := must(r.widgets.Lister().GetByKey("wa|ns/x")).Spec.Size; size < 11 || size > 50 {
			r.Errorf("a read after 11 writes got the size %d", size)
		}
	})
}

func TestAConfigWithNoQPSHasNoRateLimit(t *testing.T) {
	for qps, want := range map[float32]time.Duration{0: 0, 10: 10 * time.Second} {
		bubble(t, func(r *rig) {
			r.config.QPS, r.config.Burst = qps, int(min(qps, 1))
			r.seed()
			r.start()
			pass(time.Minute)
			objects, began := r.writer(r.wa), time.Now()
			for range 101 {
				must(objects.Get(r.Context(), "x", metav1.GetOptions{}))
			}
			equal(r, "the time", time.Since(began).Round(time.Second), want)
		})
	}
}

func TestARequestUnderARejectedClaimNamesIt(t *testing.T) {
	bubble(t, func(r *rig) {
		claimed := fake.Resource{GVR: gvr.GroupVersion().WithResource("secrets"), Kind: "Secret"}
		claimed.GVR.Group = ""
		r.export.Claim(claimed.GVR)
		r.wa.Create(claimed.New("ns", "x"))
		r.wa.RejectClaim(r.export, claimed.GVR)
		r.start()
		pass(time.Minute)
		objects := must(dynamic.NewForConfig(kcpclient.SetCluster(r.factory.Config(), r.wa.Path()))).Resource(claimed.GVR).Namespace("ns")
		_, err := objects.Create(r.Context(), claimed.New("ns", "y"), metav1.CreateOptions{})
		equal(r, "a create", err, informer.ErrClaimNotAccepted)
		equal(r, "whether it is forbidden", apierrors.IsForbidden(err), true)
		_, err = objects.Get(r.Context(), "x", metav1.GetOptions{})
		equal(r, "a get", err, informer.ErrClaimNotAccepted)
		equal(r, "whether it is NotFound", apierrors.IsNotFound(err), false)
	})
}

func TestATransformCannotTakeAnObjectsWorkspaceAway(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		strip := informer.WithTransform(func(w *Widget) (*Widget, error) {
			w.Annotations = nil
			return w, nil
		})
		for _, opts := range [][]informer.Option{{strip}, {strip, informer.WithPacking()}} {
			obj := must(must(informer.For[*Widget](r.factory, gvr, opts...)).Lister().WithContext(r.Context()).GetByKey("wa|ns/x"))
			equal(r, "the annotations", obj.Annotations, map[string]string{"kcp.io/cluster": "wa"})
		}
	})
}

func TestAWriteToAShardThatWasRestoredIsReadBack(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		pass(time.Minute)
		r.a.RollBack()
		r.merge(r.wa, "x", `{"spec":{"size":2}}`)
		obj, err := r.widgets.Lister().WithContext(r.Context()).GetByKey("wa|ns/x")
		if err != nil {
			equal(r, "the error", err, informer.ErrNotSynced)
			pass(10 * time.Second)
			obj = must(r.widgets.Lister().GetByKey("wa|ns/x"))
		}
		equal(r, "the size", obj.Spec.Size, 2)
	})
}

func TestARestoreIsNoticedThoughOnlyAFailingWatchKnowsTheOldVersion(t *testing.T) {
	bubble(t, func(r *rig) {
		bindings := schema.GroupVersionResource{Group: "apis.kcp.io", Version: "v1alpha2", Resource: "apibindings"}
		r.seed()
		r.a.Fail(http.StatusServiceUnavailable, fake.Only(bindings))
		r.start()
		pass(time.Minute)
		r.a.Heal()
		r.a.Fail(http.StatusServiceUnavailable, fake.Only(gvr), fake.Verbs("list", "watch"))
		r.a.RollBack()
		pass(time.Minute)
		r.merge(r.wa, "x", `{"spec":{"size":2}}`)
		_, err := r.widgets.Lister().GetByKey("wa|ns/x")
		equal(r, "the error", err, informer.ErrNotSynced)
		r.a.Heal()
		pass(time.Minute)
		equal(r, "the size", must(r.widgets.Lister().GetByKey("wa|ns/x")).Spec.Size, 2)
	})
}
