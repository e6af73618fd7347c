package doctor

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/internal/cli/target"
	"github.com/shardwatch/shardwatch/internal/cli/terminal"
)

// These tests have the faults that only the fake can show. The mistakes that can be made on a
// real kcp too are in test/conformance.

var (
	widgets = fake.Resource{GVR: schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"}, Kind: "Widget"}
	secrets = corev1.SchemeGroupVersion.WithResource("secrets")
)

type world struct {
	*testing.T
	kcp         *fake.KCP
	export      *fake.Export
	root, b     *fake.Shard
	alpha, beta *fake.Workspace
	config      *rest.Config
	subject     Subject
}

func inWorld(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		k := fake.New(t, fake.WithShards("root", "a", "b"))
		w := &world{
			T: t, kcp: k, export: k.Export("root:provider", "widgets", widgets), root: k.Shard("root"), b: k.Shard("b"),
			alpha: k.Shard("a").Workspace("root:alpha"), beta: k.Shard("b").Workspace("root:beta"), config: k.Config(),
		}
		w.export.Claim(secrets)
		w.alpha.Bind(w.export)
		w.beta.Bind(w.export)
		w.alpha.Create(widgets.New("default", "gear"))
		test(w)
	})
}

// examine also checks what holds for every run.
func (w *world) examine(args ...string) (Report, string) {
	w.Helper()
	var flags target.Flags
	set := pflag.NewFlagSet("", pflag.PanicOnError)
	flags.AddTo(set)
	if !slices.Contains(args, "--all-shards") {
		args = append(args, "--export=root:provider:widgets")
	}
	_ = set.Parse(args)
	w.subject.Target = must(flags.Parse())
	began, earlier := time.Now(), len(w.kcp.Requests())
	report := examine(w.Context(), w.subject, func() (target.Login, error) { return target.Login{Config: w.config}, nil })
	if took := time.Since(began); took >= 30*time.Second {
		w.Errorf("it took %v of virtual time", took)
	}
	for _, r := range w.kcp.Requests()[earlier:] {
		if !slices.Contains([]string{"get", "list", "watch"}, r.Verb) && r.Resource.Resource != "leases" { // A test's replicas write those.
			w.Errorf("it did not only read: %v", r)
		}
	}
	var text strings.Builder
	if err := report.WriteText(&text, terminal.Palette{}); err != nil {
		w.Fatal(err)
	}
	if encoded, err := json.Marshal(report); err != nil || strings.Contains(text.String()+string(encoded), w.config.BearerToken) {
		w.Errorf("the token is in the output, or: %v", err)
	}
	return report, text.String()
}

func failures(r Report) (all []string) {
	for _, c := range r.Checks {
		if c.Result == Failed {
			all = append(all, strings.Join(strings.Fields(fmt.Sprint(c.Shard, " ", c.Name, " ", c.Reason)), " "))
		}
	}
	return slices.Compact(all)
}

func TestTheChecklistCanBeReadAtAGlance(t *testing.T) {
	inWorld(t, func(w *world) {
		w.beta.RejectClaim(w.export, secrets)
		_, got := w.examine()
		want := `ok    kubeconfig   ` + w.config.Host + `
ok    export       root:provider:widgets has widgets.demo.example, and claims secrets
ok    slice        root:provider:widgets has 2 endpoints

Shard a
ok    address      ` + w.export.URL(w.kcp.Shard("a")) + `
ok    tls, credentials, rights
ok    bindings     1 workspace
ok    claims       all accepted
ok    snapshot     secrets.v1: 0 objects
ok    snapshot     widgets.v1.demo.example: 1 object

Shard b
ok    address      ` + w.export.URL(w.b) + `
ok    tls, credentials, rights
ok    bindings     1 workspace
note  claims       secrets: rejected in root:beta (ClaimNotAccepted)
             Fix:  The workspace's owner must accept the permission claim in the APIBinding.
ok    snapshot     secrets.v1: 0 objects
ok    snapshot     widgets.v1.demo.example: 0 objects

skip  replicas     root:provider has no Leases of replicas, so it is not known whether the controller runs

No check failed, but see 1 note above.
doctor cannot see a refused write or a reconcile that fails. The controller's status page and log name those.
`
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	})
}

func TestEachFaultIsNamedInTime(t *testing.T) {
	html := func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { fmt.Fprint(w, "<html>Log in") }
	for name, test := range map[string]struct {
		arrange func(*world)
		want    []string
	}{
		"none":                       {func(*world) {}, nil},
		"a first watch is throttled": {func(w *world) { w.b.Fail(429, fake.Only(widgets.GVR), fake.Times(3)) }, nil},
		"the server is down":         {func(w *world) { w.root.Down() }, []string{"server Unreachable"}},
		"the server hangs":           {func(w *world) { w.root.Stall() }, []string{"server Unreachable"}},
		"a login page":               {func(w *world) { w.root.Intercept(html) }, []string{"server BadAnswer"}},
		"a shard is down":            {func(w *world) { w.b.Down() }, []string{"b address Unreachable"}},
		"a shard hangs":              {func(w *world) { w.b.Stall() }, []string{"b address Unreachable"}},
		"a shard's watches hang":     {func(w *world) { w.b.Stall(fake.Verbs("watch")) }, []string{"b rights Unreachable"}},
		"a shard refuses the user":   {func(w *world) { w.b.Fail(401) }, []string{"b credentials Unauthorized"}},
		"a gateway has no route":     {func(w *world) { w.b.Fail(404) }, []string{"b address GatewayNotFound"}},
		"one resource fails":         {func(w *world) { w.b.Fail(500, fake.Only(widgets.GVR)) }, []string{"b snapshot ServerError"}},
		"one resource hangs":         {func(w *world) { w.b.Stall(fake.Only(widgets.GVR)) }, []string{"b snapshot Unreachable"}},
		"a resource is not served":   {func(w *world) { w.b.Unserve(widgets.GVR, fake.StatusNotFound) }, []string{"b resource NotServedYet"}},
		"no version is served":       {func(w *world) { w.export.SetServed(widgets.GVR, false) }, []string{"a resource NotInExport", "b resource NotInExport", "schema"}},
		"a binding is not ready":     {func(w *world) { w.b.Workspace("root:late").BeginBind(w.export) }, nil},
		"all is slow": {func(w *world) {
			for _, s := range w.kcp.Shards() {
				s.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
					select {
					case <-time.After(5500 * time.Millisecond):
						next.ServeHTTP(w, r)
					case <-r.Context().Done():
					}
				})
			}
		}, []string{"server Unreachable"}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				test.arrange(w)
				report, text := w.examine()
				if diff := cmp.Diff(test.want, failures(report)); diff != "" || report.OK != (test.want == nil) {
					t.Errorf("%s\n%s", diff, text)
				}
			})
		})
	}
}

func TestAClaimOnAnotherResourceIsNoProblem(t *testing.T) {
	inWorld(t, func(w *world) {
		w.beta.RejectClaim(w.export, secrets)
		if report, text := w.examine("--resource=Widget"); !report.OK || strings.Contains(text, "rejected") {
			t.Error(text)
		}
	})
}

func TestOnlyJSONHasEveryWorkspace(t *testing.T) {
	inWorld(t, func(w *world) {
		for n := range 8 {
			ws := w.b.Workspace(fmt.Sprint("root:w", n))
			ws.Bind(w.export)
			ws.RejectClaim(w.export, secrets)
		}
		report, text := w.examine()
		at := slices.IndexFunc(report.Checks, func(c Check) bool { return c.Result == Note })
		if !strings.Contains(text, "root:w4 and 3 more") || len(report.Checks[at].Workspaces) != 8 {
			t.Errorf("%v in\n%s", report.Checks[at], text)
		}
	})
}

func TestAServersTextStaysText(t *testing.T) {
	inWorld(t, func(w *world) {
		w.b.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			http.Error(w, "odd\x1b[2J\nok    all", http.StatusInternalServerError)
		})
		if _, text := w.examine(); !strings.Contains(text, "odd") || strings.Contains(text, "\x1b") || strings.Contains(text, "\nok    all") {
			t.Errorf("%q", text)
		}
	})
}

func TestAShardThatHidesItsWorkspacesIsNamed(t *testing.T) {
	inWorld(t, func(w *world) {
		w.b.Fail(http.StatusForbidden, fake.Only(schema.GroupVersionResource{Group: "core.kcp.io", Version: "v1alpha1", Resource: "logicalclusters"}))
		report, text := w.examine("--all-shards", "--resource=secrets")
		if diff := cmp.Diff([]string{"b workspaces Forbidden"}, failures(report)); diff != "" || !strings.Contains(text, "cannot watch which workspaces the shard has") {
			t.Errorf("%s\n%s", diff, text)
		}
	})
}
