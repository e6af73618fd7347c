package kcp

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math/bits"
	"os"
	"os/exec"
	"slices"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/test/internal/await"
	"github.com/shardwatch/shardwatch/test/internal/example"
	"github.com/shardwatch/shardwatch/test/internal/realkcp"
)

// slotsOwned returns how many slots each replica's Lease lists, in order.
func slotsOwned(t *testing.T, provider *realkcp.Workspace) (loads []int) {
	list, err := provider.Resource(coordinationv1.SchemeGroupVersion.WithResource("leases")).List(t.Context(), metav1.ListOptions{LabelSelector: "shardwatch/group"})
	if err != nil {
		return nil
	}
	for _, lease := range list.Items {
		var report struct{ Slots string }
		check(t, json.Unmarshal([]byte(lease.GetAnnotations()["shardwatch/report"]), &report))
		slots, err := hex.DecodeString(report.Slots)
		check(t, err)
		load := 0
		for _, eight := range slots {
			load += bits.OnesCount8(eight)
		}
		loads = append(loads, load)
	}
	slices.Sort(loads)
	return loads
}

func TestThreeProcessesDivideTheWorkspaces(t *testing.T) {
	t.Parallel()
	k := realkcp.Connect(t)
	provider := k.Workspace(t, "provider", 0)
	export, account := provider.InstallExample(t)
	provider.Apply(t, "rbac-share.yaml")
	var consumers []*realkcp.Workspace
	for shard, name := range []string{"alpha", "beta", "gamma", "mover"} {
		consumers = append(consumers, consumer(t, k, name, shard%3, export))
		consumers[shard].Create(t, widget("x", 1))
	}

	var logs example.Log
	launch := func() *exec.Cmd {
		process := example.Command(t, "controller", account, "--workspace", provider.Path.String(), "--listen", "127.0.0.1:0", "--share")
		logs.Follow(process)
		check(t, process.Start())
		t.Cleanup(func() { _ = process.Wait() }) // Only a test that failed leaves it to be killed.
		return process
	}
	interrupt := func(process *exec.Cmd) {
		check(t, process.Process.Signal(os.Interrupt))
		check(t, process.Wait())
	}
	size := int64(1)
	expect := func(after string, loads ...int) {
		t.Helper()
		size++
		for _, ws := range consumers {
			await.Success(t, "a change "+after, func(ctx context.Context) error {
				_, err := ws.Resource(widgets.GVR).Namespace("default").Patch(ctx, "x", types.MergePatchType, fmt.Appendf(nil, `{"spec":{"size":%d}}`, size), metav1.PatchOptions{})
				return err
			})
		}
		for _, ws := range consumers {
			awaitReserved(t, ws, "x", size)
		}
		await.Equal(t, "the slots of each owner "+after, loads, func() []int { return slotsOwned(t, provider) })
	}

	processes := []*exec.Cmd{launch(), launch(), launch()}
	expect("after the start", 85, 85, 86)

	check(t, processes[0].Process.Kill())
	expect("after a kill", 128, 128)
	processes[0] = launch()
	expect("with a new third", 85, 85, 86)

	for n, old := range processes {
		processes[n] = launch()
		interrupt(old)
		expect("in a rolling restart", 85, 85, 86)
	}

	k.Mover(t).Move(t, consumers[3], 1)
	expect("after a move", 85, 85, 86)
	equal(t, "releases, with nothing deleted", logs.Count(`"Released"`), 0)

	for _, ws := range consumers {
		ws.Unbind(t, export)
	}
	for _, process := range processes {
		interrupt(process)
	}
	equal(t, "owners after the end", slotsOwned(t, provider), nil)
}
