package conformance

import (
	"encoding/base64"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/test/internal/await"
	"github.com/shardwatch/shardwatch/test/internal/example"
)

// providerExample is relative to the other examples.
const providerExample = "../multicluster/examples/provider"

func (p provider) install(c client, manifest string) {
	text, err := os.ReadFile(filepath.Join(example.Dir, providerExample, "manifests", manifest))
	c.check(err)
	for document := range strings.SplitSeq(string(text), "\n---\n") {
		var obj unstructured.Unstructured
		c.check(obj.UnmarshalJSON([]byte(c.asJSON("%s", document))))
		resource, _ := meta.UnsafeGuessKindToResource(obj.GroupVersionKind())
		prefix := "/apis/" + obj.GetAPIVersion()
		if obj.GetKind() == "ServiceAccount" {
			prefix = "/api/v1/namespaces/" + obj.GetNamespace()
		}
		c.add(p.url()+prefix+"/"+resource.Resource, "%s", document)
	}
}

func TestTheProviderExample(t *testing.T) {
	onEachKCP(t, func(t *testing.T, in installation) {
		p, c := provider{in, in.workspace(t, "databases", 0)}, newClient(t, in.admin)
		p.install(c, "api.yaml")
		p.install(c, "rbac.yaml")
		config := in.account(t, p.home, "database-provider")
		config.Host = p.url()
		var log example.Log
		cmd := example.Command(t, providerExample, config)
		log.Follow(cmd)
		c.check(cmd.Start())
		defer func() {
			c.check(cmd.Process.Signal(syscall.SIGTERM))
			c.check(cmd.Wait())
		}()

		const (
			databases = "/apis/demo.example/v1/namespaces/databases/databases"
			secret    = "/api/v1/namespaces/databases/secrets/main"
			claims    = `[{resource: secrets, verbs: [get, list, watch, create, patch, delete], state: %s, selector: {matchAll: true}},
  {resource: events, verbs: [create, patch], state: Accepted, selector: {matchAll: true}}]`
		)
		// customer is initialized by the example, and has a database.
		customer := func(name, state string) tenant {
			ws := p.newTenant(c, name, p.home.path, "customer", "Ready")
			c.add(ws.url+apisGroup+"/apibindings", `{apiVersion: apis.kcp.io/v1alpha2, kind: APIBinding, metadata: {name: mine},
  spec: {reference: {export: {path: %q, name: databases}}, permissionClaims: `+claims+`}}`, p.home.path, state)
			c.add(ws.url+databases, `{apiVersion: demo.example/v1, kind: Database, metadata: {name: main}, spec: {user: %s}}`, name)
			return ws
		}
		awaitClosed := func(user string) {
			await.Equal(c, "the account of "+user+" to close", true, func() bool { return log.Count(`user="`+user+`"`) > 0 })
		}

		ws := customer("first", "Rejected")
		binding := ws.url + apisGroup + "/apibindings/mine"
		answerWith := func(state, phase string) {
			c.ok(c.patch(binding, mergePatch, c.asJSON(`{spec: {permissionClaims: `+claims+`}}`, state)))
			c.awaitField(ws.url+databases+"/main", phase, "status", "phase")
			await.Equal(c, "whether kcp applies the claim", state == "Accepted", func() bool {
				return strings.Contains(field(c.get(binding).Unstructured, "status", "appliedPermissionClaims"), "resource:secrets")
			})
		}
		c.awaitField(ws.url+databases+"/main", "WaitingForClaim", "status", "phase")
		await.Equal(c, "an Event", true, func() bool {
			return strings.Contains(c.get(ws.url+"/apis/events.k8s.io/v1/namespaces/databases/events").body, "WaitingForClaim")
		})
		answerWith("Accepted", "Ready")
		applied := c.ok(c.get(ws.url + secret))
		equal(c, "the Secret's user", field(applied.Unstructured, "data", "user"), base64.StdEncoding.EncodeToString([]byte("first")))
		answerWith("Rejected", "WaitingForClaim")
		answerWith("Accepted", "Ready")
		equal(c, "the Secret after a rejection", field(c.ok(c.get(ws.url+secret)).Unstructured, "data"), field(applied.Unstructured, "data"))

		c.ok(c.do(http.MethodDelete, binding, ""))
		c.awaitGet(binding, "404 NotFound")
		awaitClosed("first")

		ws = customer("second", "Accepted")
		c.awaitField(ws.url+databases+"/main", "Ready", "status", "phase")
		c.ok(c.do(http.MethodDelete, p.url()+tenancy+"/workspaces/second", ""))
		c.awaitGet(p.url()+tenancy+"/workspaces/second", "404 NotFound")
		awaitClosed("second")
	}, fake.WithLoopback())
}
