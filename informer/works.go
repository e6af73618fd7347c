package informer

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/internal/private"
)

// works tracks the work that is in progress through a factory, so that a shutdown can wait for it. It is safe for concurrent
// use.
type works struct {
	// stopping is closed, under the lock, when no more work may begin.
	stopping chan struct{}
	idle     wakeup.Signal

	mu        sync.Mutex
	byCluster shrink.Map[string, sets.Set[*Work]]
	// holds counts the controllers that run, the writes in flight, and the workspaces whose Events are being sent.
	holds int
}

func (all *works) begin(w *Work) (begun bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if wakeup.IsClosed(all.stopping) {
		return false
	}
	if all.byCluster.M[w.cluster] == nil {
		all.byCluster.Put(w.cluster, sets.New[*Work]())
	}
	all.byCluster.M[w.cluster].Insert(w)
	return true
}

func (all *works) end(w *Work) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byCluster.M[w.cluster].Delete(w).Len() == 0 {
		all.byCluster.Delete(w.cluster)
		all.idle.Send()
	}
}

func (all *works) hold() (release func()) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.holds++
	return func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		all.holds--
		all.idle.Send()
	}
}

// noteWrite gives a write to the work in its workspace, and to the journal of its context, which may be nil.
func (all *works) noteWrite(cluster string, write private.Write, direct *private.Journal) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for w := range all.byCluster.M[cluster] {
		if journal := sealed.Of(w); journal != direct {
			journal.Add(write)
		}
	}
	if direct != nil {
		write.Direct = true
		direct.Add(write)
	}
}

// refuseMore makes later calls of begin fail. It reports whether this is its first call.
func (all *works) refuseMore() (first bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if first = !wakeup.IsClosed(all.stopping); first {
		close(all.stopping)
	}
	return first
}

// drain returns when nothing is under way, or after a time.
func (all *works) drain(patience time.Duration) {
	timeout := time.NewTimer(patience)
	defer timeout.Stop()
	for {
		all.mu.Lock()
		busy := all.holds+len(all.byCluster.M) > 0
		all.mu.Unlock()
		if !busy {
			return
		}
		select {
		case <-all.idle:
		case <-timeout.C:
			return
		}
	}
}
