package replicas

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/roundtripper"
)

type lease = coordinationv1.Lease

// client sends the requests for the Leases of one namespace. It is safe for concurrent use.
//
// Clocks of different machines are never compared. A holder stops work when deadline has passed since it sent its last
// successful renewal. The other replicas wait for the whole duration, from when they saw that renewal.
type client struct {
	// A Lease lasts for duration, and is renewed once in each period. A replica looks at the time once in each tick.
	duration, deadline, period, tick time.Duration

	namespace string
	pool      *roundtripper.Pool
	leases    coordinationclient.LeaseInterface
	// wasSlow is set by each request that takes longer than a period.
	wasSlow atomic.Bool
}

func newClient(config *rest.Config, namespace string, duration time.Duration) (_ *client, err error) {
	c := &client{duration: duration, deadline: duration * 2 / 3, period: duration * 2 / 15, tick: duration / 30, namespace: namespace}
	if c.pool, err = roundtripper.NewPool(config); err != nil {
		return nil, err
	}
	typed, err := coordinationclient.NewForConfig(c.config())
	switch {
	case c.pool.Base().Host == "":
		return nil, errors.New("the config has no host")
	case err != nil:
		return nil, err
	}
	c.leases = typed.Leases(namespace)
	return c, nil
}

func (c *client) config() *rest.Config {
	config := c.pool.Base()
	config.QPS, config.RateLimiter = -1, nil // A renewal must not wait behind the user's own requests.
	config.ContentConfig = rest.ContentConfig{ContentType: runtime.ContentTypeJSON}
	return config
}

func (c *client) failure(verb string, err error) *trouble.Error {
	return trouble.New(trouble.LeasesUnavailable, "cannot %s Leases in namespace %q: %w", verb, c.namespace, printable.Error(err))
}

// errChanged is a write that has failed because the Lease is not as it was read.
var errChanged = trouble.New(trouble.LeasesUnavailable, "someone else keeps changing the Lease")

func (c *client) do(verb string, send func(context.Context) error) *trouble.Error {
	// One request that hangs must not cost the Lease. Requests go on at a stop, to release it.
	ctx, cancel := context.WithTimeout(context.Background(), c.deadline/2)
	defer cancel()
	began, err := time.Now(), send(ctx)
	if time.Since(began) > c.period {
		c.wasSlow.Store(true)
	}
	switch {
	case err == nil:
		return nil
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err), apierrors.IsNotFound(err) && verb != "create":
		return errChanged
	}
	return c.failure(verb, err)
}

// get returns nil for a Lease that does not exist.
func (c *client) get(name string) (found *lease, _ *trouble.Error) {
	why := c.do("get", func(ctx context.Context) (err error) {
		if found, err = c.leases.Get(ctx, name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			found, err = nil, nil
		}
		return err
	})
	return found, why
}

// put creates a Lease that has no version, and otherwise updates it on condition of that version.
func (c *client) put(l *lease) (stored *lease, why *trouble.Error) {
	if l.ResourceVersion == "" {
		why = c.do("create", func(ctx context.Context) (err error) {
			stored, err = c.leases.Create(ctx, l, metav1.CreateOptions{})
			return err
		})
	} else {
		why = c.do("update", func(ctx context.Context) (err error) {
			stored, err = c.leases.Update(ctx, l, metav1.UpdateOptions{})
			return err
		})
	}
	if why != nil {
		return nil, why
	}
	return stored, nil
}

// remove deletes a Lease, unless it has changed.
func (c *client) remove(l *lease) *trouble.Error {
	return c.do("delete", func(ctx context.Context) error {
		return c.leases.Delete(ctx, l.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: &l.ResourceVersion}})
	})
}

func foreign(l *lease, format string, args ...any) *trouble.Error {
	return trouble.New(trouble.LeaseConflict, "the Lease %s/%s %s", l.Namespace, l.Name, fmt.Sprintf(format, args...))
}
