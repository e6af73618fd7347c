package multicluster

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/restmapper"
)

const (
	discoveryTimeout = 10 * time.Second
	// discoveryPause keeps lookups of a missing kind from flooding a shard.
	discoveryPause = time.Second
)

// catalog is the export's discovery. A virtual workspace answers it from the
// export, so one workspace's answer holds for all.
type catalog struct {
	current atomic.Pointer[edition]

	mu    sync.Mutex
	turns map[string]chan attempt // by shard
}

// edition is one answer. The first is empty, and has a nil mapper.
type edition struct {
	mapper   meta.RESTMapper
	replaced chan struct{}
}

// attempt is a shard's last discovery. Holding it is the turn to make the next.
type attempt struct {
	ended time.Time
	err   error
}

func newCatalog() *catalog {
	c := &catalog{turns: map[string]chan attempt{}}
	c.current.Store(&edition{replaced: make(chan struct{})})
	return c
}

// refresh replaces an edition by asking a workspace's shard, unless that shard was
// asked a moment ago or another answers first. Shards take turns apart, so one
// that hangs holds up no other.
func (c *catalog) refresh(ctx context.Context, stale *edition, w *workspace) error {
	shard := w.shard()
	turn := c.turn(shard)
	var last attempt
	select {
	case <-stale.replaced:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("waiting for discovery on shard %q: %w", shard, ctx.Err())
	case last = <-turn:
	}
	defer func() { turn <- last }()
	if c.current.Load() != stale {
		return nil
	}
	if time.Since(last.ended) < discoveryPause {
		return last.err
	}

	mapper, err := discover(ctx, w)
	if err != nil {
		// Only the text, as a 404 here must not pass for an object's.
		err = fmt.Errorf("discovery on shard %q: %s", shard, err.Error())
	} else {
		close(c.current.Swap(&edition{mapper, make(chan struct{})}).replaced)
	}
	if err != nil && ctx.Err() != nil {
		// The caller gave up, which says nothing about the shard.
		return fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	last = attempt{time.Now(), err}
	return err
}

func (c *catalog) turn(shard string) chan attempt {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.turns[shard] == nil {
		c.turns[shard] = make(chan attempt, 1)
		c.turns[shard] <- attempt{}
	}
	return c.turns[shard]
}

// discover fails on a partial answer, which would make kinds look absent.
func discover(ctx context.Context, w *workspace) (meta.RESTMapper, error) {
	ctx, cancel := context.WithTimeout(ctx, discoveryTimeout)
	defer cancel()
	client, err := discovery.NewDiscoveryClientForConfigAndClient(w.GetConfig(), within(ctx, w.GetHTTPClient()))
	if err != nil {
		return nil, err
	}
	groups, lists, err := client.ServerGroupsAndResources()
	if err != nil {
		return nil, err
	}
	byVersion := map[string][]metav1.APIResource{}
	for _, list := range lists {
		byVersion[list.GroupVersion] = list.APIResources
	}
	var all []*restmapper.APIGroupResources
	for _, group := range groups {
		versions := map[string][]metav1.APIResource{}
		for _, v := range group.Versions {
			versions[v.Version] = byVersion[schema.GroupVersion{Group: group.Name, Version: v.Version}.String()]
		}
		all = append(all, &restmapper.APIGroupResources{Group: *group, VersionedResources: versions})
	}
	return restmapper.NewDiscoveryRESTMapper(all), nil
}
