package kcp

import (
	"context"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardwatch/shardwatch/test/internal/await"
	"github.com/shardwatch/shardwatch/test/internal/example"
	"github.com/shardwatch/shardwatch/test/internal/realkcp"
)

// awaitReady waits for the reason of a widget's condition Ready.
func awaitReady(t *testing.T, ws *realkcp.Workspace, name, reason string) {
	t.Helper()
	await.Success(t, fmt.Sprintf("%s to be %s", key(ws, name), reason), func(ctx context.Context) error {
		obj, err := ws.Resource(widgets.GVR).Namespace("default").Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		conditions, _, _ := unstructured.NestedSlice(obj.Object, "status", "conditions")
		if len(conditions) != 1 || conditions[0].(map[string]any)["reason"] != reason {
			return fmt.Errorf("its conditions are %v", conditions)
		}
		return nil
	})
}

func secretOf(t *testing.T, ws *realkcp.Workspace, name string) (secret object) {
	t.Helper()
	await.Success(t, "the Secret "+key(ws, name), func(ctx context.Context) (err error) {
		secret, err = ws.Resource(secrets.GVR).Namespace("default").Get(ctx, name, metav1.GetOptions{})
		return err
	})
	return secret
}

func TestTheExampleSurvivesAMoveARejectedClaimARestartAndAnUnbind(t *testing.T) {
	t.Parallel()
	k := realkcp.Connect(t)
	provider := k.Workspace(t, "provider", 0)
	export, account := provider.InstallExample(t)
	alpha := consumer(t, k, "alpha", 1, export)
	var logs example.Log
	launch := func() (stop func()) {
		process := example.Command(t, "controller", account, "--workspace", provider.Path.String(), "--listen", "127.0.0.1:0")
		logs.Follow(process)
		check(t, process.Start())
		t.Cleanup(func() { _ = process.Wait() }) // Only a test that failed leaves it to be killed.
		return func() {
			check(t, process.Process.Signal(os.Interrupt))
			check(t, process.Wait())
		}
	}
	stop := launch()
	alpha.Create(t, widget("gear", 3))
	awaitReady(t, alpha, "gear", "Reserved")
	first := secretOf(t, alpha, "gear")
	nothingIsLost := func(after string) {
		t.Helper()
		now := secretOf(t, alpha, "gear")
		equal(t, "the Secret's UID "+after, now.GetUID(), first.GetUID())
		equal(t, "the Secret's data "+after, now.Object["data"], first.Object["data"])
		equal(t, "releases and closed accounts "+after, logs.Count(`"Released"`)+logs.Count(`"Closed an account"`), 0)
	}

	if k.IsV032 {
		consumer(t, k, "resident", 2, export)
	}
	k.Mover(t).Move(t, alpha, 2)
	alpha.Create(t, widget("lever", 2))
	awaitReady(t, alpha, "lever", "Reserved")
	nothingIsLost("after a move")

	alpha.AnswerClaim(t, export, apisv1alpha2.ClaimRejected)
	awaitReady(t, alpha, "gear", "ClaimNotAccepted")
	alpha.Create(t, widget("spring", 1))
	awaitReady(t, alpha, "spring", "ClaimNotAccepted")
	await.Equal(t, "an Event about the claim", true, func() bool {
		events, err := alpha.Resource(corev1.SchemeGroupVersion.WithResource("events")).Namespace("default").List(t.Context(), metav1.ListOptions{})
		return err == nil && slices.ContainsFunc(events.Items, func(e unstructured.Unstructured) bool { return e.Object["reason"] == "ClaimNotAccepted" })
	})
	alpha.AnswerClaim(t, export, apisv1alpha2.ClaimAccepted)
	awaitReady(t, alpha, "gear", "Reserved")
	awaitReady(t, alpha, "spring", "Reserved")
	last := secretOf(t, alpha, "spring")
	nothingIsLost("after a rejected claim")

	stop()
	check(t, alpha.Resource(widgets.GVR).Namespace("default").Delete(t.Context(), "lever", metav1.DeleteOptions{}))
	alpha.Create(t, widget("wheel", 4))
	stop = launch()
	awaitReady(t, alpha, "wheel", "Reserved")
	await.Equal(t, "the deleted widget and its Secret to go", true, func() bool {
		_, ofWidget := alpha.Resource(widgets.GVR).Namespace("default").Get(t.Context(), "lever", metav1.GetOptions{})
		_, ofSecret := alpha.Resource(secrets.GVR).Namespace("default").Get(t.Context(), "lever", metav1.GetOptions{})
		return apierrors.IsNotFound(ofWidget) && apierrors.IsNotFound(ofSecret)
	})
	// The example's backend is in memory, so a new process puts new tokens in the old Secrets.
	for _, old := range []object{first, last} {
		await.Equal(t, "a new token for "+old.GetName(), false, func() bool {
			return cmp.Equal(secretOf(t, alpha, old.GetName()).Object["data"], old.Object["data"])
		})
		equal(t, "the Secret's UID after a restart", secretOf(t, alpha, old.GetName()).GetUID(), old.GetUID())
	}

	alpha.Unbind(t, export)
	await.Equal(t, "closed accounts", 1, func() int { return logs.Count(`"Closed an account"`) })
	stop()
	equal(t, "releases", logs.Count(`"Released"`), 3)
}
