package informer_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
)

func names(list []*Widget, err error) (names []string) {
	for _, w := range must(list, err) {
		names = append(names, logicalcluster.From(w).String()+"|"+w.Namespace+"/"+w.Name)
	}
	return sorted(names)
}

func TestListsByClusterNamespaceLabelAndIndex(t *testing.T) {
	bubble(t, func(r *rig) {
		r.wa.Create(labelled("x", "red"))
		r.wa.Create(widgets.New("other", "x"))
		r.wb.Create(labelled("x", "red"))
		r.start()
		lister, red := r.widgets.Lister(), labels.SelectorFromSet(labels.Set{"colour": "red"})
		equal(r, "all", names(lister.List(labels.Everything())), []string{"wa|ns/x", "wa|other/x", "wb|ns/x"})
		equal(r, "red", names(lister.List(red)), []string{"wa|ns/x", "wb|ns/x"})
		equal(r, "nothing", names(lister.List(labels.Nothing())), nil)
		equal(r, "wa", names(lister.Cluster("wa").List(nil)), []string{"wa|ns/x", "wa|other/x"})
		equal(r, "wa's other", names(lister.Cluster("wa").Namespace("other").List(nil)), []string{"wa|other/x"})

		equal(r, "AddIndex", r.widgets.AddIndex("colour", func(w *Widget) []string { return []string{w.Labels["colour"]} }), nil)
		equal(r, "a second index of that name, which does not count", r.widgets.AddIndex("colour", func(*Widget) []string { return nil }), nil)
		r.wc.Create(labelled("x", "red"))
		r.wb.Update(labelled("x", "blue"))
		pass(0)
		equal(r, "the index", names(lister.ByIndex("colour", "red")), []string{"wa|ns/x", "wc|ns/x"})
		equal(r, "the index in wc", names(lister.Cluster("wc").ByIndex("colour", "red")), []string{"wc|ns/x"})
		mentions(r, errorOf(lister.ByIndex("color", "red")), `no index named "color"`)
	})
}

func TestGetTellsAbsentFromUnknown(t *testing.T) {
	bubble(t, func(r *rig) {
		expect := func(cluster string, absent bool) {
			r.Helper()
			if err := r.get(cluster); apierrors.IsNotFound(err) != absent || errors.Is(err, informer.ErrNotSynced) == absent {
				r.Fatalf("in %s the error is %v, want absent to be %t", cluster, err, absent)
			}
		}
		r.seed()
		r.b.Down()
		r.build()
		expect("wa", false)
		r.factory.Start(r.Context())
		pass(time.Second)
		expect("wa", true)
		expect("wb", false)
		expect("never-seen", false)

		r.b.Heal()
		pass(10 * time.Second)
		expect("wb", true)
		expect("never-seen", false) // It may have been moving at the start.
		pass(25 * time.Second)
		expect("never-seen", true)

		r.a.Down()
		pass(time.Second)
		expect("wa", false)
		expect("wb", true)
		must(r.widgets.Lister().GetByKey("wa|ns/x"))
	})
}

func TestWaitWaitsForFirstAttemptsOnly(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		r.b.Down()
		r.c.Unserve(gvr, fake.Silent)
		r.build()
		lister, workspaces := r.widgets.Lister(), r.factory.Workspaces()
		r.factory.Start(r.Context())
		began := time.Now()
		equal(r, "wa", lister.Cluster("wa").Wait(r.Context()), nil)
		equal(r, "its shard", must(workspaces.Wait(r.Context(), r.wa.Path())).Shard, "a.kcp.test")
		equal(r, "the time", time.Since(began), 0)

		equal(r, "too short a wait", lister.Wait(r.within(time.Second)), context.DeadlineExceeded)
		mentions(r, lister.Wait(r.Context()), "not synced", "b.kcp.test")
		equal(r, "the time, to the second", time.Since(began).Round(time.Second), 2*time.Second)
		equal(r, "wb", lister.Cluster("wb").Wait(r.Context()), informer.ErrNotSynced)
		equal(r, "its workspace", errorOf(workspaces.Wait(r.Context(), r.wb.Path())), informer.ErrNotSynced)

		r.b.Heal()
		pass(10 * time.Second)
		mentions(r, lister.Wait(r.Context()), "incomplete", "c.kcp.test")
		r.c.Heal()
		pass(time.Minute)
		equal(r, "all", lister.Wait(r.Context()), nil)
		equal(r, "a stranger", errorOf(workspaces.Wait(r.Context(), logicalcluster.NewPath("root:other"))), informer.ErrWorkspaceUnknown)
	})
}

func TestWaitEndsWhenTheSourceFails(t *testing.T) {
	bubble(t, func(r *rig) {
		report := r.manual()
		r.start()
		time.AfterFunc(time.Second, func() { report(errors.New("no luck")) })
		mentions(r, r.widgets.Lister().Wait(r.Context()), "source of shards", "no luck")
	})
}

func TestWhatIsNoClustersNameIsAnErrorAndNotAnAbsence(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		for cluster, cause := range map[logicalcluster.Name]string{"": "no cluster", "*": "wildcard", "root:wa": "is a path"} {
			scoped := r.widgets.Lister().Cluster(cluster).Namespace("ns")
			mentions(r, errorOf(scoped.Get("x")), cause)
			mentions(r, errorOf(scoped.List(nil)), cause)
		}
		mentions(r, errorOf(r.widgets.Lister().GetByKey("ns/x")), "cluster|namespace/name")
	})
}
