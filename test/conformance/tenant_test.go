package conformance

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/internal/cli"
	"github.com/shardwatch/shardwatch/internal/net/transport"
	"github.com/shardwatch/shardwatch/replicas"
	"github.com/shardwatch/shardwatch/test/internal/await"
	"github.com/shardwatch/shardwatch/test/internal/example"
)

const acceptSecrets = `[{resource: secrets, verbs: [get, list, patch], state: Accepted, selector: {matchAll: true}}]`

// exportThings makes an export of things, which have a printer column, with a claim on Secrets.
func (p provider) exportThings(c client) {
	c.add(p.url()+"/apis/apis.kcp.io/v1alpha1/apiresourceschemas", `{apiVersion: apis.kcp.io/v1alpha1, kind: APIResourceSchema, metadata: {name: first.things.things.example},
  spec: {group: things.example, scope: Namespaced, names: {plural: things, singular: thing, kind: Thing, listKind: ThingList}, versions: [
    {name: v1, served: true, storage: true, subresources: {status: {}}, schema: {type: object, x-kubernetes-preserve-unknown-fields: true},
     additionalPrinterColumns: [{name: Size, type: integer, jsonPath: .spec.size}]}]}}`)
	c.add(p.url()+apisGroup+"/apiexports", `{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: things}, spec: {
  resources: [{group: things.example, name: things, schema: first.things.things.example, storage: {crd: {}}}],
  permissionClaims: [{resource: secrets, verbs: [get, list, patch]}]}}`)
}

func (p provider) bindThings(c client, url, name, claims string) {
	c.add(url+apisGroup+"/apibindings", `{apiVersion: apis.kcp.io/v1alpha2, kind: APIBinding, metadata: {name: %s},
  spec: {reference: {export: {path: %q, name: things}}, permissionClaims: %s}}`, name, p.home.path, claims)
}

// startReplica runs a controller that does nothing. After crash, none of its requests arrives.
func (p provider) startReplica(c client, name string) (crash, stop func()) {
	config, hasCrashed := rest.CopyConfig(p.admin), new(atomic.Bool)
	config.Host = p.url()
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transport.Func(func(req *http.Request) (*http.Response, error) {
			if hasCrashed.Load() {
				return transport.Refuse(req, context.Canceled)
			}
			return next.RoundTrip(req)
		})
	})
	group, err := replicas.New(config, "default", "things", replicas.WithIdentity(name))
	c.check(err)
	f, err := informer.NewFactory(config, shards.APIExport(logicalcluster.None, "things"), informer.WithReplicas(group))
	c.check(err)
	idle, err := controller.New(f, "things", func(context.Context, string) error { return nil })
	c.check(err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = idle.Run(ctx) }) // It fails only if the factory stops first.
	f.Start(ctx)
	stop = func() {
		cancel()
		running.Wait()
		f.Shutdown()
	}
	c.Cleanup(stop)
	return func() { hasCrashed.Store(true) }, stop
}

func TestDoctorNamesEachProblemOfOneTenant(t *testing.T) {
	onEachKCP(t, func(t *testing.T, in installation) {
		c := newClient(t, in.admin)
		p, rival := provider{in, in.workspace(t, "clinic", 0)}, provider{in, in.workspace(t, "rival", 0)}
		p.exportThings(c)
		rival.exportThings(c)
		export := "--export " + p.home.path + ":things "
		p.boundTenant(c, "neighbour", acceptSecrets) // It keeps the shard in the slice.
		follow := func(name, want string, phrases ...string) {
			t.Helper()
			c.diagnoses(in.admin, export+"--workspace "+p.home.path+":"+name, want, phrases...)
		}
		follow("neighbour", "", "is ready", "all accepted", "is not moving", "0 objects")
		follow("neighbor", "workspace", `has no workspace "neighbor"`, "The nearest is "+p.home.path+":neighbour.")

		ws := p.newTenant(c, "astray", "root", "universal", "Ready")
		follow("astray", "workspace NotBound", "has no APIBinding to "+p.home.path+":things")
		c.add(rival.url()+apisGroup+"/apiexports", `{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: thinks}}`)
		c.add(ws.url+apisGroup+"/apibindings", `{apiVersion: apis.kcp.io/v1alpha2, kind: APIBinding, metadata: {name: misspelt},
  spec: {reference: {export: {path: %q, name: thinks}}}}`, rival.home.path)
		c.ok(c.do(http.MethodDelete, rival.url()+apisGroup+"/apiexports/thinks", ""))
		follow("astray", "workspace NotBound", "for its APIBinding misspelt, APIExportValid is false")
		rival.bindThings(c, ws.url, "theirs", "[]")
		c.awaitField(ws.url+apisGroup+"/apibindings/theirs", "Bound", "status", "phase")
		follow("astray", "workspace NotBound", "its APIBinding theirs is to another export, "+rival.home.path+":things")
		p.bindThings(c, ws.url, "ours", "[]")
		follow("astray", "bindings NotServedYet", "not ready in", "has a resource of the same name")

		ws = p.boundTenant(c, "tenant", "[]")
		binding, thing := ws.url+apisGroup+"/apibindings/mine", ws.url+ownThings+"/x"
		decide := func(old, decision string) {
			c.ok(c.patch(binding, mergePatch, c.asJSON(`{spec: {permissionClaims: %s}}`, strings.Replace(acceptSecrets, old, decision, 1))))
		}
		follow("tenant", "claims ClaimNotAccepted", "secrets: not accepted in")
		decide("Accepted", "Rejected")
		follow("tenant", "claims ClaimNotAccepted", "secrets: rejected in")
		c.diagnoses(in.admin, export, "", "note  claims       secrets: rejected in", "note  bindings     not ready in "+p.home.path+":astray")
		decide("get, list, patch", "get")
		follow("tenant", "claims", "accepted without the verbs list, patch")
		decide("matchAll: true", "matchLabels: {shared: 'yes'}")
		follow("tenant", "", "accepted only for the labels shared=yes")
		decide("", "")

		c.add(ws.url+ownThings, `{apiVersion: things.example/v1, kind: Thing, metadata: {name: x, finalizers: [things.example/backend]}, spec: {size: 1}}`)
		c.ok(c.patch(thing+"/status", mergePatch, `{"status":{"observedGeneration":1}}`))
		c.ok(c.patch(thing, mergePatch, `{"spec":{"size":2000000}}`))
		follow("tenant", "generation", "observedGeneration is behind for default/x (1 of 2)")
		c.prints(in.admin, "get things -A "+export, "WORKSPACE NAMESPACE NAME SIZE", p.home.path+":tenant default x 2000000")
		c.prints(in.admin, "workspaces "+export, "WORKSPACE SHARD BINDING STATE CLAIMS", p.home.path+":astray shard-1 ours NotReady secrets=Unanswered",
			p.home.path+":neighbour shard-1 mine Ready secrets=Accepted", p.home.path+":tenant shard-1 mine Ready secrets=Accepted")
		c.ok(c.do(http.MethodDelete, thing, ""))
		follow("tenant", "finalizers", "the delete of default/x waits for things.example/backend")
		c.ok(c.do(http.MethodDelete, binding, ""))
		follow("tenant", "bindings, finalizers", "being deleted in")
		c.diagnoses(in.admin, export, "finalizers", "default/x in "+p.home.path+":tenant waits for")
		c.ok(c.patch(thing, mergePatch, `{"metadata":{"finalizers":null}}`))

		ws = p.boundTenant(c, "doomed", acceptSecrets)
		c.add(ws.url+ownThings, `{apiVersion: things.example/v1, kind: Thing, metadata: {name: x, finalizers: [things.example/backend]}}`)
		c.ok(c.do(http.MethodDelete, p.url()+"/apis/tenancy.kcp.io/v1alpha1/workspaces/doomed", ""))
		await.Equal(c, "doctor to name the deletion", true, func() bool {
			return strings.Contains(c.command(in.admin, "doctor "+export+"--workspace "+p.home.path+":doomed"), "FAIL  workspace    the workspace is being deleted")
		})
		c.ok(c.patch(ws.url+ownThings+"/x", mergePatch, `{"metadata":{"finalizers":null}}`))

		moving := in.workspace(t, "moving", 0)
		p.bindThings(c, in.admin.Host+"/clusters/"+moving.path, "mine", acceptSecrets)
		c.diagnoses(in.admin, export+"--workspace "+moving.path, "", "is not moving")
		finish := moving.stallMove(t, 1)
		c.diagnoses(in.admin, export+"--workspace "+moving.path, "move Moving", "refuses its requests")
		finish()
		c.ok(c.do(http.MethodDelete, in.admin.Host+"/clusters/"+moving.path+apisGroup+"/apibindings/mine", ""))

		_, stop := p.startReplica(c, "first")
		follow("neighbour", "", "replica first of default/things owns it, and is running")
		stop()
		follow("neighbour", "owner", "no replica of default/things is running")
		crash, _ := p.startReplica(c, "second")
		follow("neighbour", "", "replica second of default/things owns it")
		crash()
		follow("neighbour", "owner", "replica second of default/things owns it, but has not renewed its Lease")
	}, fake.WithLoopback())
}

// command returns all that the command prints.
func (c client) command(config *rest.Config, args string) string {
	var out strings.Builder
	cli.Run(c.Context(), cli.Shardwatch, append(strings.Fields(args), "--kubeconfig", example.Kubeconfig(c.T, config)), &out, &out)
	return out.String()
}

// prints runs the command until it prints these lines, apart from the width of the columns.
func (c client) prints(config *rest.Config, args string, want ...string) {
	c.Helper()
	await.Equal(c, args, want, func() (lines []string) {
		for line := range strings.Lines(c.command(config, args)) {
			lines = append(lines, strings.Join(strings.Fields(line), " "))
		}
		return lines
	})
}
