package cli

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
)

var secrets = corev1.SchemeGroupVersion.WithResource("secrets")

const ofExport = " --export root:provider:widgets"

type outcome struct {
	stdout, stderr string
	code           int
}

func run(t *testing.T, command string) outcome {
	var stdout, stderr screen
	code := Run(t.Context(), Shardwatch, strings.Fields(command), &stdout, &stderr)
	return outcome{stdout.String(), stderr.String(), code}
}

// expectRows compares the first columns of a table.
func (o outcome) expectRows(t *testing.T, columns, code int, want ...string) {
	t.Helper()
	var rows []string
	for line := range strings.Lines(o.stdout) {
		cells := strings.Fields(line)
		rows = append(rows, strings.Join(cells[:min(columns, len(cells))], " "))
	}
	if diff := cmp.Diff(want, rows); diff != "" || o.code != code {
		t.Errorf("exit code %d, want %d; stderr %q\n%s", o.code, code, o.stderr, diff)
	}
}

func (o outcome) expectStderr(t *testing.T, want string) {
	t.Helper()
	if !strings.Contains(o.stderr, want) {
		t.Errorf("no %q in %q", want, o.stderr)
	}
}

func withKubeconfig(t *testing.T) world {
	w, kubeconfig := onLoopback(t)
	t.Setenv("KUBECONFIG", kubeconfig)
	return w
}

func TestGetTakesKubectlsArguments(t *testing.T) {
	w := withKubeconfig(t)
	spring := widgets.New("other", "spring")
	spring.SetLabels(map[string]string{"tier": "gold"})
	w.beta.Create(spring)
	gears := []string{"WORKSPACE NAME", "root:alpha gear", "root:beta gear"}
	for _, args := range []string{"widgets", "Widget", "widgets.v1.demo.example", "widget gear", "widget/gear", "--resource widgets", "widgets -n Default", "widgets -o WIDE",
		"widgets --field-selector metadata.name=gear", "widgets -l !tier"} {
		run(t, "get "+args+ofExport).expectRows(t, 2, 0, gears...)
	}
	run(t, "get widgets --all-shards --identity demo.example=root:provider:widgets").expectRows(t, 2, 0, gears...)
	run(t, "get widgets"+ofExport+"/").expectRows(t, 2, 0, gears...)
	run(t, "get widgets"+ofExport).expectStderr(t, "Other namespaces have 1 more")
	run(t, "get widgets -A"+ofExport).expectRows(t, 3, 0, "WORKSPACE NAMESPACE NAME", "root:alpha default gear", "root:beta default gear", "root:beta other spring")
	run(t, "get widgets -A -l tier=gold --no-headers"+ofExport).expectRows(t, 3, 0, "root:beta other spring")
	run(t, "get widgets -A --field-selector metadata.namespace=other --no-headers"+ofExport).expectRows(t, 3, 0, "root:beta other spring")
	for _, workspace := range []string{"root:beta", ":Root:Beta", "root:beta:", "root:beta/", "beta", "beta|other/spring", "https://kcp.example/clusters/root:beta/"} {
		run(t, "get widgets -n other --workspace "+workspace+ofExport).expectRows(t, 2, 0, "WORKSPACE NAME", "root:beta spring")
	}
	run(t, "get widgets -o name"+ofExport).expectRows(t, 1, 0, "widget.demo.example/gear", "widget.demo.example/gear")
	run(t, "get widgets -n other -o jsonpath={.items[*].metadata.name}"+ofExport).expectRows(t, 1, 0, "spring")
	run(t, "get widget gear --workspace root:beta -o jsonpath={.kind}"+ofExport).expectRows(t, 1, 0, "Widget")
	run(t, "get widget spring -n other -o jsonpath={.kind}"+ofExport).expectRows(t, 1, 0, "List")
}

func TestGetNamesWhatIsWrong(t *testing.T) {
	withKubeconfig(t)
	expect(t, Shardwatch, "get"+ofExport, 2, "name exactly one resource")
	expect(t, Shardwatch, "get widgets -o xml"+ofExport, 2, "the formats are table, wide, yaml")
	expect(t, Shardwatch, "get widgets -o jsonpath={"+ofExport, 2, "-o jsonpath")
	expect(t, Shardwatch, "get widgets -l a=b=c"+ofExport, 2, "--selector")
	expect(t, Shardwatch, "get widgets -n ../x"+ofExport, 2, "not the name of a namespace")
	expect(t, Shardwatch, "get widgets --workspace="+ofExport, 2, "give a path")
	expect(t, Shardwatch, "get widgets --workspace root:alpha --workspace root:beta"+ofExport, 2, "more than once")
	expect(t, Shardwatch, "get widgets/"+ofExport, 2, "a name is empty")
	expect(t, Shardwatch, "get widgets -w"+ofExport, 2, "run shardwatch watch")
	expect(t, Shardwatch, "get widget gear -o jsonpath={.spec.size}"+ofExport, 0, "It gets a List")
	expect(t, Shardwatch, "get secrets"+ofExport, 1, "those that it claims")
	expect(t, Shardwatch, "get widgets --workspace root:provider"+ofExport, 1, "root:provider is not among the tenants")
	expect(t, Shardwatch, "get widgetz"+ofExport, 1, "the nearest is widgets.demo.example")
	expect(t, Shardwatch, "get gadgets.v1.demo.example"+ofExport, 1, "no shard serves gadgets")
	expect(t, Shardwatch, "get widgets.v2.demo.example"+ofExport, 1, "check the version")
	expect(t, Shardwatch, "get widget wheel"+ofExport, 1, `widget "wheel" not found`)
	expect(t, Shardwatch, "get widgets --workspace root:bet"+ofExport, 1, "The nearest tenant is root:beta.")
	expect(t, Shardwatch, "get widgets -n empty"+ofExport, 0, "No resources found in the namespace empty. Other namespaces have 2")
	expect(t, Shardwatch, "get widgets --all-shards", 1, "give --identity")
}

func TestGetBlamesNoShardForATenantOrAFlag(t *testing.T) {
	w := withKubeconfig(t)
	w.export.Claim(secrets)
	w.beta.RejectClaim(w.export, secrets)
	move := w.alpha.BeginMove(w.Shard("b"))
	move.Arrive()
	for args, want := range map[string]string{
		"secrets --workspace root:beta":                       "cannot list secrets.v1 in root:beta, on shard b: the permission claim is Rejected",
		"widgets --workspace root:alpha --request-timeout 1s": "its state is Moving",
		"widgets.v2.demo.example --workspace root:beta":       "check the version",
		"widgets --field-selector spec.size=1":                "kcp refuses the request",
	} {
		got := run(t, "get "+args+ofExport)
		if got.expectStderr(t, want); got.code != 1 || strings.Contains(got.stderr, "is missing") {
			t.Errorf("%s: %+v", args, got)
		}
	}
}

func TestAClaimedResourceHasKubectlsShortName(t *testing.T) {
	w := withKubeconfig(t)
	configMaps := corev1.SchemeGroupVersion.WithResource("configmaps")
	w.export.Claim(configMaps)
	w.alpha.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "settings"}})
	run(t, "get cm settings --no-headers"+ofExport).expectRows(t, 2, 0, "root:alpha settings")
}

func TestAHintIsGivenOnlyWhereItHelps(t *testing.T) {
	withKubeconfig(t)
	run(t, "doctor root:alpha"+ofExport).expectStderr(t, "--workspace")
	if got := run(t, "watch widgets root:alpha"+ofExport); got.code != 2 || strings.Contains(got.stderr, "--workspace") {
		t.Errorf("%+v", got)
	}
	if got := run(t, "get widgets -o jsonpath={.items[*].absent}"+ofExport); got != (outcome{}) {
		t.Errorf("%+v", got)
	}
	expect(t, Shardwatch, "workspaces --group default/"+ofExport, 2, "give the namespace and name")
}

func TestASharedParentDoesNotMakeTwoPathsSimilar(t *testing.T) {
	withKubeconfig(t)
	if got := run(t, "get widgets --workspace root:shop"+ofExport); got.code != 1 || strings.Contains(got.stderr, "nearest") {
		t.Errorf("%+v", got)
	}
}

func TestAnEmptyTokenFileIsNamed(t *testing.T) {
	_, kubeconfig := onLoopback(t)
	t.Setenv("KUBECONFIG", edited(t, kubeconfig, func(c *clientcmdapi.Config) {
		for _, user := range c.AuthInfos {
			user.Token, user.TokenFile = "", writeFile(t, "\n")
		}
	}))
	expect(t, Shardwatch, "get widgets"+ofExport, 1, "is empty")
}

func TestTheOnlyExportOfTheKubeconfigsWorkspaceNeedsNoFlag(t *testing.T) {
	w, kubeconfig := onLoopback(t)
	t.Setenv("KUBECONFIG", edited(t, kubeconfig, func(c *clientcmdapi.Config) { c.Clusters["fake"].Server = w.Workspace("root:provider").Config().Host }))
	run(t, "get widgets --no-headers").expectRows(t, 2, 0, "root:alpha gear", "root:beta gear")
	run(t, "workspaces --no-headers").expectRows(t, 2, 0, "root:alpha a", "root:beta b")
	w.Export("root:provider", "gadgets")
	expect(t, Shardwatch, "workspaces", 2, "several APIExports: gadgets, widgets")
}

func TestAMissingShardIsNamedAndTheRestIsPrinted(t *testing.T) {
	for name, fault := range map[string]func(*fake.Shard){
		"down":       func(s *fake.Shard) { s.Down() },
		"hangs":      func(s *fake.Shard) { s.Stall(fake.Only(widgets.GVR)) },
		"refuses":    func(s *fake.Shard) { s.Fail(http.StatusForbidden, fake.Only(widgets.GVR)) },
		"404":        func(s *fake.Shard) { s.Unserve(widgets.GVR, fake.StatusNotFound) },
		"empty list": func(s *fake.Shard) { s.Unserve(widgets.GVR, fake.Silent) },
	} {
		t.Run(name, func(t *testing.T) {
			fault(withKubeconfig(t).Shard("b"))
			got := run(t, "get widgets --no-headers --request-timeout 3s"+ofExport)
			got.expectRows(t, 2, 1, "root:alpha gear")
			got.expectStderr(t, "shard b is missing")
			run(t, "get widgets --no-headers --workspace root:alpha"+ofExport).expectRows(t, 2, 0, "root:alpha gear")
		})
	}
}

func TestGetShowsAMovingWorkspaceOnce(t *testing.T) {
	w := withKubeconfig(t)
	move := w.alpha.BeginMove(w.Shard("b"))
	move.Arrive()
	run(t, "get widgets --no-headers"+ofExport).expectRows(t, 2, 0, "root:alpha gear", "root:beta gear")
	run(t, "workspaces --no-headers"+ofExport).expectRows(t, 4, 0, "root:alpha a,b widgets Moving", "root:beta b widgets Ready")
	move.Leave()
	run(t, "get widgets --no-headers"+ofExport).expectRows(t, 2, 0, "root:alpha gear", "root:beta gear")
}

func TestGetLeavesOutFormerTenantsAndCountsThoseThatHideAResource(t *testing.T) {
	w := withKubeconfig(t)
	w.export.Claim(secrets)
	former := w.Shard("a").Workspace("root:former")
	former.Bind(w.export)
	for _, ws := range []*fake.Workspace{w.alpha, w.beta, former} {
		ws.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "password"}})
	}
	former.Unbind(w.export)
	w.beta.RejectClaim(w.export, secrets)
	got := run(t, "get secrets --no-headers"+ofExport)
	got.expectRows(t, 2, 0, "root:alpha password")
	got.expectStderr(t, "hides some or all secrets: 1")
	run(t, "workspaces"+ofExport).expectRows(t, 5, 0, "WORKSPACE SHARD BINDING STATE CLAIMS", "root:alpha a widgets Ready secrets=Accepted", "root:beta b widgets Ready secrets=Rejected")
	w.Shard("b").Down()
	got = run(t, "workspaces --no-headers"+ofExport)
	got.expectRows(t, 1, 1, "root:alpha")
	got.expectStderr(t, "shard b is missing")
}

func TestGetReadsEveryPage(t *testing.T) {
	w := withKubeconfig(t)
	for n := range 1100 {
		w.alpha.Create(widget(fmt.Sprint("w", n), 1))
	}
	if rows := strings.Count(run(t, "get widgets --no-headers"+ofExport).stdout, "\n"); rows != 1102 {
		t.Errorf("%d rows", rows)
	}
}

func TestATenantsTextCannotActOnATerminal(t *testing.T) {
	w := withKubeconfig(t)
	const hostile = "a\x1b[2J\x07\x08\x7f\u0085\u009b\r\vb"
	obj := widget("odd", 1<<60+1)
	obj.SetLabels(map[string]string{"text": hostile})
	w.alpha.Create(obj)
	binding := w.alpha.Get(shardset.Bindings, "", "widgets")
	binding.SetAnnotations(map[string]string{"kcp.io/path": hostile})
	w.alpha.Update(binding)
	for _, command := range []string{
		"get widgets --show-labels -L text -o wide", "get widgets -o yaml", "get widgets -o json", "get widgets -o jsonpath={..text}", "get widgets -o jsonpath-as-json={..text}",
		"get widgets -o go-template={{.items}}", "workspaces", "workspaces -o yaml", "workspaces -o json", "get widgets --workspace root:x",
	} {
		got := run(t, command+ofExport)
		if text := got.stdout + got.stderr; strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && r != '\n' }) || text == "" {
			t.Errorf("%s: %q", command, text)
		}
	}
	for format, toJSON := range map[string]func([]byte) ([]byte, error){"yaml": yaml.YAMLToJSON, "json": func(text []byte) ([]byte, error) { return text, nil }} {
		var list unstructured.UnstructuredList
		text, err := toJSON([]byte(run(t, "get widget odd -o "+format+ofExport).stdout))
		if err == nil {
			err = json.Unmarshal(text, &list)
		}
		if err != nil || len(list.Items) != 1 || list.Items[0].GetLabels()["text"] != hostile || !cmp.Equal(list.Items[0].Object["spec"], obj.Object["spec"]) {
			t.Errorf("%s has changed the object: %v, %s", format, err, text)
		}
	}
}
