package multicluster_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/multicluster"
)

// follow replaces the world's provider and manager.
func (w *world) follow(source shards.Source, opts ...multicluster.Option) {
	scheme := newScheme(w.t)
	must(w.t, corev1alpha1.AddToScheme(scheme))
	var err error
	w.provider, err = multicluster.NewForSource(w.kcp.Config(), source, scheme, opts...)
	must(w.t, err)
	w.manager, err = mcmanager.New(w.kcp.Config(), w.provider, managerOptions(scheme))
	must(w.t, err)
}

func TestATerminatorReadsItsWorkspaceAndLetsItGo(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		home := w.kcp.Workspace("root:provider")
		home.Create(&tenancyv1alpha1.WorkspaceType{ObjectMeta: metav1.ObjectMeta{Name: "guarded"}, Spec: tenancyv1alpha1.WorkspaceTypeSpec{Terminator: true}})
		home.Create(&tenancyv1alpha1.Workspace{ObjectMeta: metav1.ObjectMeta{Name: "team"}, Spec: tenancyv1alpha1.WorkspaceSpec{Type: &tenancyv1alpha1.WorkspaceTypeReference{Name: "guarded"}}})
		team := w.kcp.Workspace("root:provider:team")
		held := settings()
		held.Finalizers = []string{"demo.example/keep"}
		team.Create(held)

		w.follow(shards.Terminating(home.Path(), "guarded"))
		must(t, w.controller().For(&corev1alpha1.LogicalCluster{}).Complete(mcreconcile.Func(func(ctx context.Context, req mcreconcile.Request) (reconcile.Result, error) {
			cl, err := w.manager.GetCluster(ctx, req.ClusterName)
			if err != nil {
				return reconcile.Result{}, err
			}
			var cluster corev1alpha1.LogicalCluster
			if err := cl.GetClient().Get(ctx, req.NamespacedName, &cluster); err != nil {
				return reconcile.Result{}, client.IgnoreNotFound(err)
			}
			var found corev1.ConfigMap
			if len(cluster.Status.Conditions) == 0 { // kcp sets one when the content is deleted.
				if err := cl.GetClient().Get(ctx, key("settings"), &found); err != nil {
					t.Errorf("a read of the workspace: %v", err)
				}
				found.Finalizers = nil
				if err := cl.GetClient().Update(ctx, &found); err != nil {
					t.Errorf("a write to the workspace: %v", err)
				}
			}
			if _, err := cl.GetCache().GetInformer(ctx, &corev1.ConfigMap{}); err == nil || !strings.Contains(err.Error(), "only LogicalClusters") {
				t.Errorf("a watch of the workspace: %v", err)
			}
			cluster.Status.Terminators = nil
			return reconcile.Result{}, cl.GetClient().Status().Update(ctx, &cluster)
		})))
		w.start()
		time.Sleep(time.Minute)
		team.Remove()
		if time.Sleep(time.Minute); team.Shard() != nil {
			t.Error("the workspace is still there")
		}
	})
}

func TestAnObjectOfTheUsersChoiceMarksACluster(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		b := w.kcp.Shard("b")
		b.Intercept(func(rw http.ResponseWriter, req *http.Request, next http.Handler) {
			req.URL.Path = strings.Replace(req.URL.Path, "/services/mine", "/services/apiexport/provider/widgets", 1)
			next.ServeHTTP(rw, req)
		})
		alpha := w.bind("b", "alpha", widget("x", "red"), settings())
		w.bind("b", "beta", widget("x", "blue"))
		w.follow(shards.Static(shards.Endpoint{URL: b.URL() + "/services/mine"}),
			multicluster.WithFactoryOptions(informer.WithWorkspaceMarker(widgets.GVR, func(w *Widget) bool { return w.Spec.Color == "red" })))
		w.start()
		synctest.Wait()
		must(t, w.cluster("alpha").GetClient().Get(t.Context(), key("settings"), &corev1.ConfigMap{}))
		if _, err := w.manager.GetCluster(t.Context(), "beta"); !errors.Is(err, informer.ErrWorkspaceUnknown) {
			t.Errorf("a workspace that is not marked gives %v", err)
		}
		alpha.Delete(widgets.GVR, "default", "x")
		synctest.Wait()
		if _, err := w.manager.GetCluster(t.Context(), "alpha"); !errors.Is(err, informer.ErrWorkspaceGone) {
			t.Errorf("a workspace that lost its marker gives %v", err)
		}
	})
}

func TestADeclaredKindIsReadFromTheCacheInEveryGoType(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		home := w.kcp.Workspace("root:provider")
		home.Create(&tenancyv1alpha1.WorkspaceType{ObjectMeta: metav1.ObjectMeta{Name: "prepared"}, Spec: tenancyv1alpha1.WorkspaceTypeSpec{Initializer: true}})
		home.Create(&tenancyv1alpha1.Workspace{ObjectMeta: metav1.ObjectMeta{Name: "team"}, Spec: tenancyv1alpha1.WorkspaceSpec{Type: &tenancyv1alpha1.WorkspaceTypeReference{Name: "prepared"}}})
		w.follow(shards.Initializing(home.Path(), "prepared"), multicluster.WithDeclaredType(&corev1alpha1.LogicalCluster{}, informer.WithLabelSelector("ours")))
		w.start()
		pass(time.Minute)
		partial := new(metav1.PartialObjectMetadata)
		partial.SetGroupVersionKind(corev1alpha1.SchemeGroupVersion.WithKind("LogicalCluster"))
		cl, name := w.cluster("root:provider:team"), client.ObjectKey{Name: corev1alpha1.LogicalClusterName}
		must(t, cl.GetAPIReader().Get(t.Context(), name, partial))
		equal(t, apierrors.IsNotFound(cl.GetClient().Get(t.Context(), name, partial)), true)
	})
}
