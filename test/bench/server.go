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
	"strings"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// address is how clients reach a server.
type address struct {
	Shards  []string
	Control string
	CA      []byte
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
)

type server struct {
	data     dataset
	shards   []*shard
	bookmark []byte
	updates  func() [][]byte
	// paused and resume hold the first shard's snapshot before its bookmark.
	pause          atomic.Bool
	paused, resume chan struct{}
	// refusing makes lists get 429.
	refusing atomic.Bool
}

type shard struct {
	snapshot bytes.Buffer
	ends     []int // of its events
	mu       sync.Mutex
	watch    http.ResponseWriter // nil unless a client follows changes
	end      chan struct{}
}

// serve prints its address, and runs until its input ends.
func serve(data dataset) error {
	s := &server{data: data, paused: make(chan struct{}), resume: make(chan struct{})}
	var at address
	for n := range data.Shards {
		s.shards = append(s.shards, new(shard))
		listener := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.serveShard(w, r, n) }))
		listener.EnableHTTP2, listener.Config.ErrorLog = true, log.New(io.Discard, "", 0)
		listener.StartTLS()
		at.Shards = append(at.Shards, listener.URL)
		at.CA = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: listener.Certificate().Raw})
	}
	for n := range data.Objects {
		sh := s.shards[data.shardOf(n)]
		data.encode(&sh.snapshot, watch.Added, data.object(n, n+1, 0))
		sh.ends = append(sh.ends, sh.snapshot.Len())
	}
	var bookmark bytes.Buffer
	data.encode(&bookmark, watch.Bookmark, data.endBookmark())
	s.bookmark, s.updates = bookmark.Bytes(), sync.OnceValue(s.encodeUpdates)
	for _, sh := range s.shards {
		at.Bytes = append(at.Bytes, sh.snapshot.Len())
	}

	control := http.NewServeMux()
	control.HandleFunc("POST /prepare", func(http.ResponseWriter, *http.Request) { s.updates() })
	control.HandleFunc("POST /update", s.update)
	control.HandleFunc("POST /expire", s.expire)
	control.HandleFunc("POST /resume", func(http.ResponseWriter, *http.Request) { s.resume <- struct{}{} })
	control.HandleFunc("POST /delete", s.deleteAll)
	control.HandleFunc("POST /confirm", func(http.ResponseWriter, *http.Request) { s.refusing.Store(false) })
	control.HandleFunc("POST /ping", s.ping)
	at.Control = httptest.NewServer(control).URL
	if err := json.NewEncoder(os.Stdout).Encode(at); err != nil {
		return err
	}
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}

func (s *server) encodeUpdates() (frames [][]byte) {
	for n := range updates {
		var frame bytes.Buffer
		s.data.encode(&frame, watch.Modified, s.data.object(n%s.data.Objects, s.data.Objects+2+n, unsent))
		frames = append(frames, frame.Bytes())
	}
	return frames
}

// watchList ignores failed writes: they mean that the client has left.
func (s *server) watchList(w http.ResponseWriter, r *http.Request, n int) {
	contentType := runtime.ContentTypeJSON
	if s.data.BuiltIn {
		contentType = runtime.ContentTypeProtobuf
	}
	if r.ProtoMajor != 2 || !strings.HasPrefix(r.Header.Get("Accept"), contentType) {
		log.Fatalf("not a watch in %s over HTTP/2: %s %s %v", contentType, r.Proto, r.URL, r.Header)
	}
	w.Header().Set("Content-Type", contentType+";stream=watch")
	sh, end := s.shards[n], make(chan struct{})
	if r.URL.Query().Has("sendInitialEvents") {
		sh.sendSnapshot(w, s.data.Bulk)
	}
	if n == 0 && s.pause.Load() {
		_ = http.NewResponseController(w).Flush()
		s.paused <- struct{}{}
		<-s.resume
	}
	sh.mu.Lock()
	sh.watch, sh.end = w, end
	_, _ = w.Write(s.bookmark)
	_ = http.NewResponseController(w).Flush()
	sh.mu.Unlock()

	select {
	case <-r.Context().Done():
	case <-end:
	}
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if sh.watch == w {
		sh.watch = nil
	}
}

func (sh *shard) sendSnapshot(w http.ResponseWriter, bulk bool) {
	if bulk {
		_, _ = w.Write(sh.snapshot.Bytes())
		return
	}
	from := 0
	for _, to := range sh.ends {
		_, _ = w.Write(sh.snapshot.Bytes()[from:to])
		_ = http.NewResponseController(w).Flush()
		from = to
	}
}

func (sh *shard) send(frames []byte, flush bool) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if sh.watch == nil {
		return
	}
	_, _ = sh.watch.Write(frames)
	if flush {
		_ = http.NewResponseController(sh.watch).Flush()
	}
}

// update sends the updates from..to, to the shards from shard on. With a rate in
// events a second, each is stamped and flushed. Without, they go as one block.
func (s *server) update(_ http.ResponseWriter, r *http.Request) {
	number := func(name string) int {
		n, _ := strconv.Atoi(r.URL.Query().Get(name)) // One left out is zero.
		return n
	}
	rate, from, first := number("rate"), number("from"), number("shard")
	blocks := make([][]byte, len(s.shards))
	began, stamp := time.Now(), []byte(strconv.Itoa(unsent))
	for n, frame := range s.updates()[from:number("to")] {
		to := s.data.shardOf(from + n)
		switch {
		case r.Context().Err() != nil:
			return
		case to < first:
		case rate == 0:
			blocks[to] = append(blocks[to], frame...)
		default:
			time.Sleep(time.Until(began.Add(time.Duration(n) * time.Second / time.Duration(rate))))
			s.shards[to].send(bytes.Replace(frame, stamp, strconv.AppendInt(nil, time.Now().UnixNano(), 10), 1), true)
		}
	}
	var sending sync.WaitGroup
	for to, block := range blocks {
		if block != nil {
			sending.Go(func() { s.shards[to].send(block, true) })
		}
	}
	sending.Wait()
}

// expire ends the first shard's watch with a 410, and returns when the next
// snapshot has been sent but for its bookmark.
func (s *server) expire(http.ResponseWriter, *http.Request) {
	s.pause.Store(true)
	defer s.pause.Store(false)
	status := apierrors.NewResourceExpired("too old resource version").ErrStatus
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	var frame bytes.Buffer
	s.data.encode(&frame, watch.Error, &status)
	s.shards[0].send(frame.Bytes(), true)
	close(s.shards[0].end)
	<-s.paused
}
