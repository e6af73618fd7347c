package informer_test

import (
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/fake"
)

// delayedWriter calls delay before each write.
type delayedWriter struct {
	http.ResponseWriter
	delay func()
}

func (w delayedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w delayedWriter) Write(p []byte) (int, error) {
	w.delay()
	return w.ResponseWriter.Write(p)
}

// lagging has a shard send each event a second late, while late is set.
func lagging(shard *fake.Shard, resource schema.GroupVersionResource) (late *atomic.Bool) {
	late = new(atomic.Bool)
	shard.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		next.ServeHTTP(delayedWriter{w, func() {
			if late.Load() {
				time.Sleep(time.Second)
			}
		}}, req)
	}, fake.Only(resource))
	return late
}

// holding has a shard's watches send nothing while held is set.
func holding(shard *fake.Shard, resource schema.GroupVersionResource) (held *atomic.Bool) {
	held = new(atomic.Bool)
	shard.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		next.ServeHTTP(delayedWriter{w, func() {
			for held.Load() && req.Context().Err() == nil {
				time.Sleep(100 * time.Millisecond)
			}
		}}, req)
	}, fake.Only(resource), fake.Verbs("watch"))
	return held
}
