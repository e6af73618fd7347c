package informer

import (
	"cmp"
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/internal/net/partition"
)

// An endpoint slice has only URLs. This file finds the Shard object that each belongs to.
// An endpoint keeps its own name, which Leases and metrics use, since whether the Shards can
// be read may differ between replicas and from one moment to the next.

const (
	shardNamesTimeout = 30 * time.Second
	shardNamesRetry   = time.Minute
)

// findShardNames starts a lookup if a virtual workspace has a new URL, or to retry a temporary failure. It does not block. It
// runs only when someone reads the status, so other factories need no permission to list Shards.
func (f *Factory) findShardNames() (found <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var urls []string
	known := map[string]string{}
	retry := !f.namesFailed.IsZero() && time.Since(f.namesFailed) >= shardNamesRetry
	for _, s := range f.shards.Shards {
		link := s.Link()
		name, asked := f.shardNames[link.URL]
		known[link.URL] = name
		if (!asked || retry) && (link.Service.Kind == shardset.Export || link.Service.Kind == shardset.Lifecycle) {
			urls = append(urls, link.URL)
		}
	}
	f.shardNames = known
	if len(urls) == 0 || f.sourceName() == "" || f.stopped {
		return f.namesFound
	}
	done := make(chan struct{})
	f.namesFound, f.namesFailed = done, time.Time{}
	f.running.Go(func() {
		defer close(done)
		ctx, cancel := context.WithTimeout(f.ctx, shardNamesTimeout)
		defer cancel()
		all, err := partition.List(ctx, f.pool.Base())
		if err != nil {
			f.log.V(2).Info("Cannot read kcp's names of the shards", "cause", printable.Error(err))
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		if err != nil && !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) {
			f.namesFailed = time.Now()
		}
		for _, url := range urls {
			f.shardNames[url] = cmp.Or(all.NameOf(url), f.shardNames[url])
		}
	})
	return done
}

// statusForPage waits a moment for the names.
func (f *Factory) statusForPage() Status {
	if found := f.findShardNames(); found != nil {
		select {
		case <-found:
		case <-time.After(time.Second):
		}
	}
	return f.Status()
}

func (f *Factory) withShardNames(status ResourceStatus) ResourceStatus {
	f.mu.Lock()
	defer f.mu.Unlock()
	for n, s := range status.Shards {
		status.Shards[n].KCPName = f.shardNames[s.URL]
	}
	return status
}
