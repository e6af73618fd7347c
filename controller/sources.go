package controller

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/watchlist"
)

// getter reads one informer's cache.
type getter func(key string) (metav1.Object, error)

func getterOf[T watchlist.Object](objects *informer.Informer[T]) getter {
	return func(key string) (metav1.Object, error) { return objects.Lister().GetByKey(key) }
}

// For reconciles each object of an informer, when it is added, changed or deleted. It does not
// reconcile one that is released, which may well exist: see [informer.Handler].
func For[T watchlist.Object](objects *informer.Informer[T]) Option {
	return func(c *settings) error {
		if objects == nil {
			return errors.New("the informer given to For is nil")
		}
		c.sources = append(c.sources, func(ctx context.Context, queue *Queue[string]) error {
			_, err := objects.Enqueue(ctx, queue)
			return err
		})
		c.owners = append(c.owners, getterOf(objects))
		return nil
	}
}

// Owns reconciles an object of [For] when one that it owns is added, changed or deleted.
// The owner is found by the name and UID in an owner reference, so no kind is needed.
func Owns[T watchlist.Object](owned *informer.Informer[T]) Option {
	return func(c *settings) error {
		c.needsOwners = true
		return Watches(owned, func(_ context.Context, obj T) ([]string, error) { return c.ownersOf(obj), nil })(c)
	}
}

// ownersOf leaves out an owner that is not cached. Its own add will queue it.
func (c *settings) ownersOf(obj metav1.Object) (found []string) {
	cluster := logicalcluster.From(obj).String()
	for _, reference := range obj.GetOwnerReferences() {
		// An owner is in the same namespace, or in none.
		for _, namespace := range []string{obj.GetNamespace(), ""} {
			key := keys.Join(cluster, namespace, reference.Name)
			for _, get := range c.owners {
				if owner, err := get(key); err == nil && owner.GetUID() == reference.UID {
					found = append(found, key)
				}
			}
		}
	}
	return found
}

// ExternalKeys reconciles the keys of what you hold outside kcp, to find those whose object
// was deleted while nobody watched. The function is called at the start and after each takeover,
// and may be called at other times. After an error, which is logged, it is called again with backoff.
//
// Where replicas divide the shards, a workspace that is on no shard has no owner, so its keys
// are dropped. A finalizer keeps a workspace from unbinding before you have cleaned up.
func ExternalKeys(list func(context.Context) (keys []string, err error)) Option {
	return func(c *settings) error {
		if list == nil {
			return errors.New("the function given to ExternalKeys is nil")
		}
		c.sources = append(c.sources, func(ctx context.Context, queue *Queue[string]) error {
			due := wakeup.NewSignal()
			due.Send()
			c.running.Go(func() { listWhenDue(ctx, due, list, queue) })
			return c.factory.OnWorkAllowed(ctx, func(workspace logicalcluster.Path) {
				if workspace.Empty() {
					due.Send()
				}
			})
		})
		return nil
	}
}

func listWhenDue(ctx context.Context, due wakeup.Signal, list func(context.Context) ([]string, error), queue *Queue[string]) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-due:
		}
		backoff := wait.Backoff{Duration: time.Second, Factor: 2, Steps: math.MaxInt, Cap: time.Minute}
		_ = backoff.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) {
			found, err := list(ctx)
			if err != nil && ctx.Err() == nil {
				klog.FromContext(ctx).Error(err, "Cannot list the external keys; will retry")
			}
			for _, key := range found {
				queue.AddReplay(key)
			}
			return err == nil, nil
		})
	}
}
