package disk_test

import (
	"compress/gzip"
	"flag"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/shardwatch/shardwatch/informer"
)

var newSample = flag.String("new-sample", "", "write a sample of the present format to this file, which must not exist")

// sampleHistory leaves a file with every kind of entry: it has put, updated and removed
// objects, and stops while a workspace is between two shards.
func sampleHistory(w *world, running bool) {
	w.factory = []informer.FactoryOption{informer.WithMoveGrace(30 * time.Second)}
	began := time.Now()
	var r *run
	if running {
		r = w.synced()
	}
	step := func(n time.Duration) { pass(time.Until(began.Add(n * 5 * time.Second))) }
	step(1)
	w.wb.Update(widget("x", "second"))
	w.wb.Create(widget("removed", ""))
	step(2)
	w.wb.Delete(gvr, "ns", "removed")
	moving := w.b.Workspace("root:moving")
	moving.Bind(w.export)
	moving.Create(widget("x", ""))
	moving.Create(widget("y", ""))
	step(3)
	move := moving.BeginMove(w.a)
	move.Leave()
	if step(4); running {
		r.stop()
	}
	move.Arrive()
	moving.Delete(gvr, "ns", "y")
}

// A file of each released format is in testdata. Never write one again: users have its like.
func TestReleasedFormatsOpenWhole(t *testing.T) {
	samples := must(filepath.Glob("testdata/format-*.db.gz"))
	if len(samples) == 0 {
		t.Fatal("there are no samples")
	}
	for _, sample := range samples {
		bubble(t, func(w *world) {
			w.fixUser()
			sampleHistory(w, false)
			w.useSample(sample)

			r := w.synced()
			equal(w, "the damage", r.factory.Status().SavedCache.Damage, nil)
			r.expectResumed("a", "b")
			r.expectHeard(allAdded("add moving|ns/x", "delete moving|ns/y")...)
		})
	}
}

// That file names the informer's part by the selector as it was spelt.
func TestASelectorWithSpacesFindsItsPartOfAFileOfFormat1(t *testing.T) {
	bubble(t, func(w *world) {
		w.fixUser()
		sampleHistory(w, false)
		w.useSample("testdata/spelt-selector.db.gz")
		w.informer = append(w.informer, informer.WithLabelSelector(" name == y"))
		r := w.start()
		r.expectHeard("add wa|ns/y", "add wb|ns/y", "delete moving|ns/y")
		r.expectResumed("a", "b")
	})
}

func (w *world) useSample(sample string) {
	compressed := must(os.Open(sample))
	defer func() { check(compressed.Close()) }()
	check(os.MkdirAll(filepath.Dir(w.path), 0o700))
	check(os.WriteFile(w.path, must(io.ReadAll(must(gzip.NewReader(compressed)))), 0o600))
}

func TestWriteANewSample(t *testing.T) {
	if *newSample == "" {
		t.Skip("needs -new-sample")
	}
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.fixUser()
		sampleHistory(w, true)
		file := must(os.OpenFile(*newSample, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600))
		compressor := gzip.NewWriter(file)
		must(compressor.Write(must(os.ReadFile(w.path))))
		check(compressor.Close())
		check(file.Close())
	})
}

// fixUser hides the fake's token and CA, which differ from run to run, inside the transport.
func (w *world) fixUser() {
	given := w.config
	w.config = &rest.Config{Host: given.Host, Dial: given.Dial, Proxy: given.Proxy, TLSClientConfig: rest.TLSClientConfig{Insecure: true}}
	w.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transport.NewBearerAuthRoundTripper(given.BearerToken, next)
	})
}
