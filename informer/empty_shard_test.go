package informer_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

var clusterGVR = corev1alpha1.SchemeGroupVersion.WithResource("logicalclusters")

// onAnEmptyShard lets a workspace pass through shard a between two findings that nothing there binds widgets. Requests for widgets
// fail on that shard until the test calls leave. That moves the workspace to shard c, and the informer hears nothing of the move
// until the test calls heal.
func onAnEmptyShard(t *testing.T, test func(r *rig, leave func(*fake.Workspace), heal func())) {
	for _, mode := range []string{"default", "strict", "straight on the shards"} {
		t.Run(mode, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.wa.Unbind(r.export)
				r.wb.Create(widgets.New("ns", "x"))
				markers, option := bindingGVR, informer.FactoryOption(nil)
				r.source = shards.Static(r.endpoint(r.a), r.endpoint(r.b), r.endpoint(r.c))
				switch mode {
				case "strict":
					option = informer.WithStrictSync()
				case "straight on the shards":
					markers, option, r.source = clusterGVR, r.identities(), shards.All()
				}
				held := holding(r.a, markers)
				r.start(option)
				r.expect(time.Minute, "add wb|ns/x")
				r.a.Fail(http.StatusServiceUnavailable, fake.Only(gvr))
				r.c.Down()
				test(r, func(ws *fake.Workspace) {
					pass(time.Minute)
					held.Store(true)
					r.move(ws, r.c)
					r.a.Heal()
					pass(time.Minute)
				}, func() {
					held.Store(false)
					r.a.Heal()
					r.c.Heal()
				})
			})
		})
	}
}

func TestPassingThroughAnEmptyShardDeletesNothing(t *testing.T) {
	onAnEmptyShard(t, func(r *rig, leave func(*fake.Workspace), heal func()) {
		r.move(r.wb, r.a)
		leave(r.wb)
		r.expect(0)
		heal()
		r.expect(time.Minute, "update wb|ns/x")
	})
}

func TestPassingThroughAnEmptyShardGivesNoNotFound(t *testing.T) {
	onAnEmptyShard(t, func(r *rig, leave func(*fake.Workspace), heal func()) {
		r.b.Stall(fake.Only(gvr))
		r.b.CloseWatches(fake.Only(gvr))
		r.wb.Create(widgets.New("ns", "y"))
		r.move(r.wb, r.a)
		leave(r.wb)
		if err := errorOf(r.widgets.Lister().GetByKey("wb|ns/y")); !errors.Is(err, informer.ErrNotSynced) {
			r.Errorf("got %v, want ErrNotSynced", err)
		}
		heal()
		pass(time.Minute)
		equal(r, "the error", errorOf(r.widgets.Lister().GetByKey("wb|ns/y")), nil)
	})
}

func TestPassingThroughAnEmptyShardEndsNoWait(t *testing.T) {
	onAnEmptyShard(t, func(r *rig, leave func(*fake.Workspace), heal func()) {
		r.wa.Bind(r.export)
		pass(time.Second)
		endsOnlyAfter := r.beginWait(r.created(r.wa, "y"), "wa|ns/y")
		leave(r.wa)
		r.a.Fail(http.StatusServiceUnavailable, fake.Only(gvr)) // This ends the finding.
		pass(time.Minute)
		endsOnlyAfter(heal)
	})
}

// emptyAndBusy leaves shard a with no widgets, and with a new version for each list, so no two findings have the same.
func (r *rig) emptyAndBusy() {
	r.wa.Unbind(r.export)
	r.source = shards.All()
	r.a.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		r.wa.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", GenerateName: "c"}})
		next.ServeHTTP(w, req)
	}, fake.Verbs("list"))
}

func TestASyncSendsNoRequestForEachWorkspaceOfAnEmptyShard(t *testing.T) {
	for _, when := range []string{"at the start", "later"} {
		t.Run(when, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.emptyAndBusy()
				if when == "later" {
					r.start(r.identities())
					pass(time.Minute)
				}
				for n := range 50 {
					r.a.Workspace(fmt.Sprint("root:idle", n))
				}
				pass(time.Minute)
				r.kcp.ForgetRequests()
				if when == "later" {
					must(informer.For[*Widget](r.factory, gvr, informer.WithLabelSelector("!hidden")))
				} else {
					r.start(r.identities())
				}
				must(0, r.factory.WaitForSync(r.within(time.Minute)))
				pass(time.Minute)
				asked := slices.DeleteFunc(r.kcp.Requests(), func(req fake.Request) bool { return req.Resource != clusterGVR || req.Cluster == "*" })
				equal(r, "the requests for single workspaces", len(asked), 0)
			})
		})
	}
}

// Each new workspace causes a finding.
func TestAnAbsenceIsProvedWhileFindingsComeFasterThanAnswers(t *testing.T) {
	bubble(t, func(r *rig) {
		r.emptyAndBusy()
		r.start(r.identities())
		pass(time.Hour)
		r.a.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			next.ServeHTTP(delayedWriter{w, sync.OnceFunc(func() { time.Sleep(1500 * time.Millisecond) })}, req)
		}, fake.Only(clusterGVR), fake.Verbs("list"))
		for n := range 30 {
			r.a.Workspace(fmt.Sprint("root:new", n))
			pass(time.Second)
		}
		r.absent(r.get("new0"))
	})
}
