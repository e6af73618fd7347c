package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/shardwatch/shardwatch/informer"
)

// These works are for shardwatch alone. Each is run at a usual size and at ten
// times that, and its figures are for each unit of what grows.
const (
	moreShards     work = "more-shards"
	moreWorkspaces work = "more-workspaces"
	moreObjects    work = "more-objects"
	moreResources  work = "more-resources"
	moreHeld       work = "more-held"
	moreMarkers    work = "more-markers"
)

// heldFor is how long held deletes wait before they are weighed, and then for how long.
const heldFor = 5 * time.Second

func growthComparisons() []comparison {
	grow := func(w work, title string, size func(times int) dataset, rows ...row) comparison {
		once, tenTimes := size(1), size(10)
		once.Bulk, tenTimes.Bulk = true, true
		return comparison{string(w), "Ten times the " + title + ", against once",
			[]job{{Client: ours, Work: w, Data: tenTimes}, {Client: ours, Work: w, Data: once}},
			append([]row{{metric: unitCPU, ratio: 1 / 1.5}, {metric: unitHeap, ratio: 1 / 1.5}}, rows...)}
	}
	return []comparison{
		grow(moreShards, "shards", func(n int) dataset {
			return dataset{Shards: 20 * n, Workspaces: 1000 * n, Objects: 10_000 * n}
		}, row{metric: absentTime, ratio: 1 / 1.5}),
		grow(moreWorkspaces, "workspaces with handlers", func(n int) dataset {
			return dataset{Shards: 10, Workspaces: 5000 * n, Objects: 10_000 * n}
		}, row{metric: indexTime, ratio: 1 / 1.5}),
		grow(moreObjects, "objects in one workspace", func(n int) dataset {
			return dataset{Shards: 2, Workspaces: 1, Objects: 50_000 * n}
		}, row{metric: longest}),
		grow(moreResources, "resources", func(n int) dataset {
			return dataset{Shards: 4, Workspaces: 1000, Objects: 5000, Resources: 5 * n}
		}),
		grow(moreMarkers, "markers", func(n int) dataset {
			return dataset{Shards: 4, Workspaces: 10_000 * n, Objects: 4}
		}, row{metric: unitHeap, most: new(1000.0)}, row{metric: markerSize}, row{metric: requests}, row{metric: asks, most: new(0.0)}),
		grow(moreHeld, "held deletes", func(n int) dataset {
			return dataset{Shards: 1, Workspaces: 100 * n, Objects: 20_000 * n}
		}, row{metric: idleCPU}),
	}
}

// units returns how many there are of what a work grows, or zero for another work.
func (j job) units() int {
	d := j.Data
	return map[work]int{
		moreShards: d.Shards, moreWorkspaces: d.Workspaces, moreObjects: d.Objects, moreResources: d.Resources, moreHeld: d.Objects,
		moreMarkers: d.Workspaces,
	}[j.Work]
}

// growth is one process's factory.
type growth struct {
	*run
	widgets       []*informer.Informer[*Widget]
	adds, deletes atomic.Int64
}

func (r *run) grow() error {
	g, before := &growth{run: r}, liveHeap()
	defer runtime.KeepAlive(g)
	weigh := func() { r.figures[unitHeap] = (liveHeap() - before) / float64(r.units()) }
	switch r.Work {
	case moreHeld:
		return g.holdDeletes(weigh)
	case moreMarkers:
		defer weigh()
		return errors.Join(r.timed(r.units(), unitCPU, "", g.listWorkspaces), r.countRequests())
	case moreObjects:
		defer weigh()
		return r.timed(r.units(), unitCPU, "", g.hugeWorkspace)
	}
	if err := r.timed(r.units(), unitCPU, "", g.sync); err != nil {
		return err
	}
	weigh()
	if r.Work == moreResources {
		return nil
	}
	return g.read()
}

func (g *growth) build() error {
	if err := g.makeFactory(); err != nil {
		return err
	}
	for n := range max(g.Data.Resources, 1) {
		widgets, err := informer.For[*Widget](g.factory, widgets.GroupVersion().WithResource(widgets.Resource+strconv.Itoa(n)))
		if err != nil {
			return err
		}
		g.widgets = append(g.widgets, widgets)
	}
	return nil
}

func (g *growth) counter() cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{AddFunc: func(any) { g.adds.Add(1) }, DeleteFunc: func(any) { g.deletes.Add(1) }}
}

func byPhase(w *Widget) []string { return []string{w.Status.Phase} }

// sync has a handler for each workspace, and an index whose one value they all share.
func (g *growth) sync() error {
	if err := g.build(); err != nil {
		return err
	}
	for _, widgets := range g.widgets {
		if err := widgets.AddIndex("phase", byPhase); err != nil {
			return err
		}
		for n := range g.Data.Workspaces {
			if _, err := widgets.Informer().Cluster(g.Data.clusterOf(n)).AddEventHandler(g.counter()); err != nil {
				return err
			}
		}
	}
	g.factory.Start(context.Background())
	return errors.Join(
		g.factory.WaitForSync(context.Background()),
		until(func() bool { return g.adds.Load() == int64(g.Data.Objects*len(g.widgets)) }))
}

// listWorkspaces syncs the workspaces, and an informer with next to no objects.
func (g *growth) listWorkspaces() error {
	if err := g.build(); err != nil {
		return err
	}
	workspaces := g.factory.Workspaces()
	g.factory.Start(context.Background())
	if err := g.factory.WaitForSync(context.Background()); err != nil {
		return err
	}
	if listed := len(workspaces.List()); listed < g.Data.Workspaces {
		return fmt.Errorf("saw only %d workspaces", listed)
	}
	g.figures[markerSize] = float64(len(binding(g.Data.clusterOf(0), 0)))
	return nil
}

func until(done func() bool) error {
	return wait.PollUntilContextTimeout(context.Background(), 10*time.Millisecond, 10*time.Minute, true, func(context.Context) (bool, error) { return done(), nil })
}

func (g *growth) read() error {
	known, unseen := g.widgets[0].Lister().Cluster(g.Data.clusterOf(0)), g.widgets[0].Lister().Cluster("unseen")
	// A workspace that was never seen is absent only after the move grace.
	if err := until(func() bool { _, err := unseen.Get("absent"); return apierrors.IsNotFound(err) }); err != nil {
		return err
	}
	for name, read := range map[metric]func() bool{
		absentTime: func() bool {
			_, inKnown := known.Get("absent")
			_, inUnseen := unseen.Get("absent")
			return apierrors.IsNotFound(inKnown) && apierrors.IsNotFound(inUnseen)
		},
		indexTime: func() bool {
			list, _ := known.ByIndex("phase", "Ready") // An error shows in the count.
			return len(list) == g.Data.Objects/g.Data.Workspaces
		},
	} {
		calls, began := 0, time.Now()
		for ; calls%1024 != 0 || time.Since(began) < time.Second; calls++ {
			if !read() {
				return fmt.Errorf("%s gave the wrong answer", name)
			}
		}
		g.figures[name] = micros(time.Since(began)) / float64(calls)
	}
	return nil
}

// hugeWorkspace syncs one workspace, and then adds an index and a handler, while
// the other shard sends updates.
func (g *growth) hugeWorkspace() error {
	if err := g.build(); err != nil {
		return err
	}
	widgets := g.widgets[0]
	var mu sync.Mutex
	var worst time.Duration
	_, err := widgets.Informer().Cluster(pingCluster).AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, obj any) {
		mu.Lock()
		defer mu.Unlock()
		worst = max(worst, time.Since(time.Unix(0, obj.(*Widget).Spec.Sent)))
	}})
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() { _ = g.control(ctx, "ping") }() // It ends with an error when ctx does.
	g.factory.Start(context.Background())
	if err := errors.Join(err, g.factory.WaitForSync(ctx), widgets.AddIndex("phase", byPhase)); err != nil {
		return err
	}
	_, err = widgets.Informer().AddEventHandler(g.counter())
	if err := errors.Join(err, until(func() bool { return g.adds.Load() > int64(g.Data.Objects) })); err != nil {
		return err
	}
	mu.Lock()
	defer mu.Unlock()
	if g.figures[longest] = micros(worst) / 1000; worst == 0 {
		return errors.New("the other shard sent no update")
	}
	return nil
}

// holdDeletes has every object deleted while the shard refuses to confirm that.
func (g *growth) holdDeletes(weigh func()) error {
	ctx, all := context.Background(), g.Data.Objects
	if err := errors.Join(g.sync(), g.control(ctx, "settle"), g.control(ctx, "refuse")); err != nil {
		return err
	}
	began := cpuUsed()
	if err := errors.Join(g.control(ctx, fmt.Sprint("delete?to=", all)), until(func() bool { return g.widgets[0].Status().HeldDeletes == all })); err != nil {
		return err
	}
	holding := cpuUsed() - began
	weigh()
	time.Sleep(heldFor)
	began = cpuUsed()
	time.Sleep(heldFor)
	g.figures[idleCPU] = 100 * float64(cpuUsed()-began) / float64(heldFor)
	err := errors.Join(g.control(ctx, "confirm"), until(func() bool { return g.deletes.Load() == int64(all) }))
	g.figures[unitCPU] = micros(holding+cpuUsed()-began) / float64(all)
	return err
}
