package informer_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
)

// script makes shard a's watch of widgets send what the test writes, so that the fake
// keeps none of it.
func (r *rig) script() (send func(eventType, cluster, name, note string), flush func()) {
	reader, writer := io.Pipe()
	r.Cleanup(func() { _ = writer.Close() })
	r.a.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		for buf := make([]byte, 1<<15); ; {
			n, err := reader.Read(buf)
			if _, _ = w.Write(buf[:n]); err != nil || http.NewResponseController(w).Flush() != nil {
				return
			}
		}
	}, fake.Only(gvr), fake.Times(1))
	out, version := bufio.NewWriter(writer), 1
	_, _ = out.WriteString(`{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"1","annotations":{"k8s.io/initial-events-end":"true"}}}}`)
	return func(eventType, cluster, name, note string) {
			if version++; version%50 == 0 {
				pass(0) // Otherwise the connection's buffers grow, by as much as the client is behind.
			}
			_, _ = fmt.Fprintf(out, `{"type":%q,"object":{"metadata":{"name":%q,"uid":%[2]q,"resourceVersion":"%d","annotations":{"kcp.io/cluster":%q,"note":%q}}}}`,
				eventType, name, version, cluster, note)
		}, func() {
			_ = out.Flush()
			pass(time.Second)
		}
}

func heap() int {
	runtime.GC()
	runtime.GC() // A sync.Pool keeps its contents through one collection.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func (r *rig) startScripted(opts ...informer.Option) *informer.Informer[*Widget] {
	r.build(believed) // The script's workspaces have no bindings.
	r.widgets.Stop()
	i := must(informer.For[*Widget](r.factory, gvr, opts...))
	r.factory.Start(r.Context())
	return i
}

func TestMemoryReturnsAfterAMassDelete(t *testing.T) {
	bubble(t, func(r *rig) {
		const count = 20_000
		send, flush := r.script()
		i := r.startScripted()
		equal(r, "the error", i.AddIndex("mixed", func(w *Widget) []string { return []string{"all", w.Name} }), nil)
		send("ADDED", "big", "stays", "")
		flush()
		before := heap()
		for n := range count {
			send("ADDED", "big", fmt.Sprint(n), "")
		}
		flush()
		full := heap() - before
		for n := range count {
			send("DELETED", "big", fmt.Sprint(n), "")
		}
		flush()
		equal(r, "objects", len(must(i.Lister().List(nil))), 1)
		if left := heap() - before; left > full/20 {
			t.Errorf("%d of %d bytes are left", left, full)
		}
	})
}

func TestCompactionKeepsLittleThatNoObjectUses(t *testing.T) {
	bubble(t, func(r *rig) {
		send, flush := r.script()
		i := r.startScripted(informer.WithCompaction())
		flush()
		before := heap()
		for n := range 4000 {
			send("MODIFIED", "w", "x", fmt.Sprint(n, strings.Repeat("x", 1500)))
		}
		flush()
		equal(r, "objects", len(must(i.Lister().List(nil))), 1)
		if grown := heap() - before; grown > 2<<20 {
			t.Errorf("one object takes %d bytes", grown)
		}
	})
}
