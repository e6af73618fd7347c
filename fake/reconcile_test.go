package fake_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	topologyv1alpha1 "github.com/kcp-dev/sdk/apis/topology/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/dynamic"

	"github.com/shardwatch/shardwatch/fake"
)

// The conformance suite has what a client can see of all this. These are the test's own verbs.

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

func TestAnObjectWithNoEffectFailsTheTest(t *testing.T) {
	for name, test := range map[string]struct {
		count       uint
		read, fails bool
	}{"ignored": {fails: true}, "read": {read: true}, "with a status": {count: 1}} {
		err := fake.Run(func(t fake.TB) {
			ws := fake.New(t).Workspace("root:provider")
			ws.Create(&topologyv1alpha1.PartitionSet{ObjectMeta: named("regions"), Status: topologyv1alpha1.PartitionSetStatus{Count: test.count}})
			if test.read {
				ws.List(topologyv1alpha1.SchemeGroupVersion.WithResource("partitionsets"))
			}
		})
		if equal(t, name, err != nil, test.fails); err != nil {
			contains(t, err.Error(), `the PartitionSet "regions" in root:provider`)
		}
	}
}

func TestAWorkspaceOfAnUnknownTypeIsRefused(t *testing.T) {
	err := fake.Run(func(t fake.TB) {
		fake.New(t).Workspace("root").Create(&tenancyv1alpha1.Workspace{
			ObjectMeta: named("team"), Spec: tenancyv1alpha1.WorkspaceSpec{Type: &tenancyv1alpha1.WorkspaceTypeReference{Name: "custmer"}},
		})
	})
	contains(t, fmt.Sprint(err), `no WorkspaceType "custmer"`)
}

func TestATenantAnswersClaims(t *testing.T) {
	inWorld(t, func(w *world) {
		const own = "/clusters/alpha/api/v1/namespaces/default/configmaps"
		w.alpha.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "shared", Labels: map[string]string{"shared": "yes"}}})
		w.alpha.Create(&corev1.ConfigMap{ObjectMeta: named("private")})
		w.export.ClaimVerbs(configMaps.GVR, "list")
		s := w.follow(w.vw + allConfigMaps)
		equal(w, "a verb that is not claimed", w.get(w.vw+own+"/shared").String(), "403 Forbidden")

		w.alpha.AcceptClaim(w.export, configMaps.GVR, "shared in (yes)")
		s.expect("DELETED alpha/private")
		w.alpha.RejectClaim(w.export, configMaps.GVR)
		s.expect("DELETED alpha/shared")
		w.export.Claim(corev1.SchemeGroupVersion.WithResource("secrets"))
		equal(w, "after another claim", w.get(w.vw+own).String(), "403 Forbidden")
		w.alpha.AcceptClaim(w.export, configMaps.GVR, "")
		s.expect("ADDED alpha/private", "ADDED alpha/shared")
	})
}

func TestRemoveWaitsForFinalizersBelow(t *testing.T) {
	inWorld(t, func(w *world) {
		team, kept := w.c.Workspace("root:alpha:team"), widgets.New("default", "kept")
		team.Bind(w.export)
		kept.SetFinalizers([]string{"a/hold"})
		team.Create(kept)
		s := w.follow(w.vw + allWidgets)

		w.alpha.Remove()
		s.expect("DELETED alpha/x")
		equal(w, "whether both are still there", w.alpha.Shard() == w.b && team.Shard() == w.c, true)
		kept.SetFinalizers(nil)
		team.Update(kept)
		equal(w, "whether both are gone", w.alpha.Shard() == nil && team.Shard() == nil, true)
		equal(w, "endpoints", field(w.k.Workspace("root:provider").Get(endpointSlices, "", "widgets"), "status", "endpoints"), "<nil>")
	})
}

func TestAServiceAccountNeedsNoAccessToItsOwnWorkspace(t *testing.T) {
	inWorld(t, func(w *world) {
		const account = "system:serviceaccount:default:controller"
		w.alpha.Create(&rbacv1.ClusterRoleBinding{
			ObjectMeta: named("all"), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "widgets"},
			Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: "default", Name: "controller"}},
		})
		w.alpha.Create(&rbacv1.ClusterRole{ObjectMeta: named("widgets"), Rules: []rbacv1.PolicyRule{{Verbs: []string{"list"}, APIGroups: []string{"*"}, Resources: []string{"widgets"}}}})
		impersonating := w.k.Config()
		impersonating.Impersonate.UserName = account
		configs := []*rest.Config{w.k.UserConfig(account), impersonating}
		for n, want := range []string{"403 Forbidden", "200"} {
			for _, config := range configs {
				w.client = must(rest.HTTPClientFor(config))
				equal(w, "a list", w.get(config.Host+alphaWidgets).String(), want)
				equal(w, "a delete", w.do(http.MethodDelete, config.Host+alphaWidgets+"/x", "").String(), "403 Forbidden")
			}
			w.alpha.Create(&corev1.ServiceAccount{ObjectMeta: named([]string{"controller", "other"}[n])})
		}
	})
}

func TestABindingWaitsForItsExport(t *testing.T) {
	k, binding := fake.New(t), &apisv1alpha2.APIBinding{ObjectMeta: named("mine")}
	binding.Spec.Reference.Export = &apisv1alpha2.ExportBindingReference{Path: "root:provider", Name: "things"}
	ws := k.Workspace("root:alpha")
	ws.Create(binding)
	equal(t, "phase before", field(ws.Get(bindings, "", "mine"), "status", "phase"), "Binding")
	k.Export("root:provider", "things", widgets)
	equal(t, "phase after", field(ws.Get(bindings, "", "mine"), "status", "phase"), "Bound")
}

func TestShardsTakeTurnsToGetAWorkspace(t *testing.T) {
	k := fake.New(t, fake.WithShards("a", "b"))
	var chosen []string
	for _, name := range []string{"one", "two", "three"} {
		k.Workspace("root").Create(&tenancyv1alpha1.Workspace{ObjectMeta: named(name)})
		chosen = append(chosen, k.Workspace("root:"+name).Shard().Name())
	}
	equal(t, "shards", chosen, []string{"a", "b", "a"})
}

func TestEachPathGetsAClusterNameOfItsOwn(t *testing.T) {
	k, names := fake.New(t), map[string]bool{}
	for _, path := range []string{"root:a:b", "root:a-b", "root:" + strings.Repeat("a", 35) + ":" + strings.Repeat("b", 35)} {
		name := k.Workspace(path).Cluster()
		if !name.IsValid() || names[name.String()] {
			t.Errorf("%s has the name %q", path, name)
		}
		names[name.String()] = true
	}
}

func TestTheTestsOwnWritesAreLenient(t *testing.T) {
	inWorld(t, func(w *world) {
		odd := widgets.New("unheard-of", "Not_A_Name")
		odd.SetLabels(map[string]string{"path": "root:alpha"})
		odd.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: "absent", UID: "1"}})
		w.alpha.Create(odd)
		equal(w, "whether it is stored", w.alpha.Get(widgets.GVR, "unheard-of", "Not_A_Name") != nil, true)
		equal(w, "its namespace", w.get(w.k.Config().Host+"/clusters/alpha/api/v1/namespaces/unheard-of").String(), "200")
	})
}

func TestTheTestsOwnDeleteTakesDependentsAlong(t *testing.T) {
	inWorld(t, func(w *world) {
		owner := w.alpha.Get(widgets.GVR, "default", "x")
		for _, name := range []string{"child", "grandchild"} {
			dependent := configMaps.New("default", name)
			dependent.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(owner, owner.GroupVersionKind())})
			owner = w.alpha.Create(dependent)
		}
		w.alpha.Unbind(w.export)
		equal(w, "ConfigMaps", len(w.alpha.List(configMaps.GVR)), 0)
	})
}

func TestAnImpersonatedUserWithNoRoleHasNoRights(t *testing.T) {
	k := fake.New(t)
	k.Workspace("root:alpha")
	k.UserConfig("another")
	config := k.Config()
	config.Host += "/clusters/root:alpha"
	config.Impersonate.UserName = "system:serviceaccount:default:controller"
	client, err := dynamic.NewForConfig(config)
	if err == nil {
		_, err = client.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).List(t.Context(), metav1.ListOptions{})
	}
	if !apierrors.IsForbidden(err) {
		t.Errorf("a user with no role lists Secrets with the error %v", err)
	}
}
