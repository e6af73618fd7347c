package controller_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardwatch/shardwatch/controller"
)

// flood adds so many keys of each workspace.
func flood(c *controller.Controller, count int, workspaces ...string) {
	for n := range count {
		for _, workspace := range workspaces {
			c.Queue().Add(fmt.Sprint(workspace, "|flood-", n))
		}
	}
}

// hangOnFloods counts the reconciles that wait for their context.
func hangOnFloods(hanging *atomic.Int64) func(context.Context, string) error {
	return func(ctx context.Context, key string) error {
		if strings.Contains(key, "flood") {
			hanging.Add(1)
			defer hanging.Add(-1)
			<-ctx.Done()
		}
		return ctx.Err()
	}
}

func (r *rig) isServedAtOnce(c *controller.Controller, key string) {
	r.Helper()
	r.reconciled.take()
	c.Queue().Add(key)
	equal(r, "what is reconciled at once", r.reconciled.take(), []string{key})
}

func TestATenantThatHangsLeavesHalfOfTheWorkersToItsNeighbours(t *testing.T) {
	bubble(t, func(r *rig) {
		r.bind("a", "neighbour")
		var hanging atomic.Int64
		c := r.run(hangOnFloods(&hanging), controller.WithWorkers(8))
		flood(c, 50, "alpha")
		r.isServedAtOnce(c, "neighbour|x")
		equal(r, "its workers", hanging.Load(), 4)
	})
}

func TestSlowTenantsShareOneHalf(t *testing.T) {
	bubble(t, func(r *rig) {
		for _, name := range []string{"second", "third", "neighbour"} {
			r.bind("a", name)
		}
		var hanging atomic.Int64
		c := r.run(hangOnFloods(&hanging), controller.WithWorkers(8))
		flood(c, 50, "alpha", "second", "third")
		r.isServedAtOnce(c, "beta|x")
		equal(r, "the workers of one shard", hanging.Load(), 7)
		pass(5*time.Minute + time.Second)
		r.isServedAtOnce(c, "neighbour|x")
		equal(r, "their workers, once they are known to be slow", hanging.Load(), 4)
	})
}

func TestTwoShardsThatHangLeaveAWorkerToTheThird(t *testing.T) {
	bubble(t, func(r *rig) {
		var tenants []string
		for n := range 40 {
			tenants = append(tenants, r.bind([]string{"a", "b"}[n%2], fmt.Sprint("tenant", n)).Cluster().String())
		}
		var hanging atomic.Int64
		c := r.run(hangOnFloods(&hanging))
		flood(c, 1, tenants...)
		for range 5 {
			r.isServedAtOnce(c, "gamma|x")
			pass(31 * time.Second)
		}
		equal(r, "their workers", hanging.Load(), 3)
	})
}

func TestASecondTenantThatHangsLeavesAWorkerToTheirNeighbour(t *testing.T) {
	bubble(t, func(r *rig) {
		r.beta.Unbind(r.export)
		r.gamma.Unbind(r.export)
		r.bind("a", "second")
		r.bind("a", "neighbour")
		c := r.run(hangOnFloods(new(atomic.Int64)))
		for _, workspace := range []string{"alpha", "second"} {
			flood(c, 2, workspace)
			pass(10 * time.Second)
		}
		r.isServedAtOnce(c, "neighbour|x")
	})
}

func TestIfAllTenantsAreSlowEveryWorkerWorks(t *testing.T) {
	bubble(t, func(r *rig) {
		var hanging atomic.Int64
		c := r.run(hangOnFloods(&hanging), controller.WithWorkers(8))
		flood(c, 50, "alpha", "beta", "gamma")
		pass(5*time.Minute + time.Second)
		equal(r, "busy workers", hanging.Load(), 8)
	})
}

func TestAChangeComesBeforeItsWorkspacesRetries(t *testing.T) {
	for _, result := range []error{errors.New("denied"), controller.RequeueAfter(10 * time.Second)} {
		bubble(t, func(r *rig) {
			c := r.run(func(context.Context, string) error {
				time.Sleep(time.Second)
				return result
			})
			flood(c, 200, "alpha")
			pass(5*time.Minute + time.Second/2)
			r.reconciled.take()
			r.alpha.Create(widgets.New("default", "new"))
			pass(time.Second)
			mentions(r, r.reconciled.take(), "alpha|default/new")
		})
	}
}

func TestAHigherPriorityComesFirstInItsWorkspace(t *testing.T) {
	bubble(t, func(r *rig) {
		q := must(controller.NewQueue(r.factory, controller.QueueConfig[string]{}))
		defer q.ShutDown()
		q.Add("alpha|plain")
		q.Add("alpha|raised")
		for key, priority := range map[string]int{"alpha|raised": 1, "alpha|urgent": 100} {
			q.SetPriority(key, priority)
			q.AddAfter(key, time.Second)
		}
		pass(time.Second)
		var order []string
		for q.Len() > 0 {
			key, _ := q.Get()
			order = append(order, fmt.Sprint(key, " ", q.Priority(key)))
			q.Done(key)
		}
		equal(r, "the order", order, []string{"alpha|urgent 100", "alpha|raised 1", "alpha|plain 0"})
	})
}

func TestAQueueThatLearnsItsWorkersUsesThoseThatComeLate(t *testing.T) {
	bubble(t, func(r *rig) {
		q := must(controller.NewQueue(r.factory, controller.QueueConfig[string]{}))
		for n := range 20 {
			q.Add(fmt.Sprint("alpha|", n))
		}
		var busy atomic.Int64
		for range 16 {
			go func() {
				if key, shut := q.Get(); !shut {
					defer q.Done(key)
					busy.Add(1)
					<-r.Context().Done()
				}
			}()
			pass(0)
		}
		equal(r, "busy workers", busy.Load(), 8)
		q.ShutDown()
	})
}

func TestWorkspacesWithOneChangeEachStarveNoneWithMoreOnAShardThatIsFull(t *testing.T) {
	bubble(t, func(r *rig) {
		var left atomic.Int64
		var c *controller.Controller
		c = r.run(func(ctx context.Context, key string) error {
			if strings.HasPrefix(key, "alpha|") {
				left.Add(-1)
				return nil
			}
			time.Sleep(map[bool]time.Duration{true: 300 * time.Millisecond, false: time.Second}[key == "beta|x"])
			if ctx.Err() == nil {
				c.Queue().Add(key)
			}
			return nil
		})
		c.Queue().Add("beta|x")
		for n := range 6 {
			c.Queue().Add(r.bind("a", fmt.Sprint("busy", n)).Cluster().String() + "|x")
			time.Sleep(130 * time.Millisecond)
		}
		left.Store(3)
		flood(c, 3, "alpha")
		time.Sleep(time.Minute)
		equal(r, "the keys that still wait", left.Load(), 0)
	})
}
