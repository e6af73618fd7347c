package informer

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/shardwatch/shardwatch/internal/core/cache"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/watchlist"
)

// reader is behind the listers and the indexer. It checks their arguments, and waits for the factory's own writes.
type reader[T watchlist.Object] struct {
	informer *Informer[T]
	patience cache.Patience
}

// read calls try once the cache has the factory's own writes, and after a takeover also the previous owner's writes. If the
// reader has a context and try returns ErrNotSynced, read waits for the pending data, and calls try again. If the wait for
// writes failed, it returns that error, and otherwise the error of try.
func (r reader[T]) read(scope store.Scope, name string, try func() error) (err error) {
	c, ctx := r.informer.cache, r.patience.Context
	behind := r.informer.factory.replica.awaitTakeover(ctx, c, scope)
	if _, scoped := scope.Cluster(); !scoped && c.Tracker.IsImpatient() {
		behind = nil
	}
	pending := c.AfterWrites(r.patience, scope, name, func() {
		if err = try(); ctx == nil || !errors.Is(err, ErrNotSynced) {
			return
		}
		whyStillUnknown := c.Wait(ctx, scope)
		if err = try(); errors.Is(err, ErrNotSynced) && ctx.Err() != nil {
			err = cmp.Or(whyStillUnknown, err)
		}
	})
	pending = cmp.Or(behind, pending)
	if pending != nil && name == "" {
		return fmt.Errorf("%w: %w", ErrIncomplete, pending)
	}
	return cmp.Or(pending, err)
}

func (r reader[T]) get(cluster, namespace, name string) (T, error) {
	obj, found, err := r.find(cluster, namespace, name)
	return obj, r.informer.orNotFound(found, err, name)
}

func (i *Informer[T]) orNotFound(found bool, err error, name string) error {
	if !found && err == nil {
		return apierrors.NewNotFound(i.tracker().Resource.GroupResource(), name)
	}
	return err
}

// find returns no error for an object that does not exist.
func (r reader[T]) find(cluster, namespace, name string) (T, bool, error) {
	if mayWait := r.informer.cache.HasPendingWrites() || r.informer.factory.replica.isTakingOver(); mayWait && name != "" {
		return r.findLater(cluster, namespace, name)
	}
	obj, found, err := r.informer.peek(cluster, namespace, name)
	if err != nil && r.patience.Context != nil && name != "" {
		return r.findLater(cluster, namespace, name)
	}
	return obj, found, err
}

func (r reader[T]) findLater(cluster, namespace, name string) (obj T, found bool, err error) {
	err = r.read(store.InNamespace(cluster, namespace), name, func() (err error) {
		obj, found, err = r.informer.peek(cluster, namespace, name)
		return err
	})
	if err != nil {
		return *new(T), false, err
	}
	return obj, found, nil
}

// peek is find that never waits.
func (i *Informer[T]) peek(cluster, namespace, name string) (obj T, found bool, err error) {
	if obj, found, err = i.cache.Get(cluster, namespace, name); !found {
		err = cmp.Or(i.checkCluster(cluster), i.filter.whyExcluded(namespace, name), err)
	}
	return obj, found, err
}

// checkCluster rejects a value that is not a cluster name. Otherwise every object would look deleted.
func (i *Informer[T]) checkCluster(cluster string) error {
	switch {
	case cluster != "" && i.factory.sourceInfo.One != nil:
		return fmt.Errorf("the source is one cluster, so a key is namespace/name: leave out the workspace %q", cluster)
	case cluster == "" && i.cache.Store.HasClusters():
		return errors.New("no cluster was given: a key is cluster|namespace/name")
	case cluster == logicalcluster.Wildcard.String():
		return errors.New("the wildcard is not a cluster: to read all workspaces, leave out Cluster")
	case strings.Contains(cluster, ":") && !strings.HasPrefix(cluster, "system:"):
		return fmt.Errorf("%q is a path, not a cluster's name: Workspaces.Get finds the name", cluster)
	}
	return nil
}

// whyUnlistable returns an error for a scope that no cache of this informer could list.
func (i *Informer[T]) whyUnlistable(scope store.Scope) error {
	if cluster, scoped := scope.Cluster(); scoped {
		return cmp.Or(i.checkCluster(cluster), i.filter.whyExcluded(scope.Namespace(), ""))
	}
	return nil
}

// readList is [reader.read] for a list.
func readList[T watchlist.Object, Item any](r reader[T], scope store.Scope, try func() ([]Item, error)) (list []Item, _ error) {
	if err := r.informer.whyUnlistable(scope); err != nil {
		return nil, err
	}
	err := r.read(scope, "", func() (err error) {
		list, err = try()
		return err
	})
	return list, err
}

func (r reader[T]) list(scope store.Scope, selector labels.Selector) ([]T, error) {
	return readList(r, scope, func() ([]T, error) { return r.informer.cache.List(scope, selector) })
}

func (r reader[T]) collect(scope store.Scope, take func() []*cache.Entry[T]) ([]T, error) {
	return readList(r, scope, func() ([]T, error) { return r.informer.cache.Collect(scope, take) })
}

func (r reader[T]) byIndex(scope store.Scope, index, value string) ([]T, error) {
	scope, take, err := r.informer.indexed(scope, index, value)
	if err != nil {
		return nil, err
	}
	return r.collect(scope, take)
}
