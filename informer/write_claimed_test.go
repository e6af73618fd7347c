package informer_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	kcpclient "github.com/kcp-dev/apimachinery/v2/pkg/client"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
)

// startWithGadgets caches a claimed object, which wa leaves behind when it unbinds.
func (r *rig) startWithGadgets(options ...informer.FactoryOption) *informer.Informer[*unstructured.Unstructured] {
	other := r.kcp.Export("root:other", "gadgets", gadgets)
	r.export.Claim(gadgets.GVR)
	for _, ws := range []*fake.Workspace{r.wa, r.wb, r.bound(r.a, "claimed-too")} {
		ws.Bind(other)
		ws.AcceptClaim(r.export, gadgets.GVR, "")
	}
	r.wa.Create(gadgets.New("ns", "g"))
	r.start(options...)
	claimed := must(informer.For[*unstructured.Unstructured](r.factory, gadgets.GVR))
	pass(time.Second)
	must(claimed.Lister().GetByKey("wa|ns/g"))
	return claimed
}

func TestAWaitForAClaimedObjectEndsIfItsWorkspaceUnbindsAfterALaterWrite(t *testing.T) {
	for name, option := range map[string]informer.FactoryOption{"default": nil, "strict": informer.WithStrictSync(), "grace": grace} {
		for _, c := range []struct{ moved, missed bool }{{false, false}, {false, true}, {true, false}, {true, true}} {
			t.Run(fmt.Sprintf("%s %+v", name, c), func(t *testing.T) {
				bubble(t, func(r *rig) {
					r.seed()
					claimed := r.startWithGadgets(option)
					if pass(time.Minute); c.moved {
						r.move(r.wa, r.b)
						pass(time.Minute)
					}
					home := r.wa.Shard()
					if c.missed {
						home.Down()
					}
					write := func(state string) *unstructured.Unstructured {
						g := r.wa.Get(gadgets.GVR, "ns", "g")
						g.Object["state"] = state
						return r.wa.Update(g)
					}
					written := write("first")
					write("second")
					if r.wa.Unbind(r.export); c.missed {
						home.Compact()
						time.AfterFunc(time.Second, home.Heal)
					}
					pass(0)
					equal(r, "the wait", claimed.WaitForWrite(r.within(5*time.Minute), written), nil)
					if g, err := claimed.Lister().GetByKey("wa|ns/g"); err == nil && g.Object["state"] == nil {
						r.Error("the wait ended, and the cache has the state from before the write")
					}
				})
			})
		}
	}
}

func TestAnUnappliedClaimLeavesNoWritePending(t *testing.T) {
	bubble(t, func(r *rig) {
		secrets := r.startWithSecrets()
		r.a.Fail(http.StatusServiceUnavailable, fake.Only(secretsGVR), fake.Verbs("list", "watch"))
		r.a.CloseWatches(fake.Only(secretsGVR))
		r.wa.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "t", Labels: map[string]string{"old": "yes"}}})
		client := must(dynamic.NewForConfig(kcpclient.SetCluster(r.factory.Config(), r.wa.Path())))
		must(0, client.Resource(secretsGVR).Namespace("ns").DeleteCollection(r.Context(), metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "old"}))
		pass(time.Minute)
		binding := r.wa.Get(bindingGVR, "", "widgets")
		unstructured.RemoveNestedField(binding.Object, "status", "appliedPermissionClaims")
		r.wa.Update(binding)
		r.a.Compact(fake.Only(secretsGVR))
		r.a.Heal()
		pass(10 * time.Minute)

		mentions(r, errorOf(secrets.Lister().GetByKey("wa|ns/absent")), "waits for kcp to apply")
		equal(r, "the secrets in all workspaces", len(must(secrets.Lister().List(nil))), 1)
	})
}
