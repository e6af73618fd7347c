package main

import (
	"bytes"
	"fmt"
	"log"
	"net/http"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// This file answers the requests that clients send to a shard. It ignores failed writes: they
// mean that the client has left.

const (
	// askTime is how long a shard takes to list one workspace's bindings.
	askTime = 10 * time.Millisecond
	// quietResource has one object on each shard, which changes twenty times a second.
	quietResource = "quiets"
	// briefWatch is the longest watch that is opened for its bookmark.
	briefWatch = 10 * time.Second
)

// shard remembers only the last event of its snapshot, so a change reaches only the watch that is open.
type shard struct {
	*server
	number   int
	snapshot bytes.Buffer
	ends     []int // of its events
	// last is the snapshot's last event, which a start from the saved cache asks for again.
	last        []byte
	lastVersion int
	// clusters has the numbers of its workspaces.
	clusters map[logicalcluster.Name]int

	mu      sync.Mutex
	version int
	watch   *stream // nil unless a client follows changes
}

// stream is one open watch.
type stream struct {
	http.ResponseWriter
	request  *http.Request
	bookmark func(metav1.ObjectMeta) []byte
	end      chan struct{}
}

func (s *stream) send(frames []byte) {
	_, _ = s.Write(frames)
	_ = http.NewResponseController(s.ResponseWriter).Flush()
}

func (s *stream) wantsSnapshot() bool { return s.request.URL.Query().Has("sendInitialEvents") }

// length is zero unless the watch is brief.
func (s *stream) length() time.Duration {
	if length := time.Duration(number(s.request, "timeoutSeconds")) * time.Second; length <= briefWatch {
		return length
	}
	return 0
}

// timers fire when kcp would send a bookmark, and two seconds later at the timeout. They are nil unless the watch is brief.
func (s *stream) timers() (bookmark, timeout <-chan time.Time) {
	if length := s.length(); length > 0 {
		return time.After(length - 2*time.Second), time.After(length)
	}
	return nil, nil
}

// opening returns the bookmark that ends a snapshot at a version. A resumed watch gets one that
// brings it no further, so that the client does not take it for silent and open another.
func (s *stream) opening(version int) []byte {
	if !s.wantsSnapshot() {
		return s.bookmark(metav1.ObjectMeta{ResourceVersion: s.request.URL.Query().Get("resourceVersion")})
	}
	return s.bookmark(metav1.ObjectMeta{ResourceVersion: strconv.Itoa(version), Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"}})
}

func (sh *shard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	cluster, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, exportPath+"/clusters/"), "/")
	resource, watching := path.Base(r.URL.Path), r.URL.Query().Has("watch")
	isAsk := resource == "apibindings" && cluster != "*"
	if sh.requests.Add(1); isAsk {
		sh.asks.Add(1)
	}
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	s := &stream{ResponseWriter: w, request: r, bookmark: sh.data.bookmark, end: make(chan struct{})}
	switch {
	case watching && resource == "apibindings":
		sh.watchBindings(s)
	case watching && resource == quietResource:
		sh.watchQuiet(s)
	case watching:
		sh.watchObjects(s)
	case sh.refusing.Load():
		w.WriteHeader(http.StatusTooManyRequests)
	case r.Method != http.MethodGet:
		_, _ = w.Write(mustJSON(sh.data.object(0, 1, 0)))
	case isAsk:
		sh.ask(w, logicalcluster.Name(cluster))
	case resource == "apibindings":
		writeList(w, sh.present(), binding(sh.data.clusterOf(sh.number), sh.number))
	default:
		writeList(w, sh.present(), mustJSON(sh.data.object(sh.number, sh.number+1, 0)))
	}
}

func writeList(w http.ResponseWriter, version int, item []byte) {
	_, _ = fmt.Fprintf(w, `{"metadata":{"resourceVersion":"%d"},"items":[%s]}`, version, item)
}

func (sh *shard) ask(w http.ResponseWriter, cluster logicalcluster.Name) {
	workspace, found := sh.clusters[cluster]
	if !found {
		w.WriteHeader(http.StatusForbidden)
		return
	}
	version := sh.present()
	time.Sleep(askTime)
	writeList(w, version, binding(cluster, workspace))
}

func (sh *shard) present() int {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	return sh.version
}

// takeVersion returns the present version, and goes on to the next. So a client is always behind
// after a snapshot, as on a shard where other resources change.
func (sh *shard) takeVersion() int {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	sh.version++
	return sh.version - 1
}

// hold keeps a watch open.
func (sh *shard) hold(s *stream) {
	bookmark, timeout := s.timers()
	for {
		select {
		case <-bookmark:
			sh.mu.Lock()
			s.send(s.bookmark(metav1.ObjectMeta{ResourceVersion: strconv.Itoa(sh.version)}))
			sh.mu.Unlock()
		case <-timeout:
			return
		case <-s.end:
			return
		case <-s.request.Context().Done():
			return
		}
	}
}

func (sh *shard) watchBindings(s *stream) {
	s.bookmark = func(meta metav1.ObjectMeta) []byte {
		return dataset{}.frame(watch.Bookmark, &metav1.PartialObjectMetadata{TypeMeta: bindingType, ObjectMeta: meta})
	}
	if s.wantsSnapshot() {
		for cluster, workspace := range sh.clusters {
			s.send(fmt.Appendf(nil, "{\"type\":\"ADDED\",\"object\":%s}\n", binding(cluster, workspace)))
		}
	}
	s.send(s.opening(sh.takeVersion()))
	sh.hold(s)
}

func (sh *shard) watchQuiet(s *stream) {
	s.send(s.opening(sh.takeVersion()))
	for s.request.Context().Err() == nil {
		s.send(sh.data.frame(watch.Modified, sh.data.object(sh.number, sh.takeVersion(), time.Now().UnixNano())))
		time.Sleep(50 * time.Millisecond)
	}
}

func (sh *shard) watchObjects(s *stream) {
	contentType := runtime.ContentTypeJSON
	if sh.data.BuiltIn {
		contentType = runtime.ContentTypeProtobuf
	}
	if r := s.request; r.ProtoMajor != 2 || !strings.HasPrefix(r.Header.Get("Accept"), contentType) {
		log.Fatalf("not a watch in %s over HTTP/2: %s %s %v", contentType, r.Proto, r.URL, r.Header)
	}
	s.Header().Set("Content-Type", contentType+";stream=watch")
	if s.wantsSnapshot() {
		sh.sendSnapshot(s)
	}
	if sh.number == 0 && sh.pause.Load() {
		sh.paused <- struct{}{}
		<-sh.resume
	}
	opening := s.opening(sh.takeVersion())
	sh.mu.Lock()
	sh.watch = s
	s.send(opening)
	if !s.wantsSnapshot() && number(s.request, "resourceVersion") < sh.lastVersion {
		s.send(sh.last)
	}
	sh.mu.Unlock()

	sh.hold(s)
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if sh.watch == s {
		sh.watch = nil
	}
}

func (sh *shard) sendSnapshot(s *stream) {
	if sh.data.Bulk {
		s.send(sh.snapshot.Bytes())
		return
	}
	from := 0
	for _, to := range sh.ends {
		s.send(sh.snapshot.Bytes()[from:to])
		from = to
	}
}

// change sends events, of which the last has this version.
func (sh *shard) change(frames []byte, version int) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	sh.version = max(sh.version, version)
	if sh.watch != nil {
		sh.watch.send(frames)
	}
}

// lastingWatch returns nil unless the open watch will stay open.
func (sh *shard) lastingWatch() *stream {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if sh.watch == nil || sh.watch.length() > 0 {
		return nil
	}
	return sh.watch
}
