package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/shardwatch/shardwatch/informer/disk"
)

// work is what a client does. Each starts with a first sync.
type work string

const (
	typed        work = "typed"
	untyped      work = "unstructured"
	compacted    work = "compaction"
	perWorkspace work = "handlers"
	steady       work = "updates"
	reads        work = "reads"
	resnapshot   work = "snapshot"
)

const (
	// rate is the events a second of paced updates, over all shards.
	rate = 5000
	// paced is how many of the server's updates are sent so. The rest go flat out.
	paced = updates / 2
)

// run is one client's process.
type run struct {
	job
	subject
	file    *disk.Cache
	figures figures
	steps   int // profiled so far

	adds, unchanged atomic.Int64
	mu              sync.Mutex
	latencies       []time.Duration // one for each delete, and for each update that changed something
}

func measure(j job) (_ figures, err error) {
	remove, err := j.withFile()
	if err != nil {
		return nil, err
	}
	defer remove()
	if j.Work == restart {
		if err := j.saveFirst(); err != nil {
			return nil, err
		}
	}
	r := &run{job: j, figures: figures{}}
	for _, size := range j.Server.Bytes {
		r.figures[wireSize] += float64(size) / float64(j.Data.Objects)
	}
	if j.Client == floor {
		return r.figures, r.floor()
	}
	if j.Work == provide || j.Work == reconcileAgain {
		return r.figures, r.provide()
	}
	if j.Work == ownWrites {
		return r.figures, r.readOwnWrites()
	}
	if j.Work == sharing {
		return r.figures, r.share()
	}
	if j.Work == leaseTraffic || j.Work == handover {
		return r.figures, r.runGroup()
	}
	if j.units() > 0 {
		return r.figures, r.grow()
	}
	before := liveHeap()
	if err := r.timed(j.Data.Objects, cpu, wall, r.firstSync); err != nil {
		return nil, err
	}
	r.figures[heap], r.figures[peakRSS] = (liveHeap()-before)/float64(j.Data.Objects), peakResident()
	r.figures[received] = float64(network.received.Load()) / float64(j.Data.Objects)
	defer func() { err = errors.Join(err, r.stop()) }()
	if err := r.countRequests(); err != nil {
		return nil, err
	}

	next := map[work]func() error{
		restart: r.checkResumed, packedGet: r.readOnce, beside: r.beside, steady: r.updates, reads: r.reads, resnapshot: r.snapshotAgain,
		oneDelete: r.deleteSingly, manyDeletes: r.deleteMany,
	}[j.Work]
	if next == nil {
		return r.figures, nil
	}
	r.latencies = make([]time.Duration, 0, updates)
	if slices.Contains([]work{beside, steady, reads, resnapshot}, j.Work) {
		err = r.control(context.Background(), "prepare")
	}
	if err := errors.Join(err, r.control(context.Background(), "settle")); err != nil {
		return nil, err
	}
	if j.Saved && j.Work == steady {
		time.Sleep(5 * time.Second) // The snapshot is saved first.
	}
	return r.figures, next()
}

func (r *run) floor() error {
	ctx := context.Background()
	return errors.Join(
		r.timed(r.Data.Objects, cpu, wall, func() error { return drain(r.Server) }),
		r.control(ctx, "prepare"),
		r.timed(paced, pacedCPU, "", func() error { return r.control(ctx, fmt.Sprintf("update?to=%d&rate=%d", paced, rate)) }),
	)
}

// timed notes a step's CPU time for each of count things, and its wall time.
func (r *run) timed(count int, cpuTime, wallTime metric, step func() error) (err error) {
	if r.Profile != "" {
		r.steps++
		file, err := os.Create(fmt.Sprintf("%s-%d.prof", r.Profile, r.steps))
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	used, began := cpuUsed(), time.Now()
	err = step()
	r.figures[cpuTime] = micros(cpuUsed()-used) / float64(count)
	if wallTime != "" {
		r.figures[wallTime] = time.Since(began).Seconds()
	}
	return err
}

func (r *run) firstSync() (err error) {
	began := time.Now()
	if err := r.openFile(); err != nil {
		return err
	}
	if r.subject, err = r.newSubject(); err != nil {
		return err
	}
	seen := make(chan struct{})
	var first atomic.Int64
	defer func() { r.figures[firstRead] = time.Duration(first.Load()).Seconds() }()
	count := func(string) {
		adds := r.adds.Add(1)
		if adds == 1 {
			first.Store(int64(time.Since(began))) // A handler hears of an object once it can be read.
		}
		if adds == int64(r.Data.Objects) {
			close(seen)
		}
	}
	handler := cache.ResourceEventHandlerFuncs{UpdateFunc: r.updated, DeleteFunc: r.changed, AddFunc: func(any) { count("") }}
	var on []cache.SharedInformer
	switch {
	case r.Client == packed:
		if err := r.enqueue(count); err != nil {
			return err
		}
	case r.Work == perWorkspace:
		for n := range r.Data.Workspaces {
			on = append(on, r.informers[r.Data.shardOf(n)%len(r.informers)].Cluster(r.Data.clusterOf(n)))
		}
	default:
		for _, each := range r.informers {
			on = append(on, each)
		}
	}
	for _, each := range on {
		if _, err := each.AddEventHandler(handler); err != nil {
			return err
		}
	}
	for _, each := range r.informers {
		go each.RunWithContext(context.Background())
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	select {
	case <-seen:
	case <-ctx.Done():
		return fmt.Errorf("saw only %d objects", r.adds.Load())
	}
	if r.factory == nil {
		return nil
	}
	return r.factory.WaitForSync(ctx)
}

func (r *run) updated(old, obj any) {
	before, _ := old.(*Widget)
	after, _ := obj.(*Widget)
	if before.ResourceVersion == after.ResourceVersion {
		r.unchanged.Add(1)
		return
	}
	r.changed(after)
}

func (r *run) changed(obj any) {
	latency := time.Since(time.Unix(0, obj.(*Widget).Spec.Sent))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.latencies = append(r.latencies, latency)
}

// change has updates or deletes sent, and returns their latencies once count have been
// handled, shortest first.
func (r *run) change(count int, request string, args ...any) (latencies []time.Duration, err error) {
	if err := r.control(context.Background(), fmt.Sprintf(request, args...)); err != nil {
		return nil, err
	}
	err = wait.PollUntilContextTimeout(context.Background(), 10*time.Millisecond, 5*time.Minute, true, func(context.Context) (bool, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if latencies = r.latencies; len(latencies) < count {
			return false, nil
		}
		r.latencies = latencies[len(latencies):]
		return true, nil
	})
	slices.Sort(latencies)
	return latencies, err
}

func (r *run) updates() error {
	var latencies []time.Duration
	err := r.timed(paced, pacedCPU, "", func() (err error) {
		latencies, err = r.change(paced, "update?to=%d&rate=%d", paced, rate)
		return err
	})
	if err != nil {
		return err
	}
	r.figures[p50], r.figures[p99] = micros(latencies[paced/2]), micros(latencies[paced*99/100])
	return r.timed(updates-paced, burstCPU, "", func() error {
		_, err := r.change(updates-paced, "update?from=%d&to=%d", paced, updates)
		return err
	})
}

type place struct {
	shard   int
	cluster logicalcluster.Name
	name    string
}

// places returns those of random objects.
func (r *run) places() []place {
	places := make([]place, 1<<16)
	random := rand.New(rand.NewPCG(3, 0))
	for at := range places {
		n := random.IntN(r.Data.Objects)
		places[at] = place{r.Data.shardOf(n), r.Data.clusterOf(n), nameOf(n)}
	}
	return places
}

func (r *run) reads() error {
	places := r.places()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() { _ = r.control(ctx, fmt.Sprintf("update?to=%d&rate=%d", updates, rate)) }()

	for name, read := range map[metric]func(place) bool{
		getTime:  func(p place) bool { return r.get(p.shard, p.cluster, p.name) },
		listTime: func(p place) bool { return r.list(p.shard, p.cluster) == r.Data.Objects/r.Data.Workspaces },
	} {
		if err := r.timeCalls(name, func(n int) bool { return read(places[n%len(places)]) }); err != nil {
			return err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.latencies) < rate {
		return errors.New("the writes did not run")
	}
	return nil
}

// snapshotAgain has the first shard's watch expire twice. The first time the
// snapshot is held before its end, to weigh it. The second time it runs through
// while the other shards send updates.
func (r *run) snapshotAgain() error {
	ctx, steadyHeap := context.Background(), liveHeap()
	if err := r.control(ctx, "expire"); err != nil {
		return err
	}
	time.Sleep(2 * time.Second) // The client reads what is still in its buffers.
	r.figures[heapGrowth] = liveHeap() / steadyHeap
	if err := r.control(ctx, "resume"); err != nil {
		return err
	}
	time.Sleep(2 * time.Second)
	r.figures[spurious] = float64(r.unchanged.Load())

	const sent = 16 * rate
	again := make(chan error, 1)
	go func() { again <- errors.Join(r.control(ctx, "expire"), r.control(ctx, "resume")) }()
	latencies, err := r.change(sent-sent/r.Data.Shards, "update?to=%d&rate=%d&shard=1", sent, rate)
	if err != nil {
		return err
	}
	r.figures[longest] = micros(latencies[len(latencies)-1]) / 1000
	select {
	case err := <-again:
		return err
	default:
		return errors.New("the updates ended before the snapshot")
	}
}

// control tells the server what to do, and returns when it has.
func (j job) control(ctx context.Context, path string) error {
	_, err := j.post(ctx, path)
	return err
}

func (j job) post(ctx context.Context, path string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, j.Server.Control+"/"+path, nil)
	if err != nil {
		return nil, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	return io.ReadAll(resp.Body)
}

// countRequests notes those that the benchmark's server has had since the last call.
func (r *run) countRequests() error {
	if r.Server.Control == "" {
		return nil
	}
	counts, err := r.post(context.Background(), "count")
	if err != nil {
		return err
	}
	return json.Unmarshal(counts, &r.figures)
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

func usage() (u syscall.Rusage) {
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &u); err != nil {
		panic(err)
	}
	return u
}

func cpuUsed() time.Duration {
	u := usage()
	return time.Duration(u.Utime.Nano() + u.Stime.Nano())
}

// peakResident is in MiB.
func peakResident() float64 {
	if runtime.GOOS == "darwin" {
		return float64(usage().Maxrss) / (1 << 20)
	}
	return float64(usage().Maxrss) / (1 << 10)
}

// liveHeap collects twice, as a sync.Pool keeps its contents through one collection.
func liveHeap() float64 {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
