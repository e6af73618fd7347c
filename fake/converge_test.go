package fake_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	authv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/shardwatch/shardwatch/fake"
)

var logicalClusters = schema.GroupVersionResource{Group: "core.kcp.io", Version: "v1alpha1", Resource: "logicalclusters"}

func ownedBy(o *unstructured.Unstructured) []metav1.OwnerReference {
	return []metav1.OwnerReference{*metav1.NewControllerRef(o, o.GroupVersionKind())}
}

func TestADryRunCollectsNoGarbage(t *testing.T) {
	inWorld(t, func(w *world) {
		o := widgets.New("default", "y")
		o.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: "absent", UID: "1"}})
		w.alpha.Create(o)
		equal(w, "the dry run", w.do(http.MethodPatch, w.k.Config().Host+alphaWidgets+"/y?dryRun=All", `{"spec":{"a":1}}`, "Content-Type", "application/merge-patch+json").String(), "200")
		if w.alpha.Get(widgets.GVR, "default", "y") == nil {
			w.Error("a dry run deleted the object")
		}
	})
}

func TestANamespacedOwnerTakesNoClusterScopedObjectAlong(t *testing.T) {
	inWorld(t, func(w *world) {
		w.alpha.Create(&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "r", OwnerReferences: ownedBy(w.alpha.Get(widgets.GVR, "default", "x"))}})
		w.alpha.Delete(widgets.GVR, "default", "x")
		if w.alpha.Get(rbacv1.SchemeGroupVersion.WithResource("clusterroles"), "", "r") == nil {
			w.Error("the ClusterRole was collected")
		}
	})
}

func TestRemoveWaitsForTheLogicalClustersFinalizers(t *testing.T) {
	inWorld(t, func(w *world) {
		lc := w.alpha.Get(logicalClusters, "", "cluster")
		lc.SetFinalizers([]string{"a/hold"})
		w.alpha.Update(lc)
		w.alpha.Remove()
		if w.alpha.Shard() == nil {
			w.Error("the LogicalCluster went although it has a finalizer")
		}
	})
}

func TestATokenThatHasEndedFailsItsReview(t *testing.T) {
	inWorld(t, func(w *world) {
		w.alpha.Create(&corev1.ServiceAccount{ObjectMeta: named("sa")})
		c := kubernetes.NewForConfigOrDie(w.alpha.Config())
		token := must(c.CoreV1().ServiceAccounts("default").CreateToken(w.Context(), "sa", &authv1.TokenRequest{}, metav1.CreateOptions{})).Status.Token
		w.alpha.Delete(corev1.SchemeGroupVersion.WithResource("serviceaccounts"), "default", "sa")
		time.Sleep(2 * time.Hour)
		if must(c.AuthenticationV1().TokenReviews().Create(w.Context(), &authv1.TokenReview{Spec: authv1.TokenReviewSpec{Token: token}}, metav1.CreateOptions{})).Status.Authenticated {
			w.Error("an expired token of a deleted account is authenticated")
		}
	})
}

const (
	widgetSchema = `{apiVersion: apis.kcp.io/v1alpha1, kind: APIResourceSchema, metadata: {name: v1.widgets.demo.example}, spec: {group: demo.example, scope: Namespaced,
  names: {kind: Widget, listKind: WidgetList, plural: widgets, singular: widget},
  versions: [{name: v1, served: true, storage: true, schema: {type: object, properties: {size: {type: integer, default: 3}}}}]}}`
	oldExport = `{apiVersion: apis.kcp.io/v1alpha1, kind: APIExport, metadata: {name: widgets}, spec: {latestResourceSchemas: [v1.widgets.demo.example]}}`
	newExport = `{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: widgets},
  spec: {resources: [{group: demo.example, name: widgets, schema: v1.widgets.demo.example, storage: {crd: {}}}]}}`
)

func TestAnExportCanBeAppliedInItsOtherVersion(t *testing.T) {
	for _, pair := range [][2]string{{oldExport, oldExport}, {oldExport, newExport}, {newExport, oldExport}} {
		if err := fake.Run(func(t fake.TB) {
			ws := fake.New(t).Workspace("root:provider")
			ws.ApplyFS(files("s.yaml", widgetSchema, "e.yaml", pair[0]))
			ws.ApplyFS(files("e.yaml", pair[1]))
		}); err != nil {
			t.Errorf("%.34s then %.34s: %v", pair[0], pair[1], err)
		}
	}
}

func TestASchemaTakesNoBuiltInResourceAway(t *testing.T) {
	inWorld(t, func(w *world) {
		url := w.k.Config().Host + "/clusters/alpha/api/v1/resourcequotas"
		equal(w, "before", w.get(url).String(), "200")
		r := strings.NewReplacer("v1.widgets.demo.example", "v1.resourcequotas.core", "demo.example", `""`, "widgets", "resourcequotas", "Widget", "ResourceQuota")
		w.k.Workspace("root:other").ApplyFS(files("s.yaml", r.Replace(widgetSchema), "e.yaml", r.Replace(newExport)))
		equal(w, "after an export in another workspace", w.get(url).String(), "200")
	})
}

func TestANewExportOfTheSameNameGetsASlice(t *testing.T) {
	k := fake.New(t)
	k.Export("root:p", "widgets", widgets)
	ws := k.Workspace("root:p")
	ws.Delete(endpointSlices, "", "widgets")
	ws.Delete(exports, "", "widgets")
	k.Export("root:p", "widgets", widgets)
	if ws.Get(endpointSlices, "", "widgets") == nil {
		t.Error("a new export has no slice")
	}
}

func TestATestCanTakeAStatusAway(t *testing.T) {
	k := fake.New(t)
	k.Export("root:p", "widgets", widgets)
	ws := k.Workspace("root:p")
	o := ws.Get(exports, "", "widgets")
	delete(o.Object, "status")
	ws.Update(o)
	equal(t, "status", field(ws.Get(exports, "", "widgets"), "status"), "<nil>")
}

func TestANewWorkspaceWaitsForTheOneThatHasItsName(t *testing.T) {
	k := fake.New(t)
	root, gvr := k.Workspace("root"), tenancyv1alpha1.SchemeGroupVersion.WithResource("workspaces")
	root.Create(&tenancyv1alpha1.Workspace{ObjectMeta: named("team")})
	team := k.Workspace("root:team")
	held := team.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "c", Finalizers: []string{"a/hold"}}})
	root.Delete(gvr, "", "team")
	o := root.Get(gvr, "", "team")
	o.SetFinalizers(nil)
	root.Update(o)
	root.Create(&tenancyv1alpha1.Workspace{ObjectMeta: named("team")})
	held.SetFinalizers(nil)
	team.Update(held)
	equal(t, "phase", field(root.Get(gvr, "", "team"), "status", "phase"), "Ready")
}

func TestAnExportThatIsDeletedInTheForegroundMakesNoNewSlice(t *testing.T) {
	inWorld(t, func(w *world) {
		ws := w.k.Workspace("root:provider")
		ws.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "c", Finalizers: []string{"a/hold"}, OwnerReferences: ownedBy(ws.Get(exports, "", "widgets"))}})
		err := dynamic.NewForConfigOrDie(ws.Config()).Resource(exports).Delete(w.Context(), "widgets", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)})
		equal(w, "the error and the slices", fmt.Sprint(err, len(ws.List(endpointSlices))), "<nil> 0")
	})
}

func TestAUserCanBeImpersonatedWhileAWorkspaceIsOnNoShard(t *testing.T) {
	inWorld(t, func(w *world) {
		w.alpha.BeginMove(w.c).Leave()
		equal(w, "a list", w.get(w.k.Config().Host+"/clusters/root/api/v1/configmaps", "Impersonate-User", "someone").String(), "200")
	})
}

func TestARemovalDoesNotWaitForObjectsOfAnOldIdentity(t *testing.T) {
	inWorld(t, func(w *world) {
		held := widgets.New("team", "y")
		held.SetFinalizers([]string{"a/hold"})
		w.alpha.Create(held)
		w.alpha.Remove()
		w.export.Recreate()
		equal(w, "whether it is gone", w.alpha.Shard() == nil, true)
	})
}

func TestANamespaceGoesWithItsLastFinalizer(t *testing.T) {
	const count = 50
	ws, namespaces := fake.New(t).Workspace("root:team"), corev1.SchemeGroupVersion.WithResource("namespaces")
	for n := range count {
		ws.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "full", Name: fmt.Sprint("c", n), Finalizers: []string{"a/hold"}}})
	}
	ws.Delete(namespaces, "", "full")
	for n := range count {
		ws.Update(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "full", Name: fmt.Sprint("c", n)}})
		equal(t, fmt.Sprint("whether it is gone after ", n+1), ws.Get(namespaces, "", "full") == nil, n+1 == count)
	}
}

func TestAChildGetsTheDefaultTypeOfItsParent(t *testing.T) {
	k := fake.New(t)
	k.Workspace("root").ApplyFS(files("a.yaml", `# Two types and a workspace.
{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceType, metadata: {name: org}, spec: {defaultChildWorkspaceType: {name: guarded}}}
---
{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceType, metadata: {name: guarded}, spec: {initializer: true}}
---
{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {name: parent}, spec: {type: {path: root, name: org}}}`))
	k.Workspace("root:parent").Create(&tenancyv1alpha1.Workspace{ObjectMeta: named("child")})
	equal(t, "initializers", field(k.Workspace("root:parent:child").Get(logicalClusters, "", "cluster"), "status", "initializers"), "[root:guarded]")
}

func TestAKindWhoseSchemaIsMissingNamesThatSchema(t *testing.T) {
	contains(t, fmt.Sprint(fake.Run(func(t fake.TB) {
		k := fake.New(t)
		ws := k.Workspace("root:provider")
		ws.ApplyFS(files("a.yaml", newExport))
		ws.Bind(k.Export("root:provider", "widgets"))
		ws.Create(widgets.New("default", "x"))
	})), `APIResourceSchema "v1.widgets.demo.example"`)
}
