//go:build !race

// Package outside_test uses a release of shardwatch as its users do: from a new module,
// with the code in the README and the tutorial. That code runs in other processes, so the
// race detector would have nothing to see.
package outside_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/mod/modfile"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/test/internal/await"
)

func TestAReleaseWorksFromAModuleZip(t *testing.T) {
	r := newRelease(t, "zip")
	useRelease(t, r, r.fromZip(t))
	t.Run("the tutorial works", func(t *testing.T) { followTutorial(t, newModule(t, r, r.fromZip(t), "")) })
}

func TestAReleaseWorksFromAGitURL(t *testing.T) {
	r := newRelease(t, "git")
	useRelease(t, r, r.fromGit(t))
}

func useRelease(t *testing.T, r release, env []string) {
	t.Run("the README's controller runs", func(t *testing.T) { runREADME(t, newModule(t, r, env, "")) })
	t.Run("the command installs", func(t *testing.T) { installCommand(t, r, newModule(t, r, env, "")) })
	t.Run("multicluster can be imported", func(t *testing.T) { importProvider(t, r, newModule(t, r, env, "/multicluster")) })
}

// userModule is a new module that requires one of the release's.
type userModule struct {
	dir string
	env []string
}

func newModule(t *testing.T, r release, env []string, suffix string) userModule {
	t.Helper()
	m := userModule{t.TempDir(), append([]string{"GOWORK=off"}, env...)}
	write(t, m.dir+"/go.sum", r.sums)
	m.runGo(t, "mod", "init", "user.example/controller")
	m.runGo(t, "get", modulePath+suffix+"@"+r.version)
	return m
}

func (m userModule) runGo(t *testing.T, args ...string) string {
	t.Helper()
	return run(t, m.dir, m.env, "go", args...)
}

// newKCP has a widget on each of three shards.
func newKCP(t *testing.T) (kubeconfig string, ready func() int) {
	t.Helper()
	widgets := fake.Resource{GVR: schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"}, Kind: "Widget"}
	k := fake.New(t, fake.WithShards("a", "b", "c"), fake.WithLoopback())
	export := k.Export("root:provider", "widgets", widgets)
	var workspaces []*fake.Workspace
	for _, shard := range k.Shards() {
		ws := shard.Workspace("root:on-" + shard.Name())
		ws.Bind(export)
		ws.Create(widgets.New("default", "x"))
		workspaces = append(workspaces, ws)
	}
	kubeconfig = filepath.Join(t.TempDir(), "kubeconfig")
	k.WriteKubeconfig(kubeconfig)
	return kubeconfig, func() (n int) {
		for _, ws := range workspaces {
			if ready, _, _ := unstructured.NestedBool(ws.Get(widgets.GVR, "default", "x").Object, "status", "ready"); ready {
				n++
			}
		}
		return n
	}
}

func runREADME(t *testing.T, m userModule) {
	program := read(t, checkout+"/examples/minimal/main.go")
	if _, code, _ := bytes.Cut(program, []byte("\n)\n\n")); len(code) == 0 || !bytes.Contains(read(t, checkout+"/README.md"), code) {
		t.Error("the README does not show the code of examples/minimal")
	}
	write(t, m.dir+"/main.go", program)
	m.runGo(t, "build", "-mod=mod", "-o", "program", ".")

	kubeconfig, ready := newKCP(t)
	cmd := exec.CommandContext(t.Context(), m.dir+"/program")
	cmd.Env, cmd.Stderr = append(os.Environ(), "KUBECONFIG="+kubeconfig), t.Output()
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The test's context has killed it.
	await.Equal(t, "the widgets that are ready", 3, ready)
}

// installCommand installs from inside a module, since only a go.sum can verify a release that
// is not public. With @VERSION, the go command also refuses a go.mod that replaces or excludes.
func installCommand(t *testing.T, r release, m userModule) {
	goMod, err := modfile.Parse("go.mod", read(t, r.repo+"/go.mod"), nil)
	if check(t, err); len(goMod.Replace)+len(goMod.Exclude) > 0 {
		t.Error("go.mod replaces or excludes a module")
	}
	bin := t.TempDir()
	m.env = append(m.env, "GOBIN="+bin)
	m.runGo(t, "install", "-mod=mod", modulePath+"/cmd/shardwatch", modulePath+"/cmd/kubectl-shardwatch")
	kubeconfig, _ := newKCP(t)
	for _, name := range []string{"shardwatch", "kubectl-shardwatch"} {
		if got := run(t, bin, nil, filepath.Join(bin, name), "version"); !strings.Contains(got, r.version) {
			t.Errorf("%s version printed %q, want %s", name, got, r.version)
		}
		got := run(t, bin, []string{"KUBECONFIG=" + kubeconfig}, filepath.Join(bin, name), "doctor", "--export", "root:provider:widgets")
		if strings.Count(got, "1 object") != 3 {
			t.Errorf("%s doctor did not find a widget on each shard:\n%s", name, got)
		}
	}
}

func importProvider(t *testing.T, r release, m userModule) {
	check(t, os.CopyFS(m.dir+"/reconciler", os.DirFS(checkout+"/multicluster/examples/reconciler")))
	m.runGo(t, "run", "-mod=mod", "./reconciler")
	if got := m.runGo(t, "list", "-m", "-f", "{{.Version}}", modulePath); got != r.version {
		t.Errorf("multicluster %s brings in shardwatch %s", r.version, got)
	}
}

func run(t *testing.T, dir string, env []string, name string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), env...), t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, out)
	}
	return strings.TrimSpace(string(out))
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	return content
}

func write(t *testing.T, path string, content []byte) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, content, 0o644))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
