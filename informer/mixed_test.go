package informer_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

// mixed names a's endpoint of two exports, which wa both binds. Only the first is checked.
func (r *rig) mixed() *fake.Export {
	other := r.kcp.Export("root:provider", "zother", fake.Resource{GVR: gvr.GroupVersion().WithResource("others"), Kind: "Other"})
	r.wa.Bind(other)
	r.source = shards.Static(r.endpoint(r.a), shards.Endpoint{Name: "z", URL: other.URL(r.a)})
	return other
}

func TestABelievedWorkspaceStaysWhileACheckedEndpointsBindingsFail(t *testing.T) {
	bubble(t, func(r *rig) {
		r.mixed()
		r.a.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			if strings.Contains(req.URL.Path, "zother") {
				next.ServeHTTP(w, req)
			} else {
				http.Error(w, "unavailable", http.StatusServiceUnavailable)
			}
		}, fake.Only(bindingGVR))
		r.start()
		pass(time.Minute)
		r.wa.Create(widgets.New("ns", "x"))
		pass(time.Minute)
		must(r.factory.Workspaces().Get(r.wa.Path()))
		r.a.Heal()
		r.expect(time.Minute, "add wa|ns/x")
	})
}

func TestADeleteIsBelievedOnceAWorkspaceHasLeftTheCheckedExport(t *testing.T) {
	bubble(t, func(r *rig) {
		other := r.mixed()
		r.export.Claim(secretsGVR)
		other.Claim(secretsGVR)
		r.wa.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "s"}})
		r.build()
		secrets := must(informer.For[*corev1.Secret](r.factory, secretsGVR))
		events := record(secrets.Informer())
		r.factory.Start(r.Context())
		pass(time.Minute)
		r.wa.Unbind(r.export)
		pass(time.Minute)
		r.wa.Unbind(other)
		r.wa.Bind(other)
		r.wa.AcceptClaim(other, secretsGVR, "")
		pass(time.Minute)
		events.Take()
		r.wa.Delete(secretsGVR, "ns", "s")
		pass(time.Hour)
		r.heard(events, "delete wa|ns/s")
	})
}
