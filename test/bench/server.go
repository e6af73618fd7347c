package main

import (
	"bytes"
	"encoding/json"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// address is how clients reach a server.
type address struct {
	Shards  []string
	Control string
	// Provider is the URL of the export's workspace. Only a whole provider needs it.
	Provider string
	CA       []byte
	// Kubeconfig is for a real kcp, in place of CA and Control.
	Kubeconfig string
	// Bytes is the length of each shard's snapshot.
	Bytes []int
}

const (
	// updates is how many a server has ready. Each changes another object, as far
	// as there are enough.
	updates = 100_000
	// unsent stands for the time in an encoded update, and is as long.
	unsent = 1_000_000_000_000_000_000
	// pingCluster is a small workspace on the last shard.
	pingCluster = "ping"
)

// server has the shards, and makes them change when a client's control request says so.
type server struct {
	data    dataset
	shards  []*shard
	updates func() [][]byte
	// paused and resume hold the first shard's snapshot before its bookmark.
	pause          atomic.Bool
	paused, resume chan struct{}
	// refusing makes lists get 429.
	refusing atomic.Bool
	// requests counts all that the shards get, and asks those for one workspace's bindings.
	requests, asks atomic.Int64
}

// serve prints its address, and runs until its input ends.
func serve(data dataset) error {
	start := serveInformers
	if data.Provider {
		start = serveProvider
	}
	if err := json.NewEncoder(os.Stdout).Encode(start(data)); err != nil {
		return err
	}
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}

// listen starts a server with HTTP/2 and TLS, and returns its URL. All have the same CA.
func (a *address) listen(handler http.Handler) (url string) {
	listener := httptest.NewUnstartedServer(handler)
	listener.EnableHTTP2, listener.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	listener.StartTLS()
	a.CA = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: listener.Certificate().Raw})
	return listener.URL
}

func serveInformers(data dataset) (at address) {
	s := &server{data: data, paused: make(chan struct{}), resume: make(chan struct{})}
	for n := range data.Shards {
		sh := &shard{server: s, number: n, clusters: map[logicalcluster.Name]int{}}
		s.shards = append(s.shards, sh)
		at.Shards = append(at.Shards, at.listen(sh)+exportPath)
	}
	for n := range data.Workspaces {
		s.shards[data.shardOf(n)].clusters[data.clusterOf(n)] = n
	}
	s.shards[data.Shards-1].clusters[pingCluster] = data.Workspaces
	for n := range data.Objects {
		sh := s.shards[data.shardOf(n)]
		sh.last, sh.lastVersion = data.frame(watch.Added, data.object(n, n+1, 0)), n+1
		sh.snapshot.Write(sh.last)
		sh.ends = append(sh.ends, sh.snapshot.Len())
	}
	s.updates = sync.OnceValue(func() [][]byte { return s.encode(watch.Modified, updates) })
	for _, sh := range s.shards {
		at.Bytes = append(at.Bytes, sh.snapshot.Len())
	}

	control := http.NewServeMux()
	control.HandleFunc("POST /reset", s.reset)
	control.HandleFunc("POST /count", s.count)
	control.HandleFunc("POST /settle", s.settle)
	control.HandleFunc("POST /prepare", func(http.ResponseWriter, *http.Request) { s.updates() })
	control.HandleFunc("POST /update", func(_ http.ResponseWriter, r *http.Request) { s.send(r, s.updates()) })
	control.HandleFunc("POST /delete", func(_ http.ResponseWriter, r *http.Request) { s.send(r, s.encode(watch.Deleted, number(r, "to"))) })
	control.HandleFunc("POST /expire", s.expire)
	control.HandleFunc("POST /resume", func(http.ResponseWriter, *http.Request) { s.resume <- struct{}{} })
	control.HandleFunc("POST /refuse", func(http.ResponseWriter, *http.Request) { s.refusing.Store(true) })
	control.HandleFunc("POST /confirm", func(http.ResponseWriter, *http.Request) { s.refusing.Store(false) })
	control.HandleFunc("POST /ping", s.ping)
	at.Control = httptest.NewServer(control).URL
	return at
}

// number returns a request's parameter. One left out is zero.
func number(r *http.Request, name string) int {
	n, _ := strconv.Atoi(r.URL.Query().Get(name))
	return n
}

// reset takes the shards back to their snapshots, for the next client.
func (s *server) reset(http.ResponseWriter, *http.Request) {
	for _, sh := range s.shards {
		sh.mu.Lock()
		sh.version = s.data.Objects + 1
		sh.mu.Unlock()
	}
	s.requests.Store(0)
	s.asks.Store(0)
}

// count responds with the requests since the last count.
func (s *server) count(w http.ResponseWriter, _ *http.Request) {
	_ = json.NewEncoder(w).Encode(figures{requests: float64(s.requests.Swap(0)), asks: float64(s.asks.Swap(0))}) // The client sees a failure.
}

// settle returns when no change can fall between two watches.
func (s *server) settle(_ http.ResponseWriter, r *http.Request) {
	for _, sh := range s.shards {
		for sh.lastingWatch() == nil && r.Context().Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
	}
}

// versionOf returns that of a change. It leaves room for the versions that watches take.
func (s *server) versionOf(change int) int { return s.data.Objects + 1_000_000 + change }

func (s *server) encode(event watch.EventType, count int) (frames [][]byte) {
	for n := range count {
		frames = append(frames, s.data.frame(event, s.data.object(n%s.data.Objects, s.versionOf(n), unsent)))
	}
	return frames
}

// send sends the changes from..to, to the shards from shard on. With a rate in
// events a second, each is stamped and flushed. Without, they go as one block.
func (s *server) send(r *http.Request, changes [][]byte) {
	rate, from, end, first := number(r, "rate"), number(r, "from"), number(r, "to"), number(r, "shard")
	blocks := make([][]byte, len(s.shards))
	began, stamp := time.Now(), []byte(strconv.Itoa(unsent))
	for n, frame := range changes[from:end] {
		to := s.data.shardOf(from + n)
		switch {
		case r.Context().Err() != nil:
			return
		case to < first:
		case rate == 0:
			blocks[to] = append(blocks[to], frame...)
		default:
			time.Sleep(time.Until(began.Add(time.Duration(n) * time.Second / time.Duration(rate))))
			s.shards[to].change(bytes.Replace(frame, stamp, strconv.AppendInt(nil, time.Now().UnixNano(), 10), 1), s.versionOf(from+n))
		}
	}
	var sending sync.WaitGroup
	for to, block := range blocks {
		if block != nil {
			sending.Go(func() { s.shards[to].change(block, s.versionOf(end-1)) })
		}
	}
	sending.Wait()
}

// expire ends the first shard's watch with a 410, and returns when the next
// snapshot has been sent but for its bookmark.
func (s *server) expire(w http.ResponseWriter, r *http.Request) {
	s.settle(w, r)
	s.pause.Store(true)
	defer s.pause.Store(false)
	status := apierrors.NewResourceExpired("too old resource version").ErrStatus
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	open := s.shards[0].lastingWatch()
	s.shards[0].change(s.data.frame(watch.Error, &status), 0)
	close(open.end)
	<-s.paused
}

// ping updates one object a hundred times a second, for as long as the request lasts.
func (s *server) ping(_ http.ResponseWriter, r *http.Request) {
	for last := s.shards[len(s.shards)-1]; r.Context().Err() == nil; {
		time.Sleep(10 * time.Millisecond)
		version := last.takeVersion() + 1
		obj := s.data.object(0, version, time.Now().UnixNano()).(*Widget)
		obj.Annotations[logicalcluster.AnnotationKey] = pingCluster
		last.change(s.data.frame(watch.Modified, obj), version)
	}
}
