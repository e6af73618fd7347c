package conformance

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/internal/cli"
	"github.com/shardwatch/shardwatch/internal/cli/doctor"
	"github.com/shardwatch/shardwatch/internal/cli/terminal"
	"github.com/shardwatch/shardwatch/test/internal/await"
	"github.com/shardwatch/shardwatch/test/internal/example"
)

// diagnoses runs doctor until its failed checks are those wanted, as "name reason", and its
// text has each of the phrases. kcp takes a moment to act on what a test has set up.
func (c client) diagnoses(config *rest.Config, args, want string, phrases ...string) {
	c.Helper()
	kubeconfig := example.Kubeconfig(c.T, config)
	var text strings.Builder
	await.Equal(c, "doctor "+args, want, func() string {
		var stdout, stderr strings.Builder
		code := cli.Run(c.Context(), cli.Shardwatch, append([]string{"doctor", "-o=json", "--kubeconfig", kubeconfig}, strings.Fields(args)...), &stdout, &stderr)
		var report doctor.Report
		if err := json.Unmarshal([]byte(stdout.String()), &report); err != nil || report.OK != (code == 0) {
			c.Fatalf("exit code %d: %s%s", code, &stdout, &stderr)
		}
		var failed []string
		for _, check := range report.Checks {
			if check.Result == doctor.Failed {
				failed = append(failed, strings.TrimSpace(fmt.Sprint(check.Name, " ", check.Reason)))
			}
		}
		text.Reset()
		c.check(report.WriteText(&text, terminal.Palette{}))
		if got := strings.Join(slices.Compact(failed), ", "); got != want || slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(text.String(), p) }) {
			return fmt.Sprintf("%s, with %q to be in:\n%s", got, phrases, &text)
		}
		return want
	})
	c.Logf("doctor %s\n%s", args, &text)
}

func TestDoctorNamesEachMistake(t *testing.T) {
	onEachKCP(t, func(t *testing.T, in installation) {
		p, c := provider{in, in.workspace(t, "patient", 0)}, newClient(t, in.admin)
		p.install(c, "api.yaml")
		export, slices := "--export "+p.home.path+":databases ", p.url()+"/apis/apis.kcp.io/v1alpha1/apiexportendpointslices"
		changed := func(change func(*rest.Config)) *rest.Config {
			config := rest.CopyConfig(in.admin)
			change(config)
			return config
		}
		c.diagnoses(in.admin, export, "slice NotBound", "no workspace binds the export")

		const claims = `[{resource: secrets, verbs: [get, list, watch, create, patch, delete], state: %s, selector: {matchAll: true}},
  {resource: events, verbs: [create, patch], state: Accepted, selector: {matchAll: true}}]`
		ws := p.newTenant(c, "tenant", "root", "universal", "Ready")
		binding := ws.url + apisGroup + "/apibindings/mine"
		c.add(ws.url+apisGroup+"/apibindings", `{apiVersion: apis.kcp.io/v1alpha2, kind: APIBinding, metadata: {name: mine},
  spec: {reference: {export: {path: %q, name: databases}}}}`, p.home.path)
		c.diagnoses(in.admin, export, "", "note  claims       secrets: not accepted in "+p.home.path+":tenant")
		c.ok(c.patch(binding, mergePatch, c.asJSON(`{spec: {permissionClaims: `+claims+`}}`, "Rejected")))
		c.diagnoses(in.admin, export+"--resource Secret", "", "note  claims       secrets: rejected in")
		c.ok(c.patch(binding, mergePatch, c.asJSON(`{spec: {permissionClaims: `+claims+`}}`, "Accepted")))
		c.diagnoses(in.admin, export, "", "Shard shard-1", "databases.v1.demo.example: 0 objects", "secrets.v1: ")

		c.diagnoses(in.admin, export+"--context tset", "kubeconfig", `no context "tset"; it has test`)
		c.diagnoses(in.admin, export+"--server https://127.0.0.1:1", "server Unreachable")
		c.diagnoses(changed(func(c *rest.Config) { c.CAData, c.CAFile, c.Insecure = nil, "", false }), export, "server BadCertificate")
		c.diagnoses(changed(func(c *rest.Config) {
			c.TLSClientConfig, c.BearerToken = rest.AnonymousClientConfig(c).TLSClientConfig, "expired"
		}), export, "server Unauthorized")
		c.diagnoses(in.admin, "--export "+p.home.path+":databses", "export", "The nearest is "+p.home.path+":databases.")
		c.diagnoses(in.admin, "--export "+p.home.path+":tennant:databases", "workspace", "The nearest is "+p.home.path+":tenant.")
		c.diagnoses(in.admin, "--export "+p.home.path+":tenant:databases", "export", "the export is "+p.home.path+":databases.")
		c.diagnoses(in.admin, "--export "+p.home.path+":tenant", "export", "is a workspace")
		c.diagnoses(in.admin, export+"--server "+strings.TrimPrefix(in.admin.Host, "https://"), "")
		c.diagnoses(in.admin, export+"--resource databses.demo.example", "resource NotInExport", "the nearest is databases.demo.example")
		c.diagnoses(in.admin, export+"--resource databases.v2.demo.example", "resource WrongVersion", "offered in v1")

		const rbac = "/apis/rbac.authorization.k8s.io/v1"
		user := in.user("limited")
		grant := func(name, rule string) {
			c.add(p.url()+rbac+"/clusterroles", `{metadata: {name: %s}, rules: [%s]}`, name, rule)
			c.add(p.url()+rbac+"/clusterrolebindings", `{metadata: {name: %s}, roleRef: {kind: ClusterRole, name: %[1]s}, subjects: [{kind: User, name: limited}]}`, name)
		}
		c.diagnoses(user, export, "workspace Forbidden", "verbs: [access]")
		grant("access", `{verbs: [access], nonResourceURLs: [/]}`)
		c.diagnoses(in.admin, export+"--as limited", "slice Forbidden", "resources: [apiexportendpointslices]")
		grant("slice", `{verbs: [list, watch], apiGroups: [apis.kcp.io], resources: [apiexportendpointslices], resourceNames: [databases]}`)
		c.diagnoses(user, export, "rights Forbidden", "resources: [apiexports/content]", "verbs: [list, watch]")
		grant("list", `{verbs: [list], apiGroups: [apis.kcp.io], resources: [apiexports/content]}`)
		c.diagnoses(user, export, "rights Forbidden", "verbs: [watch]")
		grant("watch", `{verbs: [watch], apiGroups: [apis.kcp.io], resources: [apiexports/content]}`)
		c.diagnoses(user, export, "", "databases.v1.demo.example: 0 objects", "secrets.v1: ")
		c.diagnoses(user, "--shard "+p.shards[1], "rights Forbidden", "system:masters")

		p.deadShard(t, p.home, "databases")
		c.diagnoses(in.admin, export, "address Unreachable", "no Shard has this URL", "kubectl edit")

		// kcp makes such a slice too, but for every real shard that has a binding.
		c.add(p.url()+"/apis/topology.kcp.io/v1alpha1/partitions", `{apiVersion: topology.kcp.io/v1alpha1, kind: Partition, metadata: {name: far}, spec: {selector: {matchLabels: {name: shard-2}}}}`)
		c.add(slices, `{apiVersion: apis.kcp.io/v1alpha1, kind: APIExportEndpointSlice, metadata: {name: far}, spec: {export: {name: databases}, partition: far}}`)
		c.ok(c.patch(slices+"/far/status", mergePatch, c.asJSON(`{status: {shardSelector: name=shard-2, endpoints: [{url: %q}]}}`, strings.Replace(p.virtual(), "/things", "/databases", 1))))
		c.diagnoses(in.admin, "--export "+p.home.path+":far", "partition", "do not match name=shard-2: shard-1")
		c.ok(c.do(http.MethodDelete, slices+"/far", ""))

		direct := "--shard " + p.shards[1] + " --resource databases.v1.demo.example "
		c.diagnoses(in.master(t), direct, "identity MissingIdentity", "bound from "+p.home.path+":databases")
		c.diagnoses(in.master(t), direct+"--identity demo.example="+in.identity[widgets], "identity NotBound", "nowhere with this identity")
		c.diagnoses(in.master(t), direct+"--identity demo.example="+p.home.path+":databases", "")
		c.diagnoses(in.master(t), "--shard "+p.shards[1]+" --resource Database --identity demo.example="+p.home.path+":databases", "", "databases.v1.demo.example: 0 objects")
	}, fake.WithLoopback())
}
