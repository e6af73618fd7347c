// Package outside_test uses shardwatch as a stranger would: a new module fetches
// it, builds the README's program, and runs that against a fake kcp.
package outside_test

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/mod/module"
	"golang.org/x/mod/sumdb/dirhash"
	"golang.org/x/mod/zip"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/fake"
)

const (
	checkout   = "../.."
	modulePath = "github.com/shardwatch/shardwatch"
)

func TestTheREADMEsProgramRunsFromAModuleZip(t *testing.T) {
	tree := copyTree(t)
	// The version comes from the content, so that the module cache never answers with another tree.
	sum, err := dirhash.HashDir(tree, "", dirhash.Hash1)
	check(t, err)
	version := fmt.Sprintf("v0.0.0-tree%.8x", sha256.Sum256([]byte(sum)))

	var packed bytes.Buffer
	check(t, zip.CreateFromDir(&packed, module.Version{Path: modulePath, Version: version}, tree))
	proxy := t.TempDir()
	files := filepath.Join(proxy, modulePath, "@v", version)
	write(t, files+".zip", packed.Bytes())
	write(t, files+".mod", read(t, tree+"/go.mod"))
	write(t, files+".info", fmt.Appendf(nil, `{"Version":%q}`, version))
	runProgram(t, version, sums(t, tree, version), "GOPROXY="+fileURL(proxy)+","+downloads(t))
}

func TestTheREADMEsProgramRunsFromAGitURL(t *testing.T) {
	tree, repo := copyTree(t), t.TempDir()
	committed := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	git := []string{"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_DIR=" + repo, "GIT_WORK_TREE=" + tree}
	for _, role := range []string{"GIT_AUTHOR", "GIT_COMMITTER"} {
		git = append(git, role+"_NAME=test", role+"_EMAIL=test@example.invalid", role+"_DATE="+committed.Format(time.RFC3339))
	}
	for _, args := range [][]string{{"init"}, {"add", "--force", "."}, {"commit", "-m", "The working tree"}} {
		run(t, tree, git, "git", args...)
	}
	version := module.PseudoVersion("", "", committed, run(t, tree, git, "git", "rev-parse", "HEAD")[:12])
	runProgram(t, version, sums(t, tree, version), "GOPROXY="+downloads(t), "GONOPROXY="+modulePath,
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url."+fileURL(repo)+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+modulePath)
}

// copyTree copies the root module's files, as they are in the working tree.
func copyTree(t *testing.T) string {
	t.Helper()
	// The error may be only that the tools in bin, which are left out, are too large.
	files, err := zip.CheckDir(checkout)
	if len(files.Valid) == 0 {
		t.Fatalf("no files in the checkout: %v", err)
	}
	tree := t.TempDir()
	for _, path := range files.Valid {
		if name := strings.TrimPrefix(path, checkout); !strings.HasPrefix(name, "/bin/") {
			write(t, tree+name, read(t, path))
		}
	}
	return tree
}

// sums returns a go.sum for a tree and its dependencies, against which the go
// command verifies what it fetches.
func sums(t *testing.T, tree, version string) []byte {
	t.Helper()
	whole, err := dirhash.HashDir(tree, modulePath+"@"+version, dirhash.Hash1)
	check(t, err)
	goMod, err := dirhash.Hash1([]string{"go.mod"}, func(string) (io.ReadCloser, error) { return os.Open(tree + "/go.mod") })
	check(t, err)
	return fmt.Appendf(read(t, tree+"/go.sum"), "%[1]s %[2]s %[3]s\n%[1]s %[2]s/go.mod %[4]s\n", modulePath, version, whole, goMod)
}

// downloads is the module cache as a proxy, so that nothing leaves the machine.
func downloads(t *testing.T) string {
	t.Helper()
	run(t, checkout, nil, "go", "mod", "download")
	return fileURL(filepath.Join(run(t, checkout, nil, "go", "env", "GOMODCACHE"), "cache", "download"))
}

func runProgram(t *testing.T, version string, sums []byte, env ...string) {
	t.Helper()
	program := regexp.MustCompile("(?s)```go\n(package main\n.*?)```").FindSubmatch(read(t, checkout+"/README.md"))
	if program == nil {
		t.Fatal("the README has no program")
	}
	dir := t.TempDir()
	write(t, dir+"/main.go", program[1])
	write(t, dir+"/go.sum", sums)
	env = append(env, "GOWORK=off")
	run(t, dir, env, "go", "mod", "init", "stranger.example/controller")
	run(t, dir, env, "go", "get", modulePath+"/informer@"+version)
	run(t, dir, env, "go", "build", "-mod=mod", "-o", "program", ".")

	widgets := fake.Resource{GVR: schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"}, Kind: "Widget"}
	k := fake.New(t, fake.WithShards("a", "b", "c"), fake.WithLoopback())
	export := k.Export("root:provider", "widgets", widgets)
	for _, shard := range k.Shards() {
		ws := shard.Workspace("root:on-" + shard.Name())
		ws.Bind(export)
		ws.Create(widgets.New("default", "x"))
	}
	k.WriteKubeconfig(dir + "/kubeconfig")

	cmd := exec.CommandContext(t.Context(), dir+"/program")
	cmd.Env, cmd.Stderr = append(os.Environ(), "KUBECONFIG="+dir+"/kubeconfig"), t.Output()
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The test's context has killed it.
	var got []string
	for lines := bufio.NewScanner(out); len(got) < 3 && lines.Scan(); {
		got = append(got, lines.Text())
	}
	if slices.Sort(got); !slices.Equal(got, []string{"on-a x", "on-b x", "on-c x"}) {
		t.Errorf("the program printed %q", got)
	}
}

func run(t *testing.T, dir string, env []string, name string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), env...), t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v", cmd, err)
	}
	return strings.TrimSpace(string(out))
}

func fileURL(path string) string { return (&url.URL{Scheme: "file", Path: path}).String() }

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
