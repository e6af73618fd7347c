package controller_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

var secrets = fake.Resource{GVR: corev1.SchemeGroupVersion.WithResource("secrets"), Kind: "Secret"}

var moveOrders = map[string][]func(*fake.Move){
	"leaves first":  {(*fake.Move).Leave, (*fake.Move).Arrive},
	"arrives first": {(*fake.Move).Arrive, (*fake.Move).Leave},
}

// poll is a reconcile that reads its object each second, and notes if it is deleted.
func poll(objects *informer.Informer[object], deleted *journal) func(context.Context, string) error {
	return func(_ context.Context, key string) error {
		switch _, err := objects.Lister().GetByKey(key); {
		case apierrors.IsNotFound(err):
			deleted.add(key)
			return nil
		case err != nil:
			return err
		}
		return controller.RequeueAfter(time.Second)
	}
}

// usePartition replaces the rig's factory by one for a Partition that has only the shard a.
func (r *rig) usePartition() {
	slices := schema.GroupVersionResource{Group: "apis.kcp.io", Version: "v1alpha1", Resource: "apiexportendpointslices"}
	r.kcp.Shard("a").SetLabels(map[string]string{"region": "europe"})
	r.kcp.Workspace("root:provider").Create(&unstructured.Unstructured{Object: map[string]any{
		"apiVersion": slices.GroupVersion().String(), "kind": "APIExportEndpointSlice", "metadata": map[string]any{"name": "europe"},
		"status": map[string]any{"shardSelector": "region=europe", "endpoints": []any{map[string]any{"url": r.export.URL(r.kcp.Shard("a"))}}},
	}})
	r.factory = must(informer.NewFactory(r.kcp.Config(), shards.Slice(slices, logicalcluster.NewPath("root:provider"), "europe")))
	r.widgets, r.parts = must(informer.For[object](r.factory, widgets.GVR)), must(informer.For[object](r.factory, parts.GVR))
	r.factory.Start(klog.NewContext(r.Context(), klog.Logger{}))
	r.Cleanup(r.factory.Shutdown)
	synctest.Wait()
}

// claimSecrets returns an informer of the Secrets, and gives alpha one.
func (r *rig) claimSecrets() *informer.Informer[object] {
	r.export.Claim(secrets.GVR)
	r.alpha.AcceptClaim(r.export, secrets.GVR, "")
	r.alpha.Create(secrets.New("default", "x"))
	claimed := must(informer.For[object](r.factory, secrets.GVR))
	pass(time.Minute)
	return claimed
}

func (r *rig) move(ws *fake.Workspace, to string, steps []func(*fake.Move)) {
	move := ws.BeginMove(r.kcp.Shard(to))
	for _, step := range steps {
		step(move)
		pass(time.Minute)
	}
}

// wantForgotten checks that no key is still being tried, and that nothing was logged.
func (r *rig) wantForgotten() {
	r.Helper()
	pass(2 * time.Minute)
	r.reconciled.take()
	pass(time.Hour)
	equal(r, "keys that are still tried", r.reconciled.distinct(), nil)
	equal(r, "logs", r.logs.take(), nil)
}

func TestAMoveIsNotReconciledAsADelete(t *testing.T) {
	for name, steps := range moveOrders {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				var deleted journal
				r.alpha.Create(widgets.New("default", "x"))
				r.run(poll(r.widgets, &deleted))
				r.move(r.alpha, "root", steps)
				equal(r, "deletes during the move", deleted.take(), nil)
				equal(r, "logs", r.logs.take(), nil)
				r.alpha.Delete(widgets.GVR, "default", "x")
				equal(r, "deletes afterwards", deleted.distinct(), []string{"alpha|default/x"})
			})
		})
	}
}

func TestTheKeysOfAWorkspaceThatLeavesThePartitionAreForgottenUntilItIsBack(t *testing.T) {
	for name, steps := range moveOrders {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				var deleted journal
				r.alpha.Create(widgets.New("default", "x"))
				r.usePartition()
				r.run(poll(r.widgets, &deleted))
				r.move(r.alpha, "b", steps)
				r.wantForgotten()
				r.move(r.alpha, "a", steps)
				equal(r, "keys once it is back", r.reconciled.distinct(), []string{"alpha|default/x"})
				equal(r, "deletes", deleted.take(), nil)
			})
		})
	}
}

// runFor is run for a controller of other objects than the widgets.
func (r *rig) runFor(objects *informer.Informer[object], reconcile func(context.Context, string) error) {
	r.widgets = objects
	r.run(reconcile)
}

func TestAKeyThatARejectedClaimHidesIsForgottenUntilItIsAccepted(t *testing.T) {
	bubble(t, func(r *rig) {
		var deleted journal
		claimed := r.claimSecrets()
		r.runFor(claimed, poll(claimed, &deleted))
		r.alpha.RejectClaim(r.export, secrets.GVR)
		r.wantForgotten()
		r.alpha.AcceptClaim(r.export, secrets.GVR, "")
		pass(time.Second)
		equal(r, "keys once it is accepted", r.reconciled.distinct(), []string{"alpha|default/x"})
		equal(r, "deletes", deleted.take(), nil)
	})
}

func TestAKeyThatNeedsARejectedClaimIsLoggedAndKept(t *testing.T) {
	bubble(t, func(r *rig) {
		claimed := r.claimSecrets()
		r.alpha.RejectClaim(r.export, secrets.GVR)
		r.alpha.Create(widgets.New("default", "x"))
		synctest.Wait()
		c := r.run(poll(claimed, new(journal)))
		pass(time.Second)
		equal(r, "retries", c.Queue().NumRequeues("alpha|default/x"), 5)
		mentions(r, r.logs.take(), "claim not accepted", "will retry")
	})
}

func TestTheClaimedKeysOfAWorkspaceThatUnbindsAreForgotten(t *testing.T) {
	bubble(t, func(r *rig) {
		var deleted journal
		claimed := r.claimSecrets()
		r.runFor(claimed, poll(claimed, &deleted))
		r.alpha.Unbind(r.export)
		r.wantForgotten()
		equal(r, "deletes", deleted.take(), nil)
	})
}

func TestTheOwnObjectsOfAWorkspaceThatUnbindsAreReconciledAsDeleted(t *testing.T) {
	bubble(t, func(r *rig) {
		var deleted journal
		r.alpha.Create(widgets.New("default", "x"))
		r.run(poll(r.widgets, &deleted))
		r.alpha.Unbind(r.export)
		r.wantForgotten()
		equal(r, "deletes", deleted.distinct(), []string{"alpha|default/x"})
	})
}

func TestWatchesStopsTryingAnObjectThatIsReleased(t *testing.T) {
	bubble(t, func(r *rig) {
		var calls journal
		r.run(nil, controller.Watches(r.claimSecrets(), func(_ context.Context, secret object) ([]string, error) {
			calls.add(secret.GetName())
			return nil, errors.New("the warehouse is closed")
		}))
		r.alpha.RejectClaim(r.export, secrets.GVR)
		calls.take()
		pass(time.Hour)
		equal(r, "calls after the release", calls.take(), nil)
		r.alpha.AcceptClaim(r.export, secrets.GVR, "")
		pass(time.Second)
		equal(r, "calls once it is back", calls.distinct(), []string{"x"})
	})
}
