package informer

import (
	"context"
	"errors"
	"fmt"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/shardwatch/shardwatch/internal/keys"
	"github.com/shardwatch/shardwatch/internal/printable"
	"github.com/shardwatch/shardwatch/internal/store"
)

// WaitForWrite waits until the cache has caught up with a write: it shows that
// state of the object or a later one, which may be its deletion. Pass the object
// that the server returned, as soon as it has, since its version means something
// only on the shard that holds the workspace at that time. If the cache cannot
// tell which that is, the factory starts to watch APIBindings.
func (i *Informer[T]) WaitForWrite(ctx context.Context, written T) error {
	if isNil(written) || written.GetResourceVersion() == "" {
		return errors.New("the object has no resourceVersion: pass the one that the server returned")
	}
	cluster, version := logicalcluster.From(written).String(), written.GetResourceVersion()
	key := keys.Join(cluster, written.GetNamespace(), written.GetName())
	// The server sends nothing about an object that the selector excludes.
	selector, _ := labels.Parse(i.options.labels) // For has checked it.
	excluded := !selector.Matches(labels.Set(written.GetLabels())) || len(i.namespaces) > 0 && !i.namespaces.Has(written.GetNamespace())

	var target *shard // where the write went
	var followed bool // the cache has had a version of it
	for {
		changed := i.tracker.changes()
		var located <-chan struct{}
		home, present := i.factory.locations.home(cluster)
		if target == nil && !present && !excluded && (home != nil || i.options.fields != "") {
			// With no objects it may have moved unseen, or never be seen. Its binding tells.
			bindings := i.factory.watchBindings().tracker
			changes, settled := bindings.changes(), bindings.settled(store.Scope{})
			if home, present = i.factory.locations.home(cluster); !present && !settled {
				home, located = nil, changes
			}
		}
		if target == nil {
			target = home
		}
		var reached string
		var skipped error
		if target != nil {
			reached, skipped = i.tracker.standing(target, key)
		}
		order, err := resourceversion.CompareResourceVersion(reached, version)
		passed := err == nil && order >= 0
		// A shard that has left, or whose objects were dropped, has no more to say.
		emptied := target != nil && target.left.Load() || followed && reached == ""
		followed = followed || reached != ""

		i.mu.Lock()
		entry, owner := i.owners.Owner(key)
		held := i.held.Holds(key)
		i.mu.Unlock()
		same := entry != nil && entry.UID == written.GetUID()
		switch {
		case passed && skipped != nil:
			return skipped
		case held:
		case passed, same && entry.Version == version, (excluded || emptied) && entry == nil:
			return nil
		case same && home != target && home != nil && owner == home.name:
			return nil // The workspace has moved since, and took the write along.
		}

		select {
		case <-changed:
		case <-located:
		case <-i.ctx.Done():
			return fmt.Errorf("the informer of %s has %w", i.tracker.name, ErrStopped)
		case <-ctx.Done():
			why := i.tracker.whyUnknown(cluster, key)
			if why == nil && target != nil {
				why = fmt.Errorf("shard %s is at version %q", printable.String(target.name), reached)
			} else if why == nil {
				why = errors.New("no shard has shown its workspace")
			}
			return fmt.Errorf("waiting for %s %q at version %q: %w: %w", i.tracker.name, key, version, ctx.Err(), why)
		}
	}
}
