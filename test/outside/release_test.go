//go:build !race

package outside_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/mod/module"
	"golang.org/x/mod/sumdb/dirhash"
	"golang.org/x/mod/zip"
)

const (
	checkout   = "../.."
	modulePath = "github.com/shardwatch/shardwatch"
)

// release is the working tree, released in a temporary repository.
type release struct {
	version, repo string
	// proxy is a directory with the zips of both modules.
	proxy string
	// sums is a go.sum for them and their dependencies. The go command verifies against it what it fetches.
	sums []byte
}

// newRelease follows CONTRIBUTING.md. The version comes from the name and the content,
// so that the module cache never answers with another tree.
func newRelease(t *testing.T, name string) release {
	t.Helper()
	r := release{repo: t.TempDir(), proxy: t.TempDir()}
	for file := range strings.SplitSeq(run(t, checkout, nil, "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"), "\x00") {
		if info, err := os.Stat(filepath.Join(checkout, file)); err == nil && !info.IsDir() {
			write(t, filepath.Join(r.repo, file), read(t, filepath.Join(checkout, file)))
		}
	}
	content, err := dirhash.HashDir(r.repo, "", dirhash.Hash1)
	check(t, err)
	r.version = fmt.Sprintf("v0.0.0-%s%.8x", name, sha256.Sum256([]byte(content)))

	env := []string{"GIT_CONFIG_GLOBAL=" + os.DevNull, "VERSION=" + r.version}
	for _, role := range []string{"GIT_AUTHOR", "GIT_COMMITTER"} {
		env = append(env, role+"_NAME=test", role+"_EMAIL=test@example.invalid", role+"_DATE=2026-01-01T00:00:00Z")
	}
	steps := regexp.MustCompile("(?s)## Releasing.*?```sh\n(.*?)```").FindSubmatch(read(t, checkout+"/CONTRIBUTING.md"))
	if steps == nil {
		t.Fatal("CONTRIBUTING.md has no release steps")
	}
	run(t, r.repo, env, "sh", "-ec", "git init --quiet; git add .; git commit --message 'The working tree'\n"+string(steps[1]))
	r.pack(t, "")
	r.pack(t, "multicluster")
	return r
}

// pack makes a module's zip from its tag, as a module proxy does.
func (r *release) pack(t *testing.T, dir string) {
	t.Helper()
	m := module.Version{Path: path.Join(modulePath, dir), Version: r.version}
	var packed bytes.Buffer
	check(t, zip.CreateFromVCS(&packed, m, r.repo, path.Join(dir, r.version), dir))
	files := filepath.Join(r.proxy, m.Path, "@v", r.version)
	write(t, files+".zip", packed.Bytes())
	write(t, files+".mod", read(t, filepath.Join(r.repo, dir, "go.mod")))
	write(t, files+".info", fmt.Appendf(nil, `{"Version":%q}`, r.version))

	whole, err := dirhash.HashZip(files+".zip", dirhash.Hash1)
	check(t, err)
	goMod, err := dirhash.Hash1([]string{"go.mod"}, func(string) (io.ReadCloser, error) { return os.Open(files + ".mod") })
	check(t, err)
	r.sums = append(r.sums, read(t, filepath.Join(r.repo, dir, "go.sum"))...)
	r.sums = fmt.Appendf(r.sums, "%[1]s %[2]s %[3]s\n%[1]s %[2]s/go.mod %[4]s\n", m.Path, r.version, whole, goMod)
}

// fromZip is the environment in which the go command fetches the release from a proxy.
func (r release) fromZip(t *testing.T) []string {
	t.Helper()
	return []string{"GOPROXY=" + fileURL(r.proxy) + "," + downloads(t)}
}

// fromGit is the environment in which it clones the repository.
func (r release) fromGit(t *testing.T) []string {
	t.Helper()
	return []string{
		"GOPROXY=" + downloads(t), "GONOPROXY=" + modulePath,
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url." + fileURL(r.repo) + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + modulePath,
	}
}

// downloads is the module cache as a proxy, so that nothing leaves the machine.
func downloads(t *testing.T) string {
	t.Helper()
	run(t, checkout, nil, "go", "mod", "download")
	run(t, checkout+"/multicluster", nil, "go", "mod", "download")
	return fileURL(filepath.Join(run(t, checkout, nil, "go", "env", "GOMODCACHE"), "cache", "download"))
}

func fileURL(path string) string { return (&url.URL{Scheme: "file", Path: path}).String() }
