package informer_test

import (
	"testing"
	"time"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
)

func TestARejectedClaimIsAReleaseHoweverLateTheBindingIs(t *testing.T) {
	for resource, start := range map[schema.GroupVersionResource]func(*rig){
		secretsGVR:  func(r *rig) { r.startWithSecrets() },
		gadgets.GVR: func(r *rig) { r.startWithGadgets() },
	} {
		t.Run(resource.Resource, func(t *testing.T) {
			bubble(t, func(r *rig) {
				late := holding(r.a, bindingGVR)
				start(r)
				claimed := must(informer.For[*unstructured.Unstructured](r.factory, resource))
				pass(time.Minute)
				key := claimed.Informer().Cluster("wa").GetStore().ListKeys()[0]
				events, released := record(claimed.Informer().Cluster("wa")), releases(r, claimed)
				r.heard(events, "add "+key)

				late.Store(true)
				r.wa.RejectClaim(r.export, resource)
				for range 2 {
					pass(10 * time.Second)
					r.unclaimed(errorOf(claimed.Lister().GetByKey(key)), "has rejected")
					late.Store(false)
				}
				equal(r, "released", released.take(), []string{key})
				r.heard(events)

				r.wa.AcceptClaim(r.export, resource, "")
				pass(5 * time.Second)
				must(claimed.Lister().GetByKey(key))
			})
		})
	}
}

func TestAClaimThatKCPCouldNotApplyIsNotInForce(t *testing.T) {
	bubble(t, func(r *rig) {
		secrets := r.startWithSecrets()
		binding := new(apisv1alpha2.APIBinding)
		must(0, runtime.DefaultUnstructuredConverter.FromUnstructured(r.wa.Get(bindingGVR, "", "widgets").Object, binding))
		binding.Status.AppliedPermissionClaims = nil
		for n := range binding.Status.Conditions {
			if c := &binding.Status.Conditions[n]; c.Type == apisv1alpha2.PermissionClaimsApplied {
				c.Status = corev1.ConditionFalse
			}
		}
		r.wa.Update(&unstructured.Unstructured{Object: must(runtime.DefaultUnstructuredConverter.ToUnstructured(binding))})
		pass(5 * time.Second)
		r.unclaimed(errorOf(secrets.Lister().GetByKey("wa|ns/absent")), "could not apply")
	})
}

func TestANarrowerSelectorOnAClaimReleasesWhatItHides(t *testing.T) {
	bubble(t, func(r *rig) {
		secrets := r.startWithSecrets()
		r.wa.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "shared", Labels: map[string]string{"shared": "yes"}}})
		released := releases(r, secrets)
		r.wa.AcceptClaim(r.export, secretsGVR, "shared=yes")
		pass(5 * time.Second)
		equal(r, "released", released.take(), []string{"wa|ns/s"})
		equal(r, "keys", secrets.Informer().GetStore().ListKeys(), []string{"wa|ns/shared"})
	})
}

// kcp goes on sending them until their next write.
func TestTheClaimedObjectsOfAWorkspaceThatHasUnboundCannotBeRead(t *testing.T) {
	bubble(t, func(r *rig) {
		r.bound(r.a, "neighbour")
		secrets := r.startWithSecrets()
		events, released := record(secrets.Informer()), releases(r, secrets)
		r.heard(events, "add wa|ns/s")
		r.wa.Unbind(r.export)
		pass(5 * time.Second)
		equal(r, "released", released.take(), []string{"wa|ns/s"})
		r.heard(events, "delete wa|ns/s")

		restarted := must(informer.NewFactory(r.config, r.source))
		defer restarted.Shutdown()
		again := must(informer.For[*corev1.Secret](restarted, secretsGVR))
		restarted.Start(r.Context())
		pass(time.Minute)
		for _, i := range []*informer.Informer[*corev1.Secret]{secrets, again} {
			equal(r, "a read", errorOf(i.Lister().GetByKey("wa|ns/s")), informer.ErrWorkspaceGone)
			equal(r, "objects", len(must(i.Lister().List(nil))), 0)
		}
	})
}

func TestALateAddIsNotLostBehindAChangeOfAnotherResourcesClaim(t *testing.T) {
	bubble(t, func(r *rig) {
		r.export.Claim(secretsGVR)
		late := holding(r.a, gvr)
		r.warm()
		pass(time.Minute)
		late.Store(true)
		r.wa.Create(widgets.New("ns", "new"))
		r.wa.RejectClaim(r.export, secretsGVR)
		r.wa.AcceptClaim(r.export, secretsGVR, "")
		pass(200 * time.Millisecond)
		late.Store(false)
		pass(5 * time.Second)
		equal(r, "objects", len(must(r.widgets.Lister().Cluster("wa").List(nil))), 2)
	})
}

func TestATransformThatDropsLabelsTurnsNoDeleteIntoARelease(t *testing.T) {
	bubble(t, func(r *rig) {
		r.export.Claim(secretsGVR)
		r.wa.AcceptClaim(r.export, secretsGVR, "shared=yes")
		r.wa.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "s", Labels: map[string]string{"shared": "yes"}}})
		r.build()
		secrets := must(informer.For[*corev1.Secret](r.factory, secretsGVR, informer.WithTransform(func(s *corev1.Secret) (*corev1.Secret, error) {
			s.Labels = nil
			return s, nil
		})))
		events, released := record(secrets.Informer()), releases(r, secrets)
		r.factory.Start(r.Context())
		pass(time.Minute)
		r.heard(events, "add wa|ns/s")
		r.wa.Delete(secretsGVR, "ns", "s")
		pass(time.Minute)
		equal(r, "released", released.take(), nil)
		r.heard(events, "delete wa|ns/s")
	})
}

func TestAnotherWorkspacesEventTurnsNoDeleteIntoARelease(t *testing.T) {
	bubble(t, func(r *rig) {
		configMaps := corev1.SchemeGroupVersion.WithResource("configmaps")
		r.export.Claim(configMaps)
		neighbour := r.bound(r.a, "neighbour")
		neighbour.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "n"}})
		late := holding(r.a, bindingGVR)
		secrets := r.startWithSecrets()
		neighbour.Unbind(r.export)
		pass(time.Minute)
		released := releases(r, secrets)

		r.a.Intercept(slowly(200*time.Millisecond), fake.Only(bindingGVR), fake.Verbs("list", "get"))
		late.Store(true)
		r.wa.Delete(secretsGVR, "ns", "s")
		pass(50 * time.Millisecond)
		r.wa.RejectClaim(r.export, configMaps) // This begins a new range, after the delete.
		r.wa.Unbind(r.export)
		neighbour.Delete(secretsGVR, "ns", "n")
		pass(50 * time.Millisecond)
		late.Store(false)
		pass(5 * time.Minute)
		equal(r, "the released keys", released.take(), nil)
		equal(r, "the cached keys", secrets.Informer().GetStore().ListKeys(), []string{})
	})
}
