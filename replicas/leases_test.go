package replicas_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/replicas"
)

func TestOwnersStopWithoutLeasesAndGoOnWithThem(t *testing.T) {
	for name, fault := range map[string]func(*fake.Shard){
		"refused": func(s *fake.Shard) { s.Fail(http.StatusServiceUnavailable, fake.Only(leases)) },
		"hanging": func(s *fake.Shard) { s.Stall(fake.Only(leases)) },
		"down":    (*fake.Shard).Down,
	} {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, 2, func(w *world, mode replicas.Option) {
				all := w.startAll(3, mode)
				before := loads(all...)
				contexts, unblock := w.blocking()
				touch(w.workspaces[0], "x")
				inFlight, reconciles := <-contexts, w.count(" reconciles ")
				w.kcp.ForgetRequests()

				fault(w.kcp.Shard("root"))
				pass(10 * time.Second)
				equal(w, "why the reconcile is to stop", context.Cause(inFlight), informer.ErrNotOwned)
				unblock()
				w.workspaces[1].Delete(gvr, "default", "x")
				pass(5 * time.Minute)
				equal(w, "loads", loads(all...), []int{0, 0, 0})
				equal(w, "reconciles", w.count(" reconciles "), reconciles)
				equal(w, "logs of the trouble", []int{w.count("Cannot use the Leases"), w.count("work again")}, []int{3, 0})
				for _, r := range all {
					equal(w, "readiness", r.Ready(), nil)
					equal(w, "a write", r.write(w.workspaces[0]), informer.ErrNotOwned)
				}

				deletes := w.count("reconciles w1|default/x")
				w.kcp.Shard("root").Heal()
				pass(15 * time.Second)
				equal(w, "loads", loads(all...), before)
				equal(w, "reconciles of the deleted widget", w.count("reconciles w1|default/x"), deletes+1)
				equal(w, "snapshots and releases", w.snapshots()+w.count("hears the release"), 0)
			})
		})
	}
}

func TestASlowAnswerDoesNotProlongALease(t *testing.T) {
	bubble(t, 1, func(w *world) {
		r := w.startAll(1)[0]
		root := w.kcp.Shard("root")
		root.Fail(http.StatusServiceUnavailable, fake.Only(leases))
		root.Intercept(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
			next.ServeHTTP(rw, r)
			time.Sleep(4900 * time.Millisecond)
		}, fake.Only(leases), fake.Verbs("update"), fake.Times(2))
		pass(12 * time.Second) // They were sent within 2 s.
		equal(w, "a write", r.write(w.workspaces[0]), informer.ErrNotOwned)
	})
}

// workAllTheTime makes each key be worked on without a break, by reconciles that are slow to stop. It fails the test if two overlap.
func (w *world) workAllTheTime() (work func(ctx context.Context, key string)) {
	var busy sync.Map
	w.Cleanup(func() { equal(w, "overlaps", strings.Count(w.transcript(), "two work at once"), 0) })
	work = func(ctx context.Context, key string) {
		if _, taken := busy.LoadOrStore(key, nil); taken {
			w.logf("two work at once on %s", key)
			return
		}
		defer busy.Delete(key)
		select {
		case <-time.After(20 * time.Second):
		case <-ctx.Done():
			time.Sleep(time.Second)
		}
	}
	w.reconcile = func(ctx context.Context, _ *replica, key string) error {
		work(ctx, key)
		return controller.RequeueAfter(time.Millisecond)
	}
	return work
}

func TestNoTwoWorkAtOnceAfterTheLeasesAreDeletedOrOverwritten(t *testing.T) {
	set := func(value any, field ...string) func(*world, object) {
		return func(w *world, lease object) {
			equal(w, "the change", unstructured.SetNestedField(lease.Object, value, field...), nil)
			w.provider.Update(lease)
		}
	}
	for name, disturb := range map[string]func(*world, object){
		"deleted":   func(w *world, lease object) { w.provider.Delete(leases, "default", lease.GetName()) },
		"emptied":   set("", "spec", "holderIdentity"),
		"taken":     set("intruder", "spec", "holderIdentity"),
		"spoilt":    set("{", "metadata", "annotations", "shardwatch/report"),
		"unlabeled": set(map[string]any{}, "metadata", "labels"),
		"replaced":  set(map[string]any{}, "spec"),
	} {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, 1, func(w *world, mode replicas.Option) {
				w.populate(3)
				w.workAllTheTime()
				all := []*replica{w.start("one", mode)}
				pass(5300 * time.Millisecond)
				all = append(all, w.start("two", mode))
				for round := range 6 {
					pass(45*time.Second + 337*time.Millisecond)
					equal(w, "slots that are owned", all[0].slots()+all[1].slots(), 256)
					// An owner that is cut off does not even notice.
					cutOff := ownerOf(w.workspaces[0], all...)
					if round%2 == 1 {
						cutOff.network.set(noLeases)
					}
					for _, lease := range w.provider.List(leases) {
						disturb(w, lease)
					}
					pass(20 * time.Second)
					cutOff.network.set(everything)
				}
			})
		})
	}
}

func TestANewReplicaLearnsOfADeletedLeaseFromTheOthers(t *testing.T) {
	bubble(t, 1, func(w *world) {
		w.populate(4)
		w.workAllTheTime()
		all := w.startAll(2)
		pass(30 * time.Second)
		cutOff := ownerOf(w.workspaces[0], all...)
		cutOff.network.set(noLeases)
		for _, lease := range w.provider.List(leases) {
			if strings.Contains(lease.GetAnnotations()["shardwatch/report"], `"`+cutOff.name+`"`) {
				w.provider.Delete(leases, "default", lease.GetName())
			}
		}
		next := w.start("new")
		pass(time.Minute)
		equal(w, "its slots", next.slots(), 128)
	})
}

func TestALeaseThatIsMalformedOrSomeoneElsesIsNamedAndLeftAlone(t *testing.T) {
	held := coordinationv1.LeaseSpec{HolderIdentity: new("backup-job"), LeaseDurationSeconds: new(int32(3600)), RenewTime: new(metav1.NowMicro())}
	inGroup := map[string]string{"shardwatch/group": "widgets"}
	for message, lease := range map[string]*coordinationv1.Lease{
		`default/widgets is held by "backup-job" and has no leaseDurationSeconds`: {
			ObjectMeta: metav1.ObjectMeta{Name: "widgets"}, Spec: coordinationv1.LeaseSpec{HolderIdentity: held.HolderIdentity},
		},
		`default/widgets belongs to the group "gadgets"`:                {ObjectMeta: metav1.ObjectMeta{Name: "widgets", Labels: map[string]string{"shardwatch/group": "gadgets"}}},
		`default/other is held by "backup-job", which is not a replica`: {ObjectMeta: metav1.ObjectMeta{Name: "other", Labels: inGroup}, Spec: held},
		`default/other has a malformed annotation shardwatch/report`: {
			ObjectMeta: metav1.ObjectMeta{Name: "other", Labels: inGroup, Annotations: map[string]string{"shardwatch/report": `{"slots":"ff"}`}}, Spec: held,
		},
	} {
		inBothModes(t, 1, func(w *world, mode replicas.Option) {
			if mode != nil && lease.Name != "widgets" {
				return // A single leader has only one Lease.
			}
			before := w.provider.Create(lease.DeepCopy())
			r := w.startAll(1, mode)[0]
			pass(2 * time.Minute)
			equal(w, "the reason", r.Status().Replicas.Reason, informer.ReasonLeaseConflict)
			mentions(w, r.Status().Replicas.Err, message)
			mentions(w, w.transcript(), "Cannot use the Leases")
			equal(w, "the Lease", w.provider.Get(leases, "default", lease.Name), before)
			equal(w, "reconciles", w.count(" reconciles "), 0)
			w.provider.Delete(leases, "default", lease.Name)
			pass(time.Minute + 5*time.Second)
			equal(w, "its slots", r.slots(), 256)
		})
	}
}

func TestAnEmptyLeaseThatWasMadeInAdvanceIsTakenAtOnce(t *testing.T) {
	inBothModes(t, 1, func(w *world, mode replicas.Option) {
		w.provider.Create(&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "widgets", Labels: map[string]string{"shardwatch/group": "widgets"}}})
		r := w.start("only", mode)
		pass(time.Second)
		equal(w, "its slots", r.slots(), 256)
	})
}

func TestTwoReplicasWithOneNameAreNamedAndStillWorkApart(t *testing.T) {
	inBothModes(t, 1, func(w *world, mode replicas.Option) {
		w.populate(4)
		w.workAllTheTime()
		first := w.startAll(1, mode)[0]
		second := w.start("r0", mode)
		pass(time.Minute)
		equal(w, "the reason", second.Status().Replicas.Reason, informer.ReasonDuplicateReplica)
		mentions(w, second.Status().Replicas.Err, `another running replica has the name "r0"`)
		first.stop()
		pass(10 * time.Second)
		equal(w, "the second's slots", second.slots(), 256)
		equal(w, "its trouble", second.Status().Replicas.Err, nil)
	})
}

func TestARestartUnderTheSameNameIsNoError(t *testing.T) {
	inBothModes(t, 1, func(w *world, mode replicas.Option) {
		w.startAll(1, mode)[0].crash()
		w.start("r0", mode)
		pass(20 * time.Second)
		equal(w, "whether it has reconciled", w.count(" reconciles ") > 1, true)
		equal(w, "errors", w.count("another running replica"), 0)
	})
}

func TestAMissingRightIsNamed(t *testing.T) {
	for verbs, named := range map[string]string{"get": "get", "create": "create", "update": "update", "list watch": "list and watch"} {
		t.Run(verbs, func(t *testing.T) {
			bubble(t, 1, func(w *world) {
				w.kcp.Shard("root").Fail(http.StatusForbidden, fake.Only(leases), fake.Verbs(strings.Fields(verbs)...))
				r := w.startAll(1)[0]
				status := r.Status().Replicas
				equal(w, "the reason", status.Reason, informer.ReasonLeasesUnavailable)
				mentions(w, status.Err, "cannot "+named+` Leases in namespace "default"`)
				if verbs != "update" { // Without that alone it joins its group.
					mentions(w, r.Ready(), "cannot "+named)
				}
				mentions(w, w.transcript(), "cannot "+named)
				w.kcp.Shard("root").Heal()
				pass(30 * time.Second)
				equal(w, "its slots", r.slots(), 256)
			})
		})
	}
}

func TestTheLeasesOfReplicasThatAreGoneAreDeleted(t *testing.T) {
	bubble(t, 1, func(w *world) {
		all := w.startAll(4)
		equal(w, "Leases", len(w.provider.List(leases)), 5)
		all[3].stop()
		equal(w, "Leases after a stop", len(w.provider.List(leases)), 4)
		all[0].crash()
		all[1].crash()
		pass(20 * time.Second)
		equal(w, "Leases", len(w.provider.List(leases)), 2)
		equal(w, "the last replica's slots", all[2].slots(), 256)
	})
}

func TestAChangeBetweenSharingAndASingleLeaderHasOneKindAtWork(t *testing.T) {
	bubble(t, 1, func(w *world) {
		w.populate(4)
		w.workAllTheTime()
		sharers := w.startAll(2)
		leader := w.start("leader", replicas.WithSingleLeader())
		pass(time.Minute)
		equal(w, "loads", loads(leader, sharers[0], sharers[1]), []int{0, 128, 128})
		sharers[0].crash()
		sharers[1].stop()
		pass(35 * time.Second)
		sharers = w.startAll(2)
		pass(time.Minute)
		equal(w, "loads", loads(leader, sharers[0], sharers[1]), []int{0, 0, 256})
		equal(w, "readiness", sharers[0].Ready(), nil)
		equal(w, "the leader that it knows", sharers[0].Status().Replicas.Leader, "leader")
		mentions(w, w.transcript(), `default/widgets is not free: its holder is \"leader\"`, "is held by replicas that divide")
		leader.stop()
		pass(30 * time.Second)
		equal(w, "loads", loads(sharers...), []int{128, 128})
	})
}

func TestClientGosElectorTakesPart(t *testing.T) {
	inBothModes(t, 1, func(w *world, mode replicas.Option) {
		work, terms := w.workAllTheTime(), new(atomic.Int64)
		elect := func() (stop func()) {
			ctx, cancel := context.WithCancel(klog.NewContext(context.Background(), klog.Logger{}))
			working, stopWork := context.WithCancel(ctx)
			var running, leading sync.WaitGroup
			running.Go(func() {
				leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
					Lock: &resourcelock.LeaseLock{
						LeaseMeta:  metav1.ObjectMeta{Namespace: "default", Name: "widgets"},
						Client:     must(coordinationclient.NewForConfig(asJSON(w.provider.Config()))),
						LockConfig: resourcelock.ResourceLockConfig{Identity: fmt.Sprint("elector", terms.Load())},
					},
					LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second, ReleaseOnCancel: true,
					Callbacks: leaderelection.LeaderCallbacks{OnStoppedLeading: func() {}, OnStartedLeading: func(context.Context) {
						leading.Go(func() {
							for terms.Add(1); working.Err() == nil; {
								work(working, "w0|default/x")
							}
						})
					}},
				})
			})
			pass(time.Minute)
			return func() {
				stopWork()
				leading.Wait()
				cancel()
				running.Wait()
			}
		}
		stop := elect()
		r := w.start("ours", mode)
		pass(time.Minute)
		stop()
		pass(5 * time.Second)
		equal(w, "its slots", r.slots(), 256)
		defer elect()()
		equal(w, "the elector's terms", terms.Load(), 1)
		r.stop()
		pass(40 * time.Second)
		equal(w, "the elector's terms", terms.Load(), 2)
	})
}

func asJSON(config *rest.Config) *rest.Config {
	config.ContentType = "application/json"
	return config
}

func TestBadArgumentsAreNamed(t *testing.T) {
	config := &rest.Config{Host: "https://kcp.invalid/clusters/root"}
	factory := func(group informer.ReplicaGroup) error {
		f, err := informer.NewFactory(config, shards.APIExport(logicalcluster.None, "widgets"), informer.WithReplicas(group))
		if err == nil {
			f.Shutdown()
		}
		return err
	}
	used := must(replicas.New(config, " default ", " widgets\n", replicas.WithIdentity("Pod 1/ü"), nil))
	equal(t, "the first factory", factory(used), nil)
	for want, err := range map[string]error{
		"config is nil":         errorOf(replicas.New(nil, "default", "w")),
		"has no host":           errorOf(replicas.New(new(rest.Config), "default", "w")),
		"name of a namespace":   errorOf(replicas.New(config, "", "w")),
		"lower-case":            errorOf(replicas.New(config, "default", "My_Controller")),
		"longer than 63":        errorOf(replicas.New(config, "default", strings.Repeat("w", 64))),
		"not plain text":        errorOf(replicas.New(config, "default", "w", replicas.WithIdentity("a\nb"))),
		"15ns: want whole":      errorOf(replicas.New(config, "default", "w", replicas.WithLeaseDuration(15))),
		"belongs to a factory":  factory(used),
		"is nil":                factory((*replicas.Group)(nil)),
		"nil, or not":           factory(nil),
		"not from replicas.New": factory(new(replicas.Group)),
	} {
		mentions(t, err, want)
	}
}

func TestConflictsThatDoNotEndAreRetriedSlowlyAndNamed(t *testing.T) {
	inBothModes(t, 1, func(w *world, mode replicas.Option) {
		r := w.startAll(1, mode)[0]
		w.provider.Shard().Fail(http.StatusConflict, fake.Only(leases), fake.Verbs("update"))
		w.kcp.ForgetRequests()
		pass(20 * time.Second)
		equal(w, "whether there were few requests", len(w.kcp.Requests()) < 150, true)
		mentions(w, r.Status().Replicas.Err, "keeps changing the Lease")
	})
}

func TestALeaseThatIsDeletedAndMadeAgainEmptyDoesNotCutTheWaitShort(t *testing.T) {
	bubble(t, 1, func(w *world) {
		w.workAllTheTime()
		all := w.startAll(2, replicas.WithSingleLeader())
		old := ownerOf(w.workspaces[0], all...)
		old.network.set(noLeases)
		w.provider.Delete(leases, "default", "widgets")
		pass(time.Second)
		w.provider.Create(&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "widgets"}, Spec: coordinationv1.LeaseSpec{RenewTime: new(metav1.NowMicro())}})
		pass(20 * time.Second)
		equal(w, "the other's slots", without(old, all)[0].slots(), 256)
	})
}

func TestALeaseThatAReplicaHasAbandonedIsDeletedOnceItHasExpired(t *testing.T) {
	bubble(t, 1, func(w *world) {
		r := w.startAll(1)[0]
		own := w.provider.List(leases)[1]
		own.SetAnnotations(labels.Merge(own.GetAnnotations(), labels.Set{"shardwatch/report": "{"}))
		spoilt := w.provider.Update(own)
		pass(10 * time.Second)
		equal(w, "the Lease", w.provider.Get(leases, "default", own.GetName()), spoilt)
		pass(30 * time.Second)
		equal(w, "Leases and slots", []int{len(w.provider.List(leases)), r.slots()}, []int{2, 256})
	})
}
