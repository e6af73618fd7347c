package informer_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
)

const roundTrip = 10 * time.Millisecond

func TestWithAGraceADeleteIsLateByOneRoundTrip(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm(grace)
		r.a.Intercept(slowly(roundTrip))
		r.wa.Delete(gvr, "ns", "x")
		r.expect(roundTrip - time.Millisecond)
		r.expect(time.Millisecond, "delete wa|ns/x")
		requests := r.kcp.Requests()
		equal(r, "requests", len(requests), 1)
		equal(r, "the request", requests[0].Verb+" "+requests[0].Cluster+"?"+requests[0].Query.Encode(), "list wa?limit=1")

		r.wb.Unbind(r.export)
		r.wc.Delete(gvr, "ns", "x")
		r.wc.Create(widgets.New("ns", "x"))
		r.expect(0, "delete wb|ns/x", "delete wc|ns/x", "add wc|ns/x")
		r.expect(time.Hour)
	})
}

func TestTheFactorysOwnDeletesAreNotLate(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm(grace)
		held := widgets.New("ns", "held")
		held.SetFinalizers([]string{"demo.example/hold"})
		r.wa.Create(held)
		r.a.Stall(fake.Verbs("list"))
		client := r.client("wa")
		equal(r, "the delete", client.Delete(r.Context(), "x", metav1.DeleteOptions{}), nil)
		equal(r, "the delete", client.Delete(r.Context(), "held", metav1.DeleteOptions{}), nil)
		r.expect(0, "delete wa|ns/x", "add wa|ns/held", "update wa|ns/held")
		must(client.Patch(r.Context(), "held", types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{}))
		r.expect(0, "delete wa|ns/held")
	})
}

func TestAnOwnWriteThatEndsNothingProvesNoLaterDelete(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm(grace)
		held := widgets.New("ns", "held")
		held.SetFinalizers([]string{"demo.example/hold"})
		r.wa.Create(held)
		equal(r, "the delete", r.client("wa").Delete(r.Context(), "held", metav1.DeleteOptions{}), nil)
		// The fake has no dry runs. A server answers one as it would the real delete.
		r.a.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = fmt.Fprintf(w, `{"kind":"Status","apiVersion":"v1","status":"Success","details":{"uid":%q}}`, r.wa.Get(gvr, "ns", "x").GetUID())
		}, fake.Verbs("delete"))
		equal(r, "the dry run", r.client("wa").Delete(r.Context(), "x", metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}), nil)
		r.expect(0, "add wa|ns/held", "update wa|ns/held")
		r.wa.BeginMove(r.b).Leave()
		r.expect(time.Hour)
	})
}

func TestManyDeletesTakeFewRequestsAtOnce(t *testing.T) {
	bubble(t, func(r *rig) {
		const workspaces, each = 40, 25
		var all []*fake.Workspace
		for n := range workspaces {
			all = append(all, r.bound(r.a, fmt.Sprint("w", n)))
			for m := range each {
				all[n].Create(widgets.New("ns", fmt.Sprint("o", m)))
			}
		}
		r.start(grace)
		r.events.Take()
		var mu sync.Mutex
		underWay, most, total := map[string]bool{}, 0, 0
		r.a.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			mu.Lock()
			if underWay[req.URL.Path] {
				r.Errorf("two requests at once for %s", req.URL.Path)
			}
			underWay[req.URL.Path] = true
			most, total = max(most, len(underWay)), total+1
			mu.Unlock()
			time.Sleep(roundTrip)
			mu.Lock()
			delete(underWay, req.URL.Path)
			mu.Unlock()
			next.ServeHTTP(w, req)
		})
		for _, ws := range all {
			for m := range each {
				ws.Delete(gvr, "ns", fmt.Sprint("o", m))
			}
		}
		pass(time.Second)
		equal(r, "deletes", len(r.events.Take()), workspaces*each)
		if most > 8 || total > 2*workspaces {
			r.Errorf("%d requests, and up to %d at once", total, most)
		}
	})
}

func TestADeleteWaitsWhileItsShardDoesNotAnswer(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm(grace)
		r.a.Fail(http.StatusServiceUnavailable, fake.Verbs("list"))
		r.wa.Delete(gvr, "ns", "x")
		r.wb.Delete(gvr, "ns", "x")
		r.expect(time.Hour, "delete wb|ns/x")
		equal(r, "held deletes", r.widgets.Status().HeldDeletes, 1)
		mentions(r, errors.New(r.widgets.Status().HeldMessage), `"wa"`, "a.kcp.test", "503")
		equal(r, "warnings", r.log().FilterMessageSnippet("deletes are held").Len(), 1)
		r.a.Heal()
		r.expect(10*time.Second, "delete wa|ns/x")
		equal(r, "held deletes", r.widgets.Status().HeldDeletes, 0)
	})
}

func TestBindingsThatCannotBeReadHoldDeletesAndSayWhy(t *testing.T) {
	bubble(t, func(r *rig) {
		r.a.Fail(http.StatusForbidden, fake.Only(bindingGVR))
		r.warm(grace)
		pass(time.Second)
		r.wa.Delete(gvr, "ns", "x")
		r.expect(time.Hour)
		r.unknown(r.get("wa"), informer.ReasonForbidden)
		mentions(r, r.get("wa"), "apibindings", "403")
		equal(r, "held deletes", r.widgets.Status().HeldDeletes, 1)
		r.a.Heal()
		r.expect(time.Minute, "delete wa|ns/x")
	})
}

func TestADeleteOfAResourceThatTheWorkspaceRefusesIsCheckedByItsBinding(t *testing.T) {
	configMaps := corev1.SchemeGroupVersion.WithResource("configmaps")
	bubble(t, func(r *rig) {
		r.export.Claim(configMaps)
		r.wa.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "x"}})
		r.start(grace)
		events := record(must(informer.For[*corev1.ConfigMap](r.factory, configMaps)).Informer())
		r.heard(events, "add wa|default/x")
		r.a.Fail(http.StatusForbidden, fake.Only(configMaps))
		r.wa.Delete(configMaps, "", "x")
		r.heard(events, "delete wa|default/x")
	})
}

func TestATypedHandlerCanTellAnInferredDelete(t *testing.T) {
	for _, option := range []informer.FactoryOption{grace, nil} {
		bubble(t, func(r *rig) {
			r.warm(option)
			events := new(notes)
			must(r.widgets.AddHandler(r.Context(), informer.Handler[*Widget]{
				OnDelete:         func(w *Widget) { events.Add("sent " + w.Annotations["kcp.io/cluster"]) },
				OnInferredDelete: func(w *Widget) { events.Add("inferred " + w.Annotations["kcp.io/cluster"]) },
			}))
			r.wa.Delete(gvr, "ns", "x")
			away(r.b, func() { r.wb.Delete(gvr, "ns", "x") })
			pass(time.Minute)
			equal(r, "events", sorted(events.take()), []string{"inferred wb", "sent wa"})
		})
	}
}

// In a bubble no time passes between two readings of the clock.
func TestAHeldDeleteIsShownOnTheRealClock(t *testing.T) {
	r := newRig(t)
	r.seed()
	r.build(grace)
	r.factory.Start(t.Context())
	must(r.events.Next(r.within(time.Minute), 3))
	r.wa.Delete(gvr, "ns", "x")
	equal(t, "events", must(r.events.Next(r.within(time.Minute), 1)), []string{"delete wa|ns/x"})
}

func TestAThrottledRequestIsNoSignOfAMove(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm(grace)
		r.a.Fail(http.StatusTooManyRequests, fake.Times(1))
		r.wa.Delete(gvr, "ns", "x")
		r.expect(400*time.Millisecond, "delete wa|ns/x")
		r.absent(r.get("wa"))
		equal(r, "requests", len(r.kcp.Requests()), 2)
	})
}

// kcp checks no workspace for a member of system:masters, and lists nothing in one
// that has left.
func TestAnEmptyListForAnAdministratorProvesNoDelete(t *testing.T) {
	bubble(t, func(r *rig) {
		r.bound(r.a, "neighbour")
		r.warm(grace)
		r.a.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			if !strings.Contains(req.URL.Path, "/clusters/wa/") {
				next.ServeHTTP(w, req)
				return
			}
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, `{"metadata":{"resourceVersion":"99999999"},"items":[]}`)
		})
		move := r.wa.BeginMove(r.b)
		move.Leave()
		r.expect(20 * time.Second)
		move.Arrive()
		r.expect(time.Minute, "update wa|ns/x")
	})
}

func TestHeldDeletesOfManyWorkspacesSendFewRequestsWhileTheyWait(t *testing.T) {
	bubble(t, func(r *rig) {
		var all []*fake.Workspace
		var once atomic.Bool
		r.seed()
		for n := range 200 {
			all = append(all, r.bound(r.a, fmt.Sprint("many", n)))
			all[n].Create(widgets.New("ns", "x"))
		}
		r.start(informer.WithMoveGrace(time.Minute))
		r.events.Take()
		r.a.Fail(http.StatusTooManyRequests, fake.Verbs("list"))
		for _, ws := range all {
			ws.Delete(gvr, "ns", "x")
		}
		r.expect(time.Minute)
		r.kcp.ForgetRequests()
		r.expect(10 * time.Second)
		if sent := len(r.kcp.Requests()); sent > 210 {
			t.Errorf("%d requests in ten seconds", sent)
		}

		// A workspace that fails once does not queue behind them.
		r.a.Heal()
		r.a.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			if strings.Contains(req.URL.Path, "/clusters/many") || once.CompareAndSwap(false, true) {
				w.WriteHeader(http.StatusTooManyRequests)
			} else {
				next.ServeHTTP(w, req)
			}
		})
		r.wa.Delete(gvr, "ns", "x")
		r.expect(time.Second, "delete wa|ns/x")

		r.a.Heal()
		pass(6 * time.Second)
		equal(r, "deletes", len(r.events.Take()), 200)
	})
}
