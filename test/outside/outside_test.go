// Package outside_test uses shardwatch as a stranger would: a new module fetches
// it, builds the README's program, and runs that against a fake kcp.
package outside_test

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/mod/module"
	"golang.org/x/mod/zip"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/fake"
)

const (
	checkout   = "../.."
	modulePath = "github.com/shardwatch/shardwatch"
)

func TestTheREADMEsProgramRunsFromAModuleZip(t *testing.T) {
	version, archive := pack(t)
	proxy := t.TempDir()
	files := filepath.Join(proxy, modulePath, "@v", version.Version)
	write(t, files+".zip", archive)
	write(t, files+".mod", read(t, checkout+"/go.mod"))
	write(t, files+".info", fmt.Appendf(nil, `{"Version":%q}`, version.Version))
	runProgram(t, version.Version, "GOPROXY="+fileURL(proxy)+","+downloads(t))
}

func TestTheREADMEsProgramRunsFromAGitURL(t *testing.T) {
	version, archive := pack(t)
	packed, repo := filepath.Join(t.TempDir(), "module.zip"), t.TempDir()
	write(t, packed, archive)
	check(t, zip.Unzip(repo, version, packed))
	git := []string{"GIT_CONFIG_GLOBAL=" + os.DevNull}
	for _, role := range []string{"GIT_AUTHOR", "GIT_COMMITTER"} {
		git = append(git, role+"_NAME=test", role+"_EMAIL=test@example.invalid", role+"_DATE=2026-01-01T00:00:00Z")
	}
	for _, args := range [][]string{{"init"}, {"add", "."}, {"commit", "-m", "The working tree"}} {
		run(t, repo, git, "git", args...)
	}
	runProgram(t, run(t, repo, git, "git", "rev-parse", "HEAD"), "GOPROXY="+downloads(t), "GONOPROXY="+modulePath,
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url."+fileURL(repo)+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+modulePath)
}

// pack zips the working tree. Its version comes from its content, so that the
// module cache never answers with another tree.
func pack(t *testing.T) (version module.Version, archive []byte) {
	t.Helper()
	version = module.Version{Path: modulePath, Version: "v0.0.0"}
	files, err := zip.CheckDir(checkout)
	// The tools that make installs are no part of the module, and may be too large for one.
	names := slices.DeleteFunc(files.Valid, func(name string) bool { return strings.HasPrefix(name, checkout+"/bin/") })
	if len(names) == 0 {
		t.Fatalf("no files in the checkout: %v", err)
	}
	tree, sum := t.TempDir(), sha256.New()
	for _, name := range names {
		content := read(t, name)
		write(t, filepath.Join(tree, strings.TrimPrefix(name, checkout)), content)
		_, _ = fmt.Fprintf(sum, "%s %q", name, content) // A hash takes every write.
	}
	version.Version = fmt.Sprintf("v0.0.0-tree%x", sum.Sum(nil)[:8])
	var packed bytes.Buffer
	check(t, zip.CreateFromDir(&packed, version, tree))
	return version, packed.Bytes()
}

// downloads is the module cache as a proxy, so that nothing leaves the machine.
func downloads(t *testing.T) string {
	t.Helper()
	run(t, checkout, nil, "go", "mod", "download")
	return fileURL(filepath.Join(run(t, checkout, nil, "go", "env", "GOMODCACHE"), "cache", "download"))
}

func runProgram(t *testing.T, version string, env ...string) {
	t.Helper()
	program := regexp.MustCompile("(?s)```go\n(package main\n.*?)```").FindSubmatch(read(t, checkout+"/README.md"))
	if program == nil {
		t.Fatal("the README has no program")
	}
	dir := t.TempDir()
	write(t, dir+"/main.go", program[1])
	// The dependencies are verified by these sums. No checksum database knows the tree just packed.
	write(t, dir+"/go.sum", read(t, checkout+"/go.sum"))
	env = append(env, "GONOSUMDB="+modulePath, "GOWORK=off")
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
