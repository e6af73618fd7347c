package controller

import (
	"errors"
	"sync"
	"time"

	"github.com/shardwatch/shardwatch/informer"
)

// durationBounds are those of the histogram, in seconds.
var durationBounds = [...]float64{0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60}

// stats counts a controller's reconciles. It is safe for concurrent use.
type stats struct {
	mu       sync.Mutex
	byResult map[result]uint64
	seconds  float64
	within   [len(durationBounds)]uint64
}

func (s *stats) add(r result, took time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r == interrupted {
		r = postponed
	}
	if s.byResult == nil {
		s.byResult = map[result]uint64{}
	}
	s.byResult[r]++
	s.seconds += took.Seconds()
	for n, bound := range durationBounds {
		if took.Seconds() <= bound {
			s.within[n]++
		}
	}
}

func (c *Controller) status() informer.ControllerStatus {
	status := informer.ControllerStatus{Name: c.name, Workers: c.workers, QueueDepth: c.queue().Len(), Reconciles: map[string]uint64{}, ReconcileBuckets: map[float64]uint64{}}
	c.keys.fillIn(&status, c.isOthers)
	s := &c.stats
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range []result{succeeded, requeued, failed, postponed, terminal, dropped} {
		status.Reconciles[string(r)] = s.byResult[r]
	}
	status.ReconcileSeconds = s.seconds
	for n, bound := range durationBounds {
		status.ReconcileBuckets[bound] = s.within[n]
	}
	return status
}

func (c *Controller) isOthers(key string) bool {
	work, err := c.factory.BeginWork(c.workspaceOf(key))
	if err == nil {
		work.End()
	}
	return errors.Is(err, informer.ErrNotOwned)
}
