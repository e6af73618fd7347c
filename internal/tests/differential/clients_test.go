package differential_test

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/internal/net/transport"
	"github.com/shardwatch/shardwatch/watchlist"
)

// versions is each object's version, by name.
type versions map[string]string

// paced returns a config whose requests are slowed down once they come too fast, and
// reports that. Virtual time stands still for a client that retries with no pause, as
// the reflector does after some faults.
func paced(config *rest.Config, perSecond float32, tooFast func()) *rest.Config {
	limiter := flowcontrol.NewTokenBucketRateLimiter(perSecond, 50)
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transport.Func(func(req *http.Request) (*http.Response, error) {
			if !limiter.TryAccept() {
				tooFast()
				if err := limiter.Wait(req.Context()); err != nil {
					return nil, err
				}
			}
			return next.RoundTrip(req)
		})
	})
	return config
}

// runReflector starts client-go's reflector, and returns what reads its store.
func runReflector(ctx context.Context, t *testing.T, running *sync.WaitGroup, config *rest.Config) func() versions {
	client, err := dynamic.NewForConfig(paced(config, 0.1, func() {}))
	if err != nil {
		t.Fatal(err)
	}
	resource, store := client.Resource(widgets.GVR), cache.NewStore(cache.MetaNamespaceKeyFunc)
	reflector := cache.NewReflector(&cache.ListWatch{
		ListWithContextFunc:  func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return resource.List(ctx, o) },
		WatchFuncWithContext: resource.Watch,
	}, new(unstructured.Unstructured), store, 0)
	running.Go(func() { reflector.RunWithContext(klog.NewContext(ctx, klog.Logger{})) })
	return func() versions {
		all := versions{}
		for _, item := range store.List() {
			obj := item.(*unstructured.Unstructured)
			all[obj.GetName()] = obj.GetResourceVersion()
		}
		return all
	}
}

// mirror is a consumer of our stream.
type mirror struct {
	tooFast atomic.Bool

	mu              sync.Mutex
	current, staged versions
	state           watchlist.State
	statuses        []string
}

func runStream(ctx context.Context, t *testing.T, running *sync.WaitGroup, config *rest.Config) *mirror {
	m, began := new(mirror), time.Now()
	client, err := watchlist.NewClient(paced(config, 2, func() { m.tooFast.Store(true) }))
	if err != nil {
		t.Fatal(err)
	}
	stream, err := watchlist.New[*unstructured.Unstructured](client, widgets.GVR)
	if err != nil {
		t.Fatal(err)
	}
	running.Go(func() {
		for event := range stream.Events(ctx) {
			m.apply(event, time.Since(began))
		}
	})
	return m
}

func (m *mirror) apply(event watchlist.Event[*unstructured.Unstructured], at time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	target := m.current
	if m.staged != nil {
		target = m.staged
	}
	switch _, name, _ := strings.Cut(event.Key, "/"); event.Type {
	case watchlist.SnapshotBegin:
		m.staged = versions{}
	case watchlist.SnapshotAbort:
		m.staged = nil
	case watchlist.SnapshotEnd:
		m.current, m.staged = m.staged, nil
	case watchlist.Added, watchlist.Modified:
		target[name] = event.Version
	case watchlist.Deleted:
		delete(target, name)
	case watchlist.Status:
		m.state, m.statuses = event.State, append(m.statuses, fmt.Sprint(at.Round(time.Millisecond), " ", event.State, " ", event.Err))
	default:
	}
}

func (m *mirror) equals(server versions) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Equal(m.current, server)
}

// troubledSince reports whether the stream has been in another state than Synced
// since it had sent a number of statuses.
func (m *mirror) troubledSince(statuses int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state != watchlist.Synced || len(m.statuses) > statuses
}

func (m *mirror) lacksSnapshot() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.current == nil
}

func (m *mirror) history() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.statuses
}
