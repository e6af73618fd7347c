package main

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/watch"
)

// This file has what the server does only for some works. Failed writes mean
// that the client has left.

// pingCluster is a small workspace on the last shard.
const pingCluster = "ping"

// serveShard answers what a factory with a move grace asks, besides its watch of objects.
func (s *server) serveShard(w http.ResponseWriter, r *http.Request, n int) {
	const lateVersion = "1000000000"
	switch watching := r.URL.Query().Has("watch"); {
	case watching && strings.HasSuffix(r.URL.Path, "/apibindings"):
		_, _ = fmt.Fprint(w, `{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"1","annotations":{"k8s.io/initial-events-end":"true"}}}}`)
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	case watching && strings.HasSuffix(r.URL.Path, "/"+quietResource):
		s.quietWatch(w, r, n)
	case watching:
		s.watchList(w, r, n)
	case s.refusing.Load():
		w.WriteHeader(http.StatusTooManyRequests)
	case strings.Contains(r.URL.Path, "/clusters/*/"):
		_, _ = fmt.Fprintf(w, `{"metadata":{"resourceVersion":"%d"},"items":[%s]}`, s.data.Objects+1, mustJSON(s.data.object(n, n+1, 0)))
	default:
		_, _ = fmt.Fprintf(w, `{"metadata":{"resourceVersion":%q},"items":[{"metadata":{"name":"any","resourceVersion":"1"}}]}`, lateVersion)
	}
}

// quietResource has one object on each shard, which changes twenty times a second.
const quietResource = "quiets"

func (s *server) quietWatch(w http.ResponseWriter, r *http.Request, shard int) {
	_, _ = w.Write(s.bookmark)
	for n := 0; r.Context().Err() == nil; n++ {
		var frame bytes.Buffer
		s.data.encode(&frame, watch.Modified, s.data.object(shard, s.data.Objects+2+n, time.Now().UnixNano()))
		_, _ = w.Write(frame.Bytes())
		_ = http.NewResponseController(w).Flush()
		time.Sleep(50 * time.Millisecond)
	}
}

// deleteAll sends a delete of every object, and refuses to confirm any until told to.
func (s *server) deleteAll(http.ResponseWriter, *http.Request) {
	s.refusing.Store(true)
	for n := range s.data.Objects {
		var frame bytes.Buffer
		s.data.encode(&frame, watch.Deleted, s.data.object(n, s.data.Objects+2+n, 0))
		s.shards[s.data.shardOf(n)].send(frame.Bytes(), n == s.data.Objects-1)
	}
}

// ping updates one object a hundred times a second, for as long as the request lasts.
func (s *server) ping(_ http.ResponseWriter, r *http.Request) {
	for n := 0; r.Context().Err() == nil; n++ {
		time.Sleep(10 * time.Millisecond)
		obj := s.data.object(0, s.data.Objects+2+n, time.Now().UnixNano()).(*Widget)
		obj.Annotations[logicalcluster.AnnotationKey] = pingCluster
		var frame bytes.Buffer
		s.data.encode(&frame, watch.Modified, obj)
		s.shards[len(s.shards)-1].send(frame.Bytes(), true)
	}
}
