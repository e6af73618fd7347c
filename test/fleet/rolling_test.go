package fleet

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/dynamic"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/test/internal/example"
)

func buildReleased(t *testing.T) (binary string) {
	commit, err := os.ReadFile("../../.ci/released")
	check(t, err)
	dir := t.TempDir()
	run(t, "../..", "git", "archive", "-o", filepath.Join(dir, "released.tar"), strings.TrimSpace(string(commit)))
	run(t, dir, "tar", "-xf", "released.tar")
	check(t, os.CopyFS(filepath.Join(dir, "replica"), os.DirFS("replica")))
	return build(t, filepath.Join(dir, "replica"))
}

func TestARollingUpdateFromTheReleasedCommitAndBackNeverHasTwoOwners(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds the released commit")
	}
	binaries := map[bool]string{true: buildReleased(t), false: build(t, "replica")}
	for _, leader := range []bool{false, true} {
		t.Run(fmt.Sprint("single leader ", leader), func(t *testing.T) {
			t.Parallel()
			k := fake.New(t, fake.WithLoopback(), fake.WithShards("root", "a", "b"))
			export := k.Export("root:provider", "widgets", widgets)
			var tenants []tenant
			for n := range 9 {
				ws := k.Shards()[n%3].Workspace(fmt.Sprint("root:w", n))
				ws.Bind(export)
				ws.Create(widgets.New("default", "x"))
				tenants = append(tenants, tenant{ws.Cluster(), dynamic.NewForConfigOrDie(ws.Config()).Resource(widgets.GVR).Namespace("default")})
			}
			f := &fleet{T: t, args: []string{
				"--kubeconfig", example.Kubeconfig(t, k.Workspace("root:provider").Config()), "--export", "widgets", "--lease", "6s", fmt.Sprint("--single-leader=", leader),
			}}
			stopWriting := f.keepWriting(tenants, false)
			all := []*process{f.launch(binaries[true], true), f.launch(binaries[true], true), f.launch(binaries[true], true)}
			f.awaitWork(all...)
			for _, toReleased := range []bool{false, true} {
				for n, old := range all {
					all[n] = f.launch(binaries[toReleased], toReleased)
					f.awaitWork(append(all[:len(all):len(all)], old)...)
					f.signal(old, []os.Signal{os.Interrupt, os.Kill, os.Interrupt}[n])
					f.awaitWork(all...)
				}
			}
			stopWriting()
			for _, p := range all {
				f.signal(p, os.Interrupt)
			}
			t.Logf("%d changes of owner", len(f.judge()))
		})
	}
}
