package conformance

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shardwatch/shardwatch/fake"
)

func TestKubectlWorksOnTheFakeWithNoExtraFlag(t *testing.T) {
	program, err := exec.LookPath("kubectl")
	if err != nil {
		t.Skip("kubectl is not on the PATH")
	}
	home, k := t.TempDir(), fake.New(t, fake.WithLoopback())
	k.WriteKubeconfig(filepath.Join(home, "config"))
	shape := func(spec string) string {
		return "apiVersion: shapes.example/v1\nkind: Shape\nmetadata: {name: square}\nspec: " + spec
	}
	// A comment keeps kubectl from reading YAML that starts with a brace as JSON.
	documents := func(texts ...string) string { return "# YAML\n" + strings.Join(texts, "\n---\n") }
	for _, step := range []struct{ args, input, want string }{
		{"apply -f -", documents(`{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {name: team}}`), "team created"},
		{"wait --for=jsonpath={.status.phase}=Ready ws/team", "", "condition met"},
		{"get ws", "", "Ready"},
		{"apply -f -", documents(shapeExport, shapeSchema, fmt.Sprintf(shapeBinding, "root")), "apibinding.apis.kcp.io/shapes created"},
		{"apply -f -", documents(shapeExport, shapeSchema), "apiexport.apis.kcp.io/shapes unchanged"},
		{"wait --for=condition=Ready apibinding/shapes", "", "condition met"},
		{"apply -f -", shape("{size: 1, sise: 2}"), `unknown field "spec.sise"`},
		{"apply -f -", shape("{size: 2, limit: 1}"), "size is over the limit"},
		{"apply -f -", shape("{size: 1}"), "square created"},
		{"apply -f -", shape("{size: 1, colour: green}"), "square configured"},
		{"apply --server-side -f -", shape("{size: 1, colour: green}"), "square serverside-applied"},
		{"get sh", "", "square   green"},
		{"scale --replicas 3 shape/square", "", "scaled"},
		{"describe shape square", "", "Size:    3"},
		{"explain shapes.spec.size", "", "How large the shape is."},
		{"explain configmap.data", "", "Data contains the configuration data"},
		{"explain apiexport.spec", "", "permissionClaims"},
		{"apply -f -", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: x}\ndata: {a: b}", "x created"},
		{"apply -f -", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: x}\ndata: {c: d}", "x configured"},
		{"describe cm x", "", "c:\n----\nd"},
		{"describe namespace default", "", "Active"},
		{"delete shape square", "", "deleted"},
	} {
		command := exec.CommandContext(t.Context(), program, strings.Fields(step.args)...)
		command.Env = append(os.Environ(), "HOME="+home, "KUBECONFIG="+filepath.Join(home, "config"))
		command.Stdin = strings.NewReader(step.input)
		if output, err := command.CombinedOutput(); !strings.Contains(string(output), step.want) || strings.Contains(strings.ToLower(string(output)), "warning") {
			t.Errorf("kubectl %s: want %q and no warning, got %v:\n%s", step.args, step.want, err, output)
		}
	}
}
