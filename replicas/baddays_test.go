package replicas_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/client-go/rest"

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
			bubble(t, 6, func(w *world) {
				all := w.startAll(3)
				before := [][]string{all[0].owned(), all[1].owned(), all[2].owned()}
				contexts, unblock := w.blocking()
				touch(w.workspaces[0], "x")
				inFlight := <-contexts
				w.kcp.ForgetRequests()

				fault(w.kcp.Shard("root"))
				pass(10 * time.Second)
				equal(w, "why the reconcile is to stop", context.Cause(inFlight), informer.ErrNotOwned)
				unblock()
				equal(w, "loads", loads(all...), []int{0, 0, 0})
				w.workspaces[1].Delete(gvr, "default", "x")
				pass(10 * time.Minute)
				equal(w, "reconciles", w.count(" reconciles "), 7)
				equal(w, "logs of the trouble", w.count("Cannot use the Leases"), 3)
				if n := w.count("The source of shards failed"); n > 3*3 {
					w.Fatalf("the source's failure was logged %d times", n)
				}
				for _, r := range all {
					equal(w, "readiness", r.Ready(), nil)
					equal(w, "a write", r.write(w.workspaces[0]), informer.ErrNotOwned)
				}

				w.kcp.Shard("root").Heal()
				pass(15 * time.Second)
				equal(w, "owners", [][]string{all[0].owned(), all[1].owned(), all[2].owned()}, before)
				equal(w, "reconciles of the deleted widget", w.count("reconciles w1|default/x"), 2)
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

func TestAWatchOfLeasesThatGoesDeafTakesNoShard(t *testing.T) {
	bubble(t, 4, func(w *world) {
		all := w.startAll(2)
		root := w.kcp.Shard("root")
		root.Intercept(func(rw http.ResponseWriter, r *http.Request, _ http.Handler) {
			rw.Header().Set("Content-Type", "application/json")
			_ = http.NewResponseController(rw).Flush()
			<-r.Context().Done()
		}, fake.Only(leases), fake.Verbs("watch"), fake.Times(4))
		root.CloseWatches(fake.Only(leases))
		pass(time.Minute)
		equal(w, "loads", loads(all...), []int{2, 2})
		equal(w, "takeovers", w.count("Took over"), 4)
	})
}

func TestDeletedLeasesAreMadeAgain(t *testing.T) {
	bubble(t, 4, func(w *world) {
		all := w.startAll(2)
		for _, lease := range w.provider.List(leases) {
			w.provider.Delete(leases, "default", lease.GetName())
		}
		pass(time.Minute)
		equal(w, "loads", loads(all...), []int{2, 2})
		equal(w, "takeovers and Leases", []int{w.count("Took over"), len(w.provider.List(leases))}, []int{4, 6})
	})
}

func TestASecondReplicaOfOneIdentityIsNamedAndOwnsNothing(t *testing.T) {
	bubble(t, 2, func(w *world) {
		first := w.startAll(1)[0]
		second := w.start("r0")
		pass(10 * time.Second)
		equal(w, "the reason", informer.ReasonOf(second.Ready()), informer.ReasonDuplicateReplica)
		mentions(w, second.Ready(), `another running replica has the identity "r0"`)
		pass(5 * time.Minute)
		equal(w, "takeovers", w.count("Took over"), 2)
		equal(w, "the first's trouble", first.Status().Replicas.Err, nil)

		first.stop()
		pass(10 * time.Second)
		equal(w, "the second's shards", second.owned(), []string{"s0", "s1"})
		equal(w, "its trouble", second.Status().Replicas.Err, nil)
	})
}

func TestARestartUnderTheDuplicateReplicaIsNoError(t *testing.T) {
	bubble(t, 2, func(w *world) {
		w.startAll(1)[0].crash()
		again := w.start("r0")
		pass(5 * time.Second)
		mentions(w, again.Ready(), "its Lease has yet to expire")
		pass(25 * time.Second)
		equal(w, "its shards", again.owned(), []string{"s0", "s1"})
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
				equal(w, "its shards", r.owned(), []string{"s0"})
			})
		})
	}
}

func TestLeasesOfWhatIsGoneAreDeleted(t *testing.T) {
	bubble(t, 3, func(w *world) {
		all := w.startAll(4)
		equal(w, "Leases", len(w.provider.List(leases)), 7)
		all[3].stop()
		equal(w, "Leases after a stop", len(w.provider.List(leases)), 6)
		w.workspaces[0].Shard().Remove()
		w.workspaces[1].Unbind(w.export)
		all[0].crash()
		all[1].crash()
		pass(15 * time.Minute) // A shard that does not answer stays for ten.
		equal(w, "Leases", len(w.provider.List(leases)), 2)
		equal(w, "the last replica's shards", all[2].owned(), []string{"s2"})
	})
}

func TestASingleLeaderOwnsAllAndEveryReplicaCachesAll(t *testing.T) {
	bubble(t, 3, func(w *world) {
		all := w.startAll(2, replicas.WithSingleLeader())
		equal(w, "loads", loads(all...), []int{0, 3})
		leader := ownerOf(w.workspaces[0], all...)
		follower := without(leader, all)[0]
		equal(w, "what the follower caches", follower.cached(), []string{"s0", "s1", "s2"})
		equal(w, "writes", []error{leader.write(w.workspaces[0]), follower.write(w.workspaces[0])}, []error{nil, informer.ErrNotOwned})
		equal(w, "the holder", w.provider.Get(leases, "default", "widgets").Object["spec"].(map[string]any)["holderIdentity"], any(leader.name))
		leader.stop()
		pass(5 * time.Second)
		for _, ws := range w.workspaces {
			equal(w, "the follower has reconciled "+ws.Cluster().String(), w.count(follower.name+" reconciles "+ws.Cluster().String()) > 0, true)
		}
		equal(w, "Leases", len(w.provider.List(leases)), 1)
	})
}

func TestSharingBeginsOnlyOnceASingleLeaderHasStopped(t *testing.T) {
	bubble(t, 2, func(w *world) {
		old := w.start("old", replicas.WithSingleLeader())
		pass(time.Second)
		all := w.startAll(2)
		pass(time.Minute)
		equal(w, "loads", loads(all...), []int{0, 0})
		equal(w, "readiness", all[0].Ready(), nil)
		old.stop()
		pass(5 * time.Second)
		equal(w, "loads", loads(all...), []int{1, 1})
	})
}

func TestARollingUpdateBetweenTheTwoKindsHasOneKindAtWork(t *testing.T) {
	bubble(t, 2, func(w *world) {
		working := func(all ...*replica) (n int) {
			for _, r := range all {
				n += len(r.owned())
			}
			return n
		}
		leader := w.start("leader", replicas.WithSingleLeader())
		pass(time.Second)
		follower, sharers := w.start("follower", replicas.WithSingleLeader()), w.startAll(2)
		watch := func() {
			for range 600 {
				if pass(100 * time.Millisecond); working(follower) > 0 && working(sharers...) > 0 {
					w.Fatalf("both kinds own shards")
				}
			}
		}
		leader.stop()
		watch()
		follower.stop()
		pass(5 * time.Second)
		follower = w.start("back", replicas.WithSingleLeader())
		watch()
		sharers[0].crash()
		sharers = sharers[1:]
		watch()
		equal(w, "shards at work", []int{working(follower), working(sharers...)}, []int{0, 2})
		sharers[0].stop()
		pass(20 * time.Second)
		equal(w, "the new leader's", working(follower), 2)
	})
}

func TestASingleLeaderIsReplacedInTime(t *testing.T) {
	for n := range 10 {
		bubble(t, 1, func(w *world) {
			all := w.startAll(2, replicas.WithSingleLeader())
			pass(time.Duration(n) * 100 * time.Millisecond)
			leader := ownerOf(w.workspaces[0], all...)
			leader.crash()
			took := w.until("the takeover", func() bool { return len(without(leader, all)[0].owned()) == 1 })
			equal(w, "whether it took 20 s at most", took <= 20*time.Second, true)
		})
	}
}

func TestAShardThatItsChosenOwnerCannotSeeGetsAnother(t *testing.T) {
	bubble(t, 2, func(w *world) {
		all := w.startAll(2)
		all[1].network.set(noShards)
		for range 4 {
			w.addShard()
		}
		pass(time.Minute)
		equal(w, "loads", loads(all...), []int{1, 5})
		all[1].network.set(everything)
		pass(time.Minute)
		equal(w, "loads", loads(all...), []int{3, 3})
	})
}

func TestAReplicaThatStartsAfterACrashAgreesWithTheRest(t *testing.T) {
	for _, after := range []time.Duration{10 * time.Second, 20 * time.Second} {
		bubble(t, 6, func(w *world) {
			all := w.startAll(3)
			all[0].crash()
			pass(after)
			all[0] = w.start("new")
			pass(22*time.Second - after)
			equal(w, "the replicas that it knows", all[0].Status().Replicas.Members, []string{"new", "r1", "r2"})
			equal(w, "loads", loads(all...), []int{2, 2, 2})
		})
	}
}

func TestAKeyOfAnyLengthFitsNoLease(t *testing.T) {
	bubble(t, 1, func(w *world) {
		r := w.startAll(1)[0]
		must(r.BeginWork(logicalcluster.NewPath(strings.Repeat("a", 300<<10)))).End()
		pass(5 * time.Second)
		equal(w, "whether the Leases are small", len(fmt.Sprint(w.provider.List(leases)[0], w.provider.List(leases)[1])) < 4000, true)
	})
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
