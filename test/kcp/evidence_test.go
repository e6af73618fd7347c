package kcp

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardwatch/shardwatch/identity"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/test/internal/await"
	"github.com/shardwatch/shardwatch/test/internal/realkcp"
	"github.com/shardwatch/shardwatch/watchlist"
)

var bindings = apisv1alpha2.SchemeGroupVersion.WithResource("apibindings")

// awaitReason waits until some shard of the informer has a reason, and returns its status.
func (o *observer[T]) awaitReason(t *testing.T, want informer.Reason) (found informer.ShardStatus) {
	t.Helper()
	await.Success(t, "the reason "+string(want), func(context.Context) error {
		status := o.Status()
		for _, found = range status.Shards {
			if found.Reason == want {
				return nil
			}
		}
		return fmt.Errorf("the status is %+v", status)
	})
	return found
}

func unknownBecause(t *testing.T, err error, want informer.Reason) {
	t.Helper()
	if !errors.Is(err, informer.ErrNotSynced) || informer.ReasonOf(err) != want {
		t.Fatalf("got %v, want ErrNotSynced with the reason %s", err, want)
	}
}

func TestAVersionThatIsNoLongerServedDeletesNothing(t *testing.T) {
	t.Parallel()
	k := realkcp.Connect(t)
	export := k.Workspace(t, "provider", 0).Export(t, widgets)
	alpha := consumer(t, k, "alpha", 1, export)
	alpha.Create(t, widget("x", 1))
	const grace = 2 * time.Second
	f := start(t, k.Config(), endpointsOf(export), informer.WithLimits(watchlist.Limits{UnservedGrace: grace, MaxRetry: time.Second}))
	o := observe[object](t, f, widgets.GVR)
	o.expect(t, "add "+key(alpha, "x"))

	export.ServeOnly(t, widgets, "v2")
	status := o.awaitReason(t, informer.ReasonWrongVersion)
	if !strings.Contains(status.Err.Error(), "offered in v2") {
		t.Errorf("the error is %v, want one that names v2", status.Err)
	}
	await.Equal(t, "polls well past the grace", true, func() bool {
		s := o.Status().Shards[0]
		return s.State == watchlist.Unserved && time.Since(s.Since) > 3*grace
	})
	equal(t, "events", o.events.Take(), nil)
	_, err := o.Lister().GetByKey(key(alpha, "x"))
	check(t, err)
	_, err = o.Lister().GetByKey(key(alpha, "other"))
	unknownBecause(t, err, informer.ReasonWrongVersion)
	observe[object](t, f, widgets.GVR.GroupResource().WithVersion("v2")).expect(t, "add "+key(alpha, "x"))
}

// The account has only the rights that the example controller is given.
func TestTheUsualMistakesAreNamed(t *testing.T) {
	t.Parallel()
	k := realkcp.Connect(t)
	export, account := k.Workspace(t, "provider", 0).InstallExample(t)
	alpha := consumer(t, k, "alpha", 1, export)
	alpha.Create(t, widget("x", 1))

	f := start(t, account, endpointsOf(export))
	observe[object](t, f, widgets.GVR).expect(t, "add "+key(alpha, "x"))
	observe[object](t, f, widgets.GVR.GroupResource().WithVersion("v7")).awaitReason(t, informer.ReasonWrongVersion)
	observe[object](t, f, gadgets.GVR).awaitReason(t, informer.ReasonNotInExport)

	direct := observe[object](t, start(t, k.Master(t), shards.Static(shards.Endpoint{URL: k.Shards[1].URL})), widgets.GVR)
	direct.awaitReason(t, informer.ReasonMissingIdentity)
	_, err := direct.Lister().GetByKey(key(alpha, "x"))
	unknownBecause(t, err, informer.ReasonMissingIdentity)
}

func TestMetadataOnAShardHasOneIdentitysObjects(t *testing.T) {
	t.Parallel()
	k := realkcp.Connect(t)
	ours, theirs := k.Workspace(t, "ours", 0).Export(t, widgets), k.Workspace(t, "theirs", 0).Export(t, widgets)
	alpha, beta := consumer(t, k, "alpha", 1, ours), consumer(t, k, "beta", 1, theirs)
	alpha.Create(t, widget("x", 1))
	beta.Create(t, widget("x", 1))
	resolver, err := identity.NewResolver(k.Config(), identity.Group(widgets.GVR.Group, identity.FromExport(ours.Workspace.Path, ours.Name)))
	check(t, err)
	source := shards.Static(shards.Endpoint{URL: k.Shards[1].URL}, shards.Endpoint{URL: k.Shards[2].URL})
	o := observe[*metav1.PartialObjectMetadata](t, start(t, k.Master(t), source, informer.WithIdentities(resolver)), widgets.GVR)
	o.expect(t, "add "+key(alpha, "x"))
	o.awaitReason(t, informer.ReasonNotBound)

	check(t, alpha.Resource(widgets.GVR).Namespace("default").Delete(t.Context(), "x", metav1.DeleteOptions{}))
	o.expect(t, "delete "+key(alpha, "x"))
	equal(t, "further events", o.events.Take(), nil)
}

func TestAWorkspaceIsGoneAlthoughItsOtherBindingsAreClaimed(t *testing.T) {
	t.Parallel()
	k := realkcp.Connect(t)
	provider := k.Workspace(t, "provider", 0)
	export, other := provider.Export(t, widgets, realkcp.Claim{Resource: bindings.GroupResource()}), provider.Export(t, gadgets)
	alpha := consumer(t, k, "alpha", 1, export)
	alpha.Bind(t, other)
	consumer(t, k, "neighbour", 1, export)

	f := start(t, k.Config(), endpointsOf(export))
	workspaces, claimed := f.Workspaces(), observe[object](t, f, bindings)
	await.Success(t, "the other binding to be shown", func(context.Context) error {
		_, err := claimed.Lister().Cluster(alpha.Cluster).Get(other.Name)
		return err
	})
	await.Equal(t, "the workspaces", 2, func() int { return len(workspaces.List()) })

	alpha.Unbind(t, export)
	await.Equal(t, "alpha to be gone", true, func() bool {
		_, err := workspaces.Get(alpha.Cluster.Path())
		return errors.Is(err, informer.ErrWorkspaceGone)
	})
	if _, err := routed(t, f, alpha.Cluster.String()).List(t.Context(), metav1.ListOptions{}); !errors.Is(err, informer.ErrWorkspaceGone) {
		t.Errorf("a request got %v, want ErrWorkspaceGone", err)
	}
}

// A controller removes its finalizer, and looks at the object again once it has
// waited for that write. If the cache still had it, the clean-up would run twice.
func TestTheLastFinalizersRemovalIsInTheCacheAfterTheWait(t *testing.T) {
	t.Parallel()
	k := realkcp.Connect(t)
	export := k.Workspace(t, "provider", 0).Export(t, widgets)
	alpha := consumer(t, k, "alpha", 1, export)
	const rounds = 10
	var adds []string
	for n := range rounds {
		obj := widget(fmt.Sprint("w", n), 1)
		obj.SetFinalizers([]string{"demo.example/clean-up"})
		adds = append(adds, "add "+key(alpha, alpha.Create(t, obj).GetName()))
	}
	f := start(t, k.Config(), endpointsOf(export))
	o := observe[object](t, f, widgets.GVR)
	o.expect(t, adds...)

	client := routed(t, f, alpha.Cluster.String())
	for n := range rounds {
		name := fmt.Sprint("w", n)
		check(t, client.Delete(t.Context(), name, metav1.DeleteOptions{}))
		o.expect(t, "update "+key(alpha, name))
		obj, err := o.Lister().GetByKey(key(alpha, name))
		check(t, err)
		obj = obj.DeepCopy()
		obj.SetFinalizers(nil)
		written, err := client.Update(t.Context(), obj, metav1.UpdateOptions{})
		check(t, err)
		check(t, o.WaitForWrite(await.Context(t), written))
		if _, err := o.Lister().GetByKey(key(alpha, name)); !apierrors.IsNotFound(err) {
			t.Fatalf("after the wait, Get gave %v, want NotFound", err)
		}
		o.expect(t, "delete "+key(alpha, name))
	}
}

func TestAWaitForAWriteThatASelectorHidesEnds(t *testing.T) {
	t.Parallel()
	k := realkcp.Connect(t)
	export, account := k.Workspace(t, "provider", 0).InstallExample(t)
	alpha := consumer(t, k, "alpha", 1, export)
	alpha.Create(t, widget("first", 1))
	o := observe[object](t, start(t, account, endpointsOf(export)), widgets.GVR, informer.WithLabelSelector("never"))
	o.awaitStates(t, watchlist.Synced)

	for n := range 5 {
		written, began := alpha.Create(t, widget(fmt.Sprint("w", n), 1)), time.Now()
		check(t, o.WaitForWrite(await.Context(t), written))
		t.Logf("the wait took %v", time.Since(began))
	}
	equal(t, "snapshots", o.Status().Shards[0].Snapshots, 1)
}
