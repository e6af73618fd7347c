package informer_test

import (
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

var (
	secretsGVR  = corev1.SchemeGroupVersion.WithResource("secrets")
	bindingsGVR = apisv1alpha2.SchemeGroupVersion.WithResource("apibindings")
)

func (r *rig) unclaimed(err error, words string) {
	r.Helper()
	if !errors.Is(err, informer.ErrClaimNotAccepted) || apierrors.IsNotFound(err) || informer.ReasonOf(err) != informer.ReasonClaimNotAccepted {
		r.Fatalf("got %v, want ErrClaimNotAccepted", err)
	}
	mentions(r, err, words)
}

// startWithSecrets claims them, and has one in wa.
func (r *rig) startWithSecrets() *informer.Informer[*corev1.Secret] {
	r.export.Claim(secretsGVR)
	r.wa.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "s"}})
	r.seed()
	r.build()
	secrets := must(informer.For[*corev1.Secret](r.factory, secretsGVR))
	r.factory.Start(r.Context())
	must(0, r.factory.WaitForSync(r.within(time.Minute)))
	return secrets
}

func TestARejectedClaimIsNoAbsence(t *testing.T) {
	bubble(t, func(r *rig) {
		secrets := r.startWithSecrets()
		r.absent(errorOf(secrets.Lister().GetByKey("wa|ns/absent")))
		r.expect(0, "add wa|ns/x", "add wb|ns/x", "add wc|ns/x")

		r.wa.RejectClaim(r.export, secretsGVR)
		r.expect(3*time.Second, "update wa|ns/x")
		r.unclaimed(errorOf(secrets.Lister().GetByKey("wa|ns/s")), "has rejected the permission claim on secrets")
		r.unclaimed(errorOf(secrets.Lister().Cluster("wa").List(nil)), `"wa"`)
		_, _, err := secrets.Informer().GetIndexer().GetByKey("wa|ns/s")
		r.unclaimed(err, "secrets")
		r.absent(errorOf(secrets.Lister().GetByKey("wb|ns/s")))
		r.absent(r.get("wa"))

		r.wa.AcceptClaim(r.export, secretsGVR, "")
		pass(0)
		if heard := r.events.Take(); len(heard) == 0 || heard[0] != "update wa|ns/x" {
			r.Errorf("an accepted claim gave %q", heard)
		}
		must(secrets.Lister().GetByKey("wa|ns/s"))
	})
}

func TestTheUpdateForARejectedClaimReadsNoClaimedObject(t *testing.T) {
	bubble(t, func(r *rig) {
		secrets := r.startWithSecrets()
		for i := range 500 { // Their release takes long enough for the update to come first.
			r.wa.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: fmt.Sprint("earlier-", i)}})
		}
		var lastRead error
		must(r.widgets.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
			UpdateFunc: func(_, _ any) { lastRead = errorOf(secrets.Lister().GetByKey("wa|ns/s")) },
		}))
		for range 5 {
			pass(3 * time.Second)
			must(secrets.Lister().GetByKey("wa|ns/s"))
			r.wa.RejectClaim(r.export, secretsGVR)
			pass(3 * time.Second)
			r.unclaimed(lastRead, "has rejected")
			r.wa.AcceptClaim(r.export, secretsGVR, "")
		}
	})
}

func TestARejectedClaimHidesNothingThatAnotherExportShows(t *testing.T) {
	bubble(t, func(r *rig) {
		parts := r.kcp.Export("root:provider", "parts", fake.Resource{GVR: gvr.GroupVersion().WithResource("parts"), Kind: "Part"})
		r.wa.Bind(parts)
		parts.Claim(secretsGVR)
		r.export.Claim(secretsGVR)
		r.wa.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "s"}})
		r.wa.RejectClaim(r.export, secretsGVR)
		report := r.manual()
		r.build()
		secrets := must(informer.For[*corev1.Secret](r.factory, secretsGVR))
		r.factory.Start(r.Context())
		report(nil, r.endpoint(r.a), shards.Endpoint{Name: "a-parts", URL: parts.URL(r.a)})
		pass(time.Minute)
		must(secrets.Lister().GetByKey("wa|ns/s"))
	})
}

func TestAClaimWithNoAnswerIsNoAbsence(t *testing.T) {
	bubble(t, func(r *rig) {
		secrets := r.startWithSecrets()
		binding := &apisv1alpha2.APIBinding{ObjectMeta: metav1.ObjectMeta{Name: "mine"}}
		binding.Spec.Reference.Export = &apisv1alpha2.ExportBindingReference{Path: "root:provider", Name: "widgets"}
		r.a.Workspace("root:silent").Create(binding)
		pass(time.Second)
		r.unclaimed(errorOf(secrets.Lister().GetByKey("silent|ns/s")), "has not accepted")
	})
}

func TestClaimsAreUnknownWhileBindingsCannotBeRead(t *testing.T) {
	bubble(t, func(r *rig) {
		r.a.Fail(http.StatusInternalServerError, fake.Only(bindingsGVR))
		secrets := r.startWithSecrets()
		pass(0)
		must(secrets.Lister().GetByKey("wa|ns/s"))
		r.unknown(errorOf(secrets.Lister().GetByKey("wa|ns/absent")), informer.ReasonServerError)
		r.absent(errorOf(secrets.Lister().GetByKey("wb|ns/absent")))
	})
}

func TestAClaimOnAnotherExportsResource(t *testing.T) {
	bubble(t, func(r *rig) {
		parts := fake.Resource{GVR: schema.GroupVersionResource{Group: "other.example", Version: "v1", Resource: "parts"}, Kind: "Widget"}
		r.wa.Bind(r.kcp.Export("root:provider", "parts", parts))
		r.export.Claim(parts.GVR)
		r.wa.RejectClaim(r.export, parts.GVR)
		r.build()
		r.factory.Workspaces()
		claimed := must(informer.For[*Widget](r.factory, parts.GVR))
		r.factory.Start(r.Context())
		pass(time.Minute)
		r.unclaimed(errorOf(claimed.Lister().GetByKey("wa|ns/x")), "parts.other.example")
	})
}

func TestWorkspacesTellTheirClaimsAndBindings(t *testing.T) {
	bubble(t, func(r *rig) {
		r.startWithSecrets()
		workspaces, heard := r.factory.Workspaces(), new(notes)
		must(workspaces.AddHandler(r.Context(), informer.Handler[informer.Workspace]{OnUpdate: func(_, ws informer.Workspace) {
			heard.Add(fmt.Sprint(ws.Name, must(workspaces.AcceptedClaims(ws.Path))))
		}}))
		equal(r, "claims", must(workspaces.AcceptedClaims(r.wa.Path())), []schema.GroupResource{secretsGVR.GroupResource()})
		r.wa.RejectClaim(r.export, secretsGVR)
		equal(r, "updates", heard.take(), []string{"wa[]"})
		equal(r, "the state in the binding", must(workspaces.Binding(r.Context(), r.wa.Path())).Spec.PermissionClaims[0].State, apisv1alpha2.ClaimRejected)

		r.wa.AcceptClaim(r.export, secretsGVR, "")
		heard.take()
		r.wa.AcceptClaim(r.export, secretsGVR, "shared=yes")
		updates := heard.take() // The one for the tenant's answer is skipped if a check finds it applied already.
		equal(r, "the last update for a new selector", updates[max(len(updates)-1, 0):], []string{"wa[secrets]"})
		r.wa.Unbind(r.export)
		pass(time.Second)
		equal(r, "the error", errorOf(workspaces.Binding(r.Context(), r.wa.Path())), informer.ErrWorkspaceGone)
	})
}

func TestAMarkerCanLeaveOutBindings(t *testing.T) {
	bubble(t, func(r *rig) {
		r.start(informer.WithWorkspaceMarker(bindingsGVR, func(b *apisv1alpha2.APIBinding) bool { return b.Labels["plan"] == "paid" }))
		workspaces := r.factory.Workspaces()
		paid := r.wb.Get(bindingsGVR, "", "widgets")
		paid.SetLabels(map[string]string{"plan": "paid"})
		r.wb.Update(paid)
		pass(time.Second)
		if list := workspaces.List(); len(list) != 1 || list[0].Name != "wb" {
			r.Errorf("the workspaces are %v", list)
		}
	})
}

func TestARequestOutsideTheExportSaysWhichConfigToUse(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		config := r.factory.Config()
		config.Host += "/clusters/root:provider"
		_, err := must(dynamic.NewForConfig(config)).Resource(secretsGVR).List(r.Context(), metav1.ListOptions{})
		equal(r, "the error", err, informer.ErrWorkspaceUnknown)
		mentions(r, err, "the provider's own", "given to NewFactory")
	})
}
