package controller

import (
	"context"
	"errors"
	"math"
	"strings"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/internal/private"
	"github.com/shardwatch/shardwatch/watchlist"
)

// getter reads one informer's cache.
type getter func(key string) (metav1.Object, error)

// getterOf does not wait for own writes, as handlers use it.
func getterOf[T watchlist.Object](objects *informer.Informer[T]) getter {
	return func(key string) (metav1.Object, error) { return sealed.Of(objects).Peek(key) }
}

// For reconciles each object of an informer, when it is added, changed or deleted. It does not reconcile an object that is
// released, because that object may still exist. See [informer.Handler].
//
// The informer may belong to another factory, which you have to start as well.
func For[T watchlist.Object](objects *informer.Informer[T], predicates ...Predicate) Option {
	return func(s *settings) error {
		if sealed.Of(objects) == nil {
			return errors.New("the informer given to For is nil")
		}
		passes, err := combine[T](predicates)
		s.owners, s.factories = append(s.owners, getterOf(objects)), append(s.factories, sealed.Of(objects).Factory())
		s.openers = append(s.openers, func(c *Controller) source {
			feed := sealed.Of(objects).Feed(c.name)
			source := sourceOf(c, feed, len(predicates) > 0, passes)
			if sealed.Of(objects).Factory() != private.Lifetime(sealed.Of(c.factory)) {
				source.replay = feed.Replay // A factory replays only its own informers.
			}
			return source
		})
		return err
	}
}

// sourceOf adds the key of each change of a feed that passes.
func sourceOf[T any](c *Controller, feed private.Feed[T], decode bool, passes func(private.Change[T]) bool) source {
	return source{close: feed.Close, start: func(ctx context.Context) error {
		return feed.Listen(ctx, decode, func(change private.Change[T]) {
			switch {
			case change.Kind.IsRelease():
				c.keys.forgetTerminal(change.Key)
			case passes(change):
				c.add(change.Key, reason{change.Replay, change.Stamp, change.Cause}, change.Finish)
			case change.Finish != nil:
				change.Finish()
			}
		})
	}}
}

// reason is why a source adds a key.
type reason struct {
	isReplay bool
	// stamp is that of the state that is the cause. deletion is set for a delete, and is the same on all replicas.
	stamp    private.Stamp
	deletion string
}

// add queues a key. finish, if set, is called once the key has been reconciled.
func (c *Controller) add(key string, why reason, finish func()) {
	if c.ofWorkspaces {
		key = c.workspaceOf(strings.TrimSpace(key)).String()
	}
	if why.deletion != "" {
		c.queue().fair.owe(key, why.deletion)
	}
	if why.isReplay {
		c.queue().AddReplay(key)
	} else {
		c.bringBack(key, c.keys.noteChange(key, why.stamp, finish))
	}
}

// Owns reconciles an object of [For] when an object that it owns is added, changed or deleted. The owner is found by the name
// and UID in an owner reference, so no kind is needed.
func Owns[T watchlist.Object](owned *informer.Informer[T], predicates ...Predicate) Option {
	return func(s *settings) error {
		s.needsOwners = true
		ownersOf := func(_ context.Context, obj T) ([]string, error) {
			return s.ownersOf(sealed.Of(owned).KeyOf(obj), obj), nil
		}
		return watches(owned, ownersOf, false, predicates)(s)
	}
}

// ownersOf leaves out an owner that is not cached. Its own add will queue it.
func (s *settings) ownersOf(ownedKey string, obj metav1.Object) (found []string) {
	cluster := keys.Cluster(ownedKey)
	for _, reference := range obj.GetOwnerReferences() {
		// An owner is in the same namespace, or in none.
		for _, namespace := range []string{obj.GetNamespace(), ""} {
			key := keys.Join(cluster, namespace, reference.Name)
			for _, get := range s.owners {
				if owner, err := get(key); err == nil && owner.GetUID() == reference.UID {
					found = append(found, key)
				}
			}
		}
	}
	return found
}

// ExternalKeys reconciles the keys of the things that you keep outside kcp. That finds those whose object was deleted while no
// controller was watching. list is called at the start and after each takeover, and may be called at other times. If it returns
// an error, the error is logged, and list is called again with backoff.
//
// With replicas, each replica calls list, and reconciles only the keys that it owns. So list must return the same keys on all
// replicas.
//
// For a controller of [NewForWorkspaces], a key is the name of a workspace, or the key of any object in it.
func ExternalKeys(list func(context.Context) (keys []string, err error)) Option {
	return func(s *settings) error {
		if list == nil {
			return errors.New("the function given to ExternalKeys is nil")
		}
		s.openers = append(s.openers, func(c *Controller) source {
			return source{close: func() {}, start: func(ctx context.Context) error {
				due := wakeup.NewSignal()
				due.Send()
				c.running.Go(func() { c.listWhenDue(ctx, due, list) })
				return c.factory.OnWorkAllowed(ctx, func(workspace logicalcluster.Path) {
					if workspace.Empty() {
						due.Send()
					}
				})
			}}
		})
		return nil
	}
}

// replayPause lets the several steps of one handover cost one replay.
const replayPause = time.Second

// replayAfterTakeovers does so until ctx ends, and does not block.
func (c *Controller) replayAfterTakeovers(ctx context.Context, replay func()) {
	due := wakeup.NewSignal()
	sealed.Of(c.factory).OnTakeover(ctx, due.Send)
	c.running.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			select {
			case <-due:
				replay()
			case <-ctx.Done():
			}
		}, replayPause)
	})
}

func (c *Controller) listWhenDue(ctx context.Context, due wakeup.Signal, list func(context.Context) ([]string, error)) {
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
				c.add(key, reason{isReplay: true}, nil)
			}
			return err == nil, nil
		})
	}
}
