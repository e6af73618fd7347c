package fleet

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/shardwatch/shardwatch/test/internal/example"
	"github.com/shardwatch/shardwatch/test/internal/realkcp"
)

var onKCP = flag.Duration("on-kcp", 0, "how long to run replicas on a real kcp")

func TestThreeReplicasOnKCP(t *testing.T) {
	if *onKCP == 0 {
		t.Skip("it needs the flag -on-kcp")
	}
	k, binary := realkcp.Connect(t), build(t, "replica")
	provider := k.Workspace(t, "provider", 0)
	export := provider.Export(t, widgets)
	var workspaces []*realkcp.Workspace
	var homes []int
	var tenants []tenant
	for n := range 9 {
		ws := k.Workspace(t, fmt.Sprint("w", n), n%3)
		ws.Bind(t, export)
		ws.Create(t, widgets.New("default", "x"))
		workspaces, homes, tenants = append(workspaces, ws), append(homes, n%3), append(tenants, tenant{ws.Cluster, ws.Resource(widgets.GVR).Namespace("default")})
	}
	f := &fleet{T: t, args: []string{"--kubeconfig", example.Kubeconfig(t, provider.Config()), "--export", export.Name}}
	all := []*process{f.launch(binary, false), f.launch(binary, false), f.launch(binary, false)}
	stopWriting := f.keepWriting(tenants, true)

	random := rand.New(rand.NewPCG(1, 1))
	freeze := func(which []*process) (thaw func()) {
		shard, err := url.Parse(k.Shards[random.IntN(3)].URL)
		check(t, err)
		tell := func(line string) {
			for _, p := range which {
				_, _ = fmt.Fprintln(p.input, line) // It may have been killed since.
			}
		}
		tell(shard.Host)
		return func() { tell("") }
	}
	replace := func(signal os.Signal) func(n int) {
		return func(n int) {
			f.signal(all[n], signal)
			all[n] = f.launch(binary, false)
		}
	}
	faults := []struct {
		name string
		do   func(n int)
	}{
		{"a stop", replace(os.Interrupt)},
		{"a kill", replace(os.Kill)},
		{"a move", func(int) {
			n := random.IntN(len(workspaces))
			homes[n] = (homes[n] + 1 + random.IntN(2)) % 3
			k.Mover(t).Move(t, workspaces[n], homes[n])
		}},
		{"a shard that is frozen for one replica", func(n int) {
			defer freeze(all[n : n+1])()
			time.Sleep(50 * time.Second)
		}},
		{"a kill while a shard is frozen for all", func(n int) {
			defer freeze(slices.Clone(all))()
			time.Sleep(5 * time.Second)
			replace(os.Kill)(n)
			time.Sleep(25 * time.Second)
		}},
	}
	var starts []time.Time
	for began := time.Now(); time.Since(began) < *onKCP; time.Sleep(30 * time.Second) {
		starts = append(starts, time.Now())
		fault := faults[(len(starts)-1)%len(faults)]
		t.Log(fault.name)
		fault.do(random.IntN(3))
	}
	stopWriting()
	ended := time.Now()
	for _, p := range all {
		f.signal(p, os.Interrupt)
	}

	gaps := make([][]time.Duration, len(faults))
	for _, c := range f.judge() {
		if n, _ := slices.BinarySearchFunc(starts, c.first.At, time.Time.Compare); n > 0 && c.first.At.Before(ended) {
			gaps[(n-1)%len(faults)] = append(gaps[(n-1)%len(faults)], c.first.At.Sub(c.last.At).Round(10*time.Millisecond))
		}
	}
	t.Logf("%d faults, and %d events", len(starts), len(f.events))
	for n, times := range gaps {
		if slices.Sort(times); len(times) > 0 {
			t.Logf("after %s, %d workspaces changed their owner, with no reads for a median of %v and at most %v", faults[n].name, len(times), times[len(times)/2], times[len(times)-1])
		}
	}
}
