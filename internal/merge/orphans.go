package merge

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/syncstate"
)

// orphans is what is known of the logs of shards that have left. A workspace in one of
// them may be moving.
type orphans struct {
	mu sync.Mutex
	// unread says that such logs may exist, with any workspace in them. reading says that
	// they are being opened.
	unread, reading bool
	// clusters has those of each log that has been read and still waits, by the shard's URL.
	clusters map[string]sets.Set[string]
}

func (o *orphans) change(do func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	do()
}

func (c *Cache[T]) mayBeOrphan(cluster string) bool {
	o := &c.orphans
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, clusters := range o.clusters {
		if clusters.Has(cluster) {
			return true
		}
	}
	return o.unread && (o.reading || len(c.shelf.Unopened()) > 0)
}

// clearOrphans deals with the logs of shards that the source no longer names. As at any
// other time, that is evidence only after a while. A move can last, so no log waits for another.
func (c *Cache[T]) clearOrphans() {
	o := &c.orphans
	var logs sync.WaitGroup
	defer logs.Wait()
	// What was in doubt when the cache stopped stays in doubt.
	defer o.change(func() { o.unread = o.unread && c.ctx.Err() != nil })
	if !c.config.NamedSource || len(c.shelf.Unopened()) == 0 {
		return
	}
	select {
	case <-c.Tracker.Synced(store.Scope{}):
	case <-c.ctx.Done():
		return
	}
	if len(c.shelf.Unopened()) == 0 {
		return
	}
	var source shardset.State
	for answered := false; !answered; answered = source.Err == nil {
		select {
		case <-time.After(c.config.Linger):
		case <-c.ctx.Done():
			return
		}
		source = c.Tracker.Source()
	}
	named := sets.New[string]()
	for _, shard := range slices.Concat(source.Shards, source.Remote) {
		named.Insert(shard.Link().URL)
	}
	o.change(func() { o.reading, o.clusters = true, map[string]sets.Set[string]{} })
	for _, url := range slices.DeleteFunc(c.shelf.Unopened(), named.Has) {
		log, contents := c.shelf.OpenOrphan(url, &c.packer)
		records, clusters := c.withoutIgnored(slices.Collect(maps.Values(contents.Records))), sets.New[string]()
		for _, record := range records {
			clusters.Insert(keys.Cluster(record.Key))
		}
		o.change(func() { o.clusters[url] = clusters })
		logs.Go(func() {
			shown := c.showOnceAbsent(records)
			if log.Close(!shown); shown {
				o.change(func() { delete(o.clusters, url) })
			}
		})
	}
}

// WhySavedMayMove returns an error for a workspace that no shard has shown, while saved
// objects wait for a move to end. The key may be empty.
func (c *Cache[T]) WhySavedMayMove(cluster, key string) error {
	dir := c.shared.Directory
	if !dir.HasGrace() || !c.unheard.has(key) && !c.mayBeOrphan(cluster) {
		return nil
	}
	if place := dir.Locate(cluster); place.Shard == nil && place.Nowhere == 0 && !place.Fixed {
		return fmt.Errorf("%w: %w", syncstate.ErrNotSynced, syncstate.WhyMoving(fmt.Sprintf("workspace %q", cluster), place))
	}
	return nil
}
