package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// This file measures a whole provider. It reconciles each widget, reads the widget's Secret, and writes its status.

const (
	// provide starts a provider, and ends when each widget's status has been written and read back.
	provide work = "provider"
	// reconcileAgain then changes each widget's spec. For each, it times that event, the reconcile with its
	// write, and the event and the reconcile that follow the write.
	reconcileAgain work = "reconcile"
)

// providerLimit is how long a provider may take. If the peer is not done by then, its figures are for the time so far.
const providerLimit = 3 * time.Minute

func providerSides(w work, data dataset) (sides []job) {
	data.Provider = true
	for _, c := range []client{ourController, ourProvider, peerProvider} {
		sides = append(sides, job{Client: c, Work: w, Data: data})
	}
	return sides
}

func providerRows(lessCPU, lessMemory [2]float64) []row {
	return []row{
		{metric: reconciled},
		{metric: totalCPU, ratio: lessCPU[0], secondRatio: lessCPU[1]},
		{metric: totalMemory, ratio: lessMemory[0], secondRatio: lessMemory[1]},
		{metric: wall}, {metric: unitCPU}, {metric: unitMemory},
	}
}

func providerComparisons() []comparison {
	tenants := func(shards, workspaces int) []job {
		return providerSides(provide, dataset{Shards: shards, Workspaces: workspaces, Objects: workspaces})
	}
	none, targets := [2]float64{}, providerRows([2]float64{200, 100}, [2]float64{60, 13})
	again := providerSides(reconcileAgain, dataset{Shards: 1, Workspaces: 1, Objects: 10_000})
	updating := []job{again[0], again[2]}
	updating[1].Updates = true
	return []comparison{
		{"provider-1000", "A provider of 1,000 workspaces on 4 shards", tenants(4, 1000), providerRows(none, none)},
		{"provider-5000", "A provider of 5,000 workspaces on 1 shard", tenants(1, 5000), targets},
		{"provider-restart", "The same, with no status to write", providerSides(provide, dataset{Shards: 1, Workspaces: 5000, Objects: 5000, UpToDate: true}), targets},
		{"provider-10000", "A provider of 10,000 workspaces on 4 shards", tenants(4, 10_000), providerRows(none, none)},
		{"provider-100000", "A provider of 100,000 workspaces on 4 shards", tenants(4, 100_000), providerRows(none, none)},
		{"reconcile", "A reconcile that patches a status, in one workspace", again, []row{{metric: reconcileCPU, ratio: 2}}},
		{"reconcile-update", "The same, where controller-runtime sends an update", updating, []row{{metric: reconcileCPU}}},
	}
}

// progress counts the widgets whose status was read back as up to date. It is safe for concurrent use.
type progress struct {
	// generations has the highest such generation of each widget.
	generations []atomic.Int64
	count       atomic.Int64
}

// isDone reports whether a widget needs no write, and counts it the first time.
func (p *progress) isDone(w *Widget) bool {
	if w.Status.ObservedGeneration != w.Generation {
		return false
	}
	n, _ := strconv.Atoi(strings.TrimPrefix(w.Name, "widget-")) // The names are from nameOf.
	if p.generations[n].Swap(w.Generation) != w.Generation {
		p.count.Add(1)
	}
	return true
}

// markDone changes a status as a reconciler would.
func markDone(w *Widget) {
	w.Status.ObservedGeneration, w.Status.Conditions[0].ObservedGeneration = w.Generation, w.Generation
}

func (r *run) provide() error {
	widgets, before := r.Data.Objects, liveMemory()
	done, failed := &progress{generations: make([]atomic.Int64, widgets)}, make(chan error, 1)
	await := func(count int) error {
		return wait.PollUntilContextTimeout(context.Background(), 20*time.Millisecond, providerLimit, true, func(context.Context) (bool, error) {
			select {
			case err := <-failed:
				return false, fmt.Errorf("it has stopped: %w", err)
			default:
				return done.count.Load() >= int64(count), nil
			}
		})
	}
	err := r.timed(widgets, unitCPU, wall, func() error {
		go func() { failed <- r.runProvider(context.Background(), done) }()
		return await(widgets)
	})
	if err != nil && (r.Client != peerProvider || !errors.Is(err, context.DeadlineExceeded)) {
		return fmt.Errorf("after %d widgets: %w", done.count.Load(), err)
	}
	r.figures[reconciled] = float64(done.count.Load())
	memory := liveMemory() - before
	r.figures[totalCPU], r.figures[totalMemory], r.figures[unitMemory] = r.figures[unitCPU]*float64(widgets)/1e6, memory/1e6, memory/float64(widgets)
	if err := r.writeHeapProfile(); err != nil || r.Work == provide {
		return err
	}
	return r.timed(widgets, reconcileCPU, "", func() error { return errors.Join(r.control(context.Background(), "change"), await(2*widgets)) })
}

// liveMemory is the live heap and the stacks.
func liveMemory() float64 {
	heap := liveHeap()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return heap + float64(stats.StackInuse)
}

func (r *run) writeHeapProfile() error {
	if r.Profile == "" {
		return nil
	}
	file, err := os.Create(r.Profile + "-heap.prof")
	if err != nil {
		return err
	}
	return errors.Join(pprof.WriteHeapProfile(file), file.Close())
}
