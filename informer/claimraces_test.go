package informer_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

func (r *rig) notAbsent(err error) {
	r.Helper()
	if apierrors.IsNotFound(err) {
		r.Errorf("an object that exists reads as: %v", err)
	}
}

func TestAnAcceptedClaimsObjectsAreNotAbsentOnTheirWay(t *testing.T) {
	bubble(t, func(r *rig) {
		late := lagging(r.a, secretsGVR)
		secrets := r.startWithSecrets()
		r.wa.RejectClaim(r.export, secretsGVR)
		pass(time.Minute)
		must(r.widgets.AddHandler(r.Context(), informer.Handler[*Widget]{OnUpdate: func(_, _ *Widget) {
			r.notAbsent(errorOf(secrets.Lister().GetByKey("wa|ns/s")))
		}}))
		pass(0)
		late.Store(true)
		r.wa.AcceptClaim(r.export, secretsGVR, "")
		pass(10 * time.Second)
		late.Store(false)
		pass(10 * time.Second)
		must(secrets.Lister().GetByKey("wa|ns/s"))
		r.absent(errorOf(secrets.Lister().GetByKey("wa|ns/absent")))
	})
}

func TestAWaitThatEndsBeforeAnAcceptedClaimsObjectsSaysWhy(t *testing.T) {
	bubble(t, func(r *rig) {
		late := lagging(r.a, secretsGVR)
		secrets := r.startWithSecrets()
		r.wa.RejectClaim(r.export, secretsGVR)
		pass(time.Minute)
		late.Store(true)
		r.wa.AcceptClaim(r.export, secretsGVR, "")
		pass(0)
		err := secrets.Lister().Cluster("wa").Wait(r.within(200 * time.Millisecond))
		if !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, informer.ErrNotSynced) {
			r.Errorf("the wait ended with %v, want its deadline and the cause", err)
		}
	})
}

func TestARejectionWhileBindingsAreStaleIsNoAbsence(t *testing.T) {
	bubble(t, func(r *rig) {
		secrets := r.startWithSecrets()
		r.a.Fail(http.StatusInternalServerError, fake.Only(bindingsGVR))
		r.a.Cut(fake.Only(bindingsGVR))
		pass(time.Minute)
		r.wa.RejectClaim(r.export, secretsGVR)
		pass(10 * time.Minute)
		r.notAbsent(errorOf(secrets.Lister().GetByKey("wa|ns/s")))
	})
}

func TestARejectedClaimOnAnotherExportIsNoAbsenceWhileBindingsFail(t *testing.T) {
	bubble(t, func(r *rig) {
		parts := fake.Resource{GVR: schema.GroupVersionResource{Group: "other.example", Version: "v1", Resource: "parts"}, Kind: "Widget"}
		r.wa.Bind(r.kcp.Export("root:provider", "parts", parts))
		r.wa.Create(parts.New("ns", "x"))
		r.export.Claim(parts.GVR)
		r.wa.RejectClaim(r.export, parts.GVR)
		r.seed()
		r.a.Fail(http.StatusInternalServerError, fake.Only(bindingsGVR))
		r.build()
		r.factory.Workspaces()
		claimed := must(informer.For[*Widget](r.factory, parts.GVR))
		r.factory.Start(r.Context())
		pass(time.Minute)
		r.notAbsent(errorOf(claimed.Lister().GetByKey("wa|ns/x")))
	})
}

func TestARejectedClaimIsNoAbsenceInAWorkspaceThatIsNotReady(t *testing.T) {
	for name, test := range map[string]func(*rig) []informer.FactoryOption{
		"left out by the marker": func(*rig) []informer.FactoryOption {
			return []informer.FactoryOption{informer.WithWorkspaceMarker(bindingsGVR, func(*apisv1alpha2.APIBinding) bool { return false })}
		},
		"bound, and not ready at the start": func(r *rig) []informer.FactoryOption {
			b := r.wa.Get(bindingsGVR, "", "widgets")
			b.Object["status"].(map[string]any)["conditions"] = []any{map[string]any{"type": "Ready", "status": "False"}}
			r.wa.Update(b)
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.export.Claim(secretsGVR)
				r.wa.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "s"}})
				r.wa.RejectClaim(r.export, secretsGVR)
				r.seed()
				r.build(test(r)...)
				secrets := must(informer.For[*corev1.Secret](r.factory, secretsGVR))
				r.factory.Start(r.Context())
				pass(time.Minute)
				must(r.widgets.Lister().GetByKey("wa|ns/x"))
				r.notAbsent(errorOf(secrets.Lister().GetByKey("wa|ns/s")))
			})
		})
	}
}

// kcp stores a second binding to the same export. It has the export's claims, and is never ready.
func TestASecondBindingThatIsNotReadyHidesNoClaim(t *testing.T) {
	bubble(t, func(r *rig) {
		r.export.Claim(secretsGVR)
		r.wa.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "s"}})
		second := &apisv1alpha2.APIBinding{ObjectMeta: metav1.ObjectMeta{Name: "again"}}
		second.Spec.Reference.Export = &apisv1alpha2.ExportBindingReference{Path: "root:provider", Name: "widgets"}
		second.Status = apisv1alpha2.APIBindingStatus{
			Phase: apisv1alpha2.APIBindingPhaseBinding, APIExportClusterName: "provider",
			ExportPermissionClaims: []apisv1alpha2.PermissionClaim{{GroupResource: apisv1alpha2.GroupResource{Resource: "secrets"}, Verbs: []string{"*"}}},
		}
		r.wa.Create(second)
		failed, last := 0, error(nil)
		for range 40 { // The order of a snapshot's bindings is that of a map.
			r.build()
			secrets := must(informer.For[*corev1.Secret](r.factory, secretsGVR))
			r.factory.Start(r.Context())
			pass(time.Minute)
			must(secrets.Lister().GetByKey("wa|ns/s"))
			if _, err := secrets.Lister().Cluster("wa").List(nil); err != nil {
				failed, last = failed+1, err
			}
			r.factory.Shutdown()
		}
		if failed > 0 {
			r.Errorf("after %d of 40 starts: %v", failed, last)
		}
	})
}

func TestAPartialSyncDoesNotWaitForAStalledShardsBindings(t *testing.T) {
	bubble(t, func(r *rig) {
		r.export.Claim(secretsGVR)
		r.c.Stall()
		r.build(informer.WithPartialSync(2 * time.Second))
		must(informer.For[*corev1.Secret](r.factory, secretsGVR))
		r.factory.Start(r.Context())
		began := time.Now()
		if err := r.factory.WaitForSync(r.within(8 * time.Second)); err != nil {
			r.Errorf("after %v: %v", time.Since(began), err)
		}
	})
}

func TestCachedClaimedObjectsAreListedWhileBindingsFail(t *testing.T) {
	bubble(t, func(r *rig) {
		r.export.Claim(secretsGVR)
		r.wa.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "s"}})
		r.a.Fail(http.StatusInternalServerError, fake.Only(bindingsGVR))
		r.build()
		secrets := must(informer.For[*corev1.Secret](r.factory, secretsGVR))
		r.factory.Start(r.Context())
		must(0, r.factory.WaitForSync(r.within(time.Minute)))
		must(0, r.factory.Ready())
		equal(r, "the wait", secrets.Lister().Cluster("wa").Wait(r.Context()), informer.ErrIncomplete)
		listed, err := secrets.Lister().Cluster("wa").List(nil)
		equal(r, "objects", len(listed), 1)
		equal(r, "the list's error", err, informer.ErrIncomplete)
		mentions(r, err, "apibindings", "500")
	})
}

func TestABindingIsNoOlderThanTheUpdateThatAnnouncedIt(t *testing.T) {
	bubble(t, func(r *rig) {
		secrets := r.startWithSecrets()
		workspaces := r.factory.Workspaces()
		late := lagging(r.a, bindingsGVR) // Only the second watch is opened after this.
		must(workspaces.Binding(r.Context(), r.wa.Path()))
		var states notes
		must(workspaces.AddHandler(r.Context(), informer.Handler[informer.Workspace]{OnUpdate: func(_, ws informer.Workspace) {
			states.Add(string(must(workspaces.Binding(r.Context(), ws.Path)).Spec.PermissionClaims[0].State))
		}}))
		pass(0)
		late.Store(true)
		r.wa.RejectClaim(r.export, secretsGVR)
		pass(10 * time.Second)
		late.Store(false)
		pass(10 * time.Second)
		r.unclaimed(errorOf(secrets.Lister().GetByKey("wa|ns/s")), "rejected")
		if all := states.take(); all[len(all)-1] != "Rejected" {
			r.Errorf("the handler has seen the states %q, and is not called again", all)
		}
	})
}

func TestAnInitializersWorkspaceHasNoBinding(t *testing.T) {
	bubble(t, func(r *rig) {
		home := r.kcp.Workspace("root:provider")
		home.Create(&tenancyv1alpha1.WorkspaceType{ObjectMeta: metav1.ObjectMeta{Name: "customer"}, Spec: tenancyv1alpha1.WorkspaceTypeSpec{Initializer: true}})
		home.Create(&tenancyv1alpha1.Workspace{ObjectMeta: metav1.ObjectMeta{Name: "team"}, Spec: tenancyv1alpha1.WorkspaceSpec{Type: &tenancyv1alpha1.WorkspaceTypeReference{Name: "customer"}}})
		f := must(informer.NewFactory(r.config, shards.Initializing(home.Path(), "customer")))
		r.Cleanup(f.Shutdown)
		must(informer.For[*corev1alpha1.LogicalCluster](f, clusterGVR))
		workspaces := f.Workspaces()
		f.Start(r.Context())
		must(0, f.WaitForSync(r.within(time.Minute)))
		_, err := workspaces.Binding(r.within(time.Minute), workspaces.List()[0].Name.Path())
		if err == nil || errors.Is(err, informer.ErrNotSynced) {
			r.Errorf("a call that can never work asks for a retry: %v", err)
		}
		if err := f.WaitForSync(r.within(10 * time.Minute)); err != nil {
			r.Errorf("WaitForSync: %.200v", err)
		}
	})
}
