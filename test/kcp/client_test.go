package kcp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/client"
	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/test/internal/await"
	"github.com/shardwatch/shardwatch/test/internal/realkcp"
)

// Widget lacks the colour of its parts.
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Parts []part `json:"parts,omitzero"`
	} `json:"spec"`
}

type part struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
}

func (w *Widget) DeepCopyObject() runtime.Object {
	out := *w
	w.DeepCopyInto(&out.ObjectMeta)
	out.Spec.Parts = slices.Clone(w.Spec.Parts)
	return &out
}

func wantError(t *testing.T, what string, err error, is func(error) bool) {
	t.Helper()
	if !is(err) {
		t.Fatalf("%s gave %v", what, err)
	}
}

func TestTheClientOnARealServer(t *testing.T) {
	t.Parallel()
	k := realkcp.Connect(t)
	export := k.Workspace(t, "provider", 0).Export(t, widgets, realkcp.Claim{Resource: secrets.GVR.GroupResource()})
	alpha := consumer(t, k, "alpha", 1, export)
	coloured := func(name string, size int64, colour string) any {
		return map[string]any{"name": name, "size": size, "colour": colour}
	}
	gear := widgets.New("default", "gear")
	gear.Object["spec"] = map[string]any{"parts": []any{coloured("axle", 1, "red"), coloured("rim", 1, "green"), coloured("tooth", 1, "blue")}}
	alpha.Create(t, gear)
	f := start(t, k.Config(), endpointsOf(export))
	o := observe[*Widget](t, f, widgets.GVR)
	o.expect(t, "add "+key(alpha, "gear"))
	c := client.For(o.Informer)

	t.Run("a patch keeps unknown fields inside a list", func(t *testing.T) {
		ctx := await.Context(t)
		stale, err := c.Get(ctx, key(alpha, "gear"))
		check(t, err)
		_, err = c.Patch(ctx, stale, func(w *Widget) { w.Spec.Parts = []part{{"axle", 1}, {"tooth", 2}, {"hub", 3}} })
		check(t, err)
		_, err = c.Patch(ctx, stale, func(w *Widget) { w.Spec.Parts[0].Size = 9 })
		wantError(t, "a stale change to a list", err, apierrors.IsConflict)
		_, err = c.Patch(ctx, stale, func(w *Widget) { w.Labels = map[string]string{"stale": "true"} })
		wantError(t, "a stale change to the labels", err, apierrors.IsConflict)

		stored, err := alpha.Resource(widgets.GVR).Namespace("default").Get(ctx, "gear", metav1.GetOptions{})
		check(t, err)
		equal[any](t, "the spec", stored.Object["spec"], map[string]any{"parts": []any{
			coloured("axle", 1, "red"), coloured("tooth", 2, "blue"), map[string]any{"name": "hub", "size": int64(3)},
		}})
	})

	t.Run("deletes are read back at once", func(t *testing.T) {
		ctx := await.Context(t)
		for n := range 20 {
			w := &Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("w", n)}}
			if n%2 == 1 {
				w.Finalizers = []string{"demo.example/clean-up"}
			}
			w, err := c.Create(ctx, alpha.Cluster, w)
			check(t, err)
			check(t, c.Delete(ctx, w))
			if len(w.Finalizers) > 0 {
				marked, err := c.Get(ctx, key(alpha, w.Name))
				check(t, err)
				equal(t, "marked for deletion", marked.DeletionTimestamp != nil, true)
				_, err = c.Patch(ctx, marked, func(w *Widget) { w.Finalizers = nil })
				check(t, err)
			}
			_, err = c.Get(ctx, key(alpha, w.Name))
			wantError(t, "a read after the delete of "+w.Name, err, apierrors.IsNotFound)
		}
	})

	t.Run("a write under a rejected claim names the claim", func(t *testing.T) {
		ctx, claimed := await.Context(t), client.For(observe[*corev1.Secret](t, f, secrets.GVR).Informer)
		named := func(name string) *corev1.Secret {
			return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}
		}
		secret, err := claimed.Create(ctx, alpha.Cluster, named("before"))
		check(t, err)
		_, err = claimed.Get(ctx, key(alpha, "before"))
		check(t, err)
		alpha.AnswerClaim(t, export, apisv1alpha2.ClaimRejected)
		isRejected := func(err error) bool { return errors.Is(err, informer.ErrClaimNotAccepted) }
		await.Equal(t, "the rejection", true, func() bool {
			_, err := claimed.Get(ctx, key(alpha, "before"))
			return isRejected(err)
		})
		_, err = claimed.Create(ctx, alpha.Cluster, named("after"))
		wantError(t, "Create", err, isRejected)
		_, err = claimed.Patch(ctx, secret, func(s *corev1.Secret) { s.Data = map[string][]byte{"a": []byte("b")} })
		wantError(t, "Patch", err, isRejected)
		wantError(t, "Delete", claimed.Delete(ctx, secret), isRejected)
	})

	t.Run("one workspace is a source", func(t *testing.T) {
		one := observe[*Widget](t, start(t, k.Config(), shards.SingleWorkspace(alpha.Path)), widgets.GVR)
		ctx, c := await.Context(t), client.For(one.Informer)
		_, err := c.Get(ctx, "default/gear")
		check(t, err)
		created, err := c.Create(ctx, "", &Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "lever"}})
		check(t, err)
		read, err := c.Get(ctx, "default/lever")
		check(t, err)
		equal(t, "the UID", read.UID, created.UID)
		check(t, c.Delete(ctx, read))
		_, err = c.Get(ctx, "default/lever")
		wantError(t, "a read after the delete", err, apierrors.IsNotFound)
	})

	t.Run("a resource joins and leaves the export", func(t *testing.T) {
		var running sync.Map
		var watching sync.WaitGroup
		t.Cleanup(watching.Wait)
		watching.Go(func() {
			check(t, controller.ForEachResource(t.Context(), f, func(ctx context.Context, resource schema.GroupVersionResource) error {
				running.Store(resource, nil)
				<-ctx.Done()
				running.Delete(resource)
				return nil
			}))
		})
		expect := func(want ...schema.GroupVersionResource) {
			t.Helper()
			await.Equal(t, "the export's resources", sets.New(want...), func() sets.Set[schema.GroupVersionResource] {
				all := sets.New[schema.GroupVersionResource]()
				for resource := range running.Range {
					all.Insert(resource.(schema.GroupVersionResource))
				}
				return all
			})
		}
		expect(widgets.GVR)
		remove := export.Add(t, gadgets)
		expect(widgets.GVR, gadgets.GVR)
		remove()
		expect(widgets.GVR)
	})
}
