package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/shardwatch/shardwatch/informer/disk"
	"github.com/shardwatch/shardwatch/internal/codec/wire"
)

// These works are about packing and the saved cache.
const (
	packedGet work = "get"
	// restart loads what an earlier factory has saved.
	restart work = "restart"
)

func packingComparisons(data, million dataset) []comparison {
	data.Bulk = true
	versus := func(w work) []job {
		return []job{{Client: packed, Work: w, Data: data}, {Client: peer, Work: w, Data: data}}
	}
	load := job{Client: packed, Work: restart, Data: million, Saved: true}
	data.Bulk = false
	return []comparison{
		{"packed", "First sync in bulk, typed and packed", versus(typed), firstSync(12, 4)},
		{"packed-unstructured", "First sync in bulk, unstructured and packed", versus(untyped), firstSync(18, 8)},
		{"get", "A packed Get, against one decode", []job{{Client: packed, Work: packedGet, Data: data}, {Client: ours, Work: packedGet, Data: data}},
			[]row{{metric: readTime, ratio: 1 / 1.2}, {metric: copyTime}}},
		{"saving", "Steady updates, saved and not", []job{{Client: ours, Work: steady, Data: data, Saved: true}, {Client: ours, Work: steady, Data: data}},
			[]row{{metric: pacedCPU, ratio: 1 / 1.1}, {metric: p99, ratio: 1 / 1.3}}},
		{"loading", "Loading ten times the objects, against the peer's first sync", []job{load, {Client: peer, Work: typed, Data: data}},
			[]row{{metric: cpu, ratio: 20}, {metric: wall}, {metric: heap}}},
		{"loading-scale", "Loading ten times the objects, against once", []job{load, {Client: packed, Work: restart, Data: data, Saved: true}},
			[]row{{metric: cpu, ratio: 1 / 1.3}, {metric: wall}}},
	}
}

// withFile gives a job that saves a file of its own, unless it has one.
func (j *job) withFile() (remove func(), err error) {
	if !j.Saved || j.File != "" {
		return func() {}, nil
	}
	dir, err := os.MkdirTemp("", "bench")
	j.File = filepath.Join(dir, "saved.db")
	return func() { _ = os.RemoveAll(dir) }, err
}

// saveFirst has another process sync and save.
func (j job) saveFirst() error {
	j.Work, j.Profile = typed, ""
	return command(j).Run()
}

func (r *run) openFile() (err error) {
	if r.Saved {
		r.file, err = disk.Open(r.File)
	}
	return err
}

// stop saves the last changes.
func (r *run) stop() error {
	if r.file == nil {
		return nil
	}
	r.factory.Shutdown()
	return r.file.Close()
}

func (r *run) checkResumed() error {
	for _, shard := range r.factory.Status().Resources[0].Shards {
		if !shard.Resumed {
			return fmt.Errorf("shard %s did not resume", shard.Shard)
		}
	}
	return nil
}

// addFunc is a queue for Enqueue.
type addFunc func(key string)

func (f addFunc) Add(key string) { f(key) }

// readOnce times a packed Get, or else a decode of the same objects, and a DeepCopy of each.
func (r *run) readOnce() error {
	places, texts := r.places(), map[string][]byte{}
	codec, err := wire.NewCodec[*Widget](nil, "", 0)
	if err != nil {
		return err
	}
	random, sample := rand.New(rand.NewPCG(4, 0)), make([]*Widget, 1024)
	for n := range sample {
		obj := r.Data.object(random.IntN(r.Data.Objects), 1, 0)
		texts[nameOf(n)], sample[n] = mustJSON(obj), obj.(*Widget)
	}
	read := func(n int) bool {
		_, err := codec.Decode(texts[nameOf(n%len(sample))])
		return err == nil
	}
	if r.Client == packed {
		read = func(n int) bool { p := places[n%len(places)]; return r.get(p.shard, p.cluster, p.name) }
	}
	return errors.Join(r.timeCalls(readTime, read), r.timeCalls(copyTime, func(n int) bool { return sample[n%len(sample)].DeepCopyObject() != nil }))
}

func (r *run) timeCalls(name metric, call func(n int) (ok bool)) error {
	runtime.GC()
	calls, began := 0, time.Now()
	for ; calls%1024 != 0 || time.Since(began) < 3*time.Second; calls++ {
		if !call(calls) {
			return fmt.Errorf("%s gave the wrong answer", name)
		}
	}
	r.figures[name] = micros(time.Since(began)) / float64(calls)
	return nil
}
