// Package leases holds Kubernetes Leases with client-go's elector, and watches those
// of other replicas.
//
// No clock is compared with another machine's. A holder stops when two thirds of the
// duration have passed since it sent its last good renewal. The others wait for the
// whole duration from when they saw that renewal.
package leases

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/roundtripper"
	"github.com/shardwatch/shardwatch/watchlist"
)

// processAnnotation tells two processes of one identity apart.
const processAnnotation = "shardwatch/process"

// Holder is one process. The zero value is nobody.
type Holder struct{ Identity, Process string }

func holderOf(lease *coordinationv1.Lease) Holder {
	if identity := ptr.Deref(lease.Spec.HolderIdentity, ""); identity != "" {
		return Holder{identity, lease.Annotations[processAnnotation]}
	}
	return Holder{}
}

func (h Holder) String() string {
	if h == (Holder{}) {
		return ""
	}
	return h.Identity + "/" + h.Process
}

// Client is one process's access to the Leases of one namespace. It is safe for
// concurrent use.
type Client struct {
	Self Holder
	// Duration is how long a Lease lasts. It is a whole number of seconds.
	Duration time.Duration
	// Changed is sent when a trouble begins or ends, a Lease changes hands, or a view changes.
	Changed wakeup.Signal

	namespace string
	pool      *roundtripper.Pool
	leases    coordinationclient.LeaseInterface
	streams   *watchlist.Client
	epoch     time.Time

	mu       sync.Mutex
	troubles map[request]failure
}

// NewClient sends no request.
func NewClient(config *rest.Config, namespace, identity string, duration time.Duration) (_ *Client, err error) {
	c := &Client{
		Self: Holder{identity, rand.Text()[:8]}, Duration: duration, Changed: wakeup.NewSignal(),
		namespace: namespace, epoch: time.Now(), troubles: map[request]failure{},
	}
	if c.pool, err = roundtripper.NewPool(config); err != nil {
		return nil, err
	}
	config = c.pool.Base()
	if config.Host == "" {
		return nil, errors.New("the config has no host")
	}
	// A renewal must not wait behind the user's own requests.
	config.QPS, config.RateLimiter = -1, nil
	config.ContentConfig = rest.ContentConfig{ContentType: runtime.ContentTypeJSON}
	typed, err := coordinationclient.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	c.leases = typed.Leases(namespace)
	c.streams, err = watchlist.NewClient(config)
	return c, err
}

// Close closes the connections.
func (c *Client) Close() { c.pool.Close() }

// Period is the time between two renewals.
func (c *Client) Period() time.Duration { return c.Duration * 2 / 15 }

// deadline is how long a renewal lets its holder go on.
func (c *Client) deadline() time.Duration { return c.Duration * 2 / 3 }

// stamp writes a time so that unstamp gets it back, even if the wall clock is set.
func (c *Client) stamp(t time.Time) *metav1.MicroTime {
	return &metav1.MicroTime{Time: c.epoch.Add(t.Sub(c.epoch))}
}

func (c *Client) unstamp(t *metav1.MicroTime) time.Time {
	return c.epoch.Add(t.Sub(c.epoch.Round(0)))
}

// do sends one request, and notes whether that kind of request works.
func (c *Client) do(ctx context.Context, r request, send func(context.Context) error) error {
	// One request that hangs must not cost the Lease.
	limited, cancel := context.WithTimeout(ctx, c.deadline()/2)
	defer cancel()
	err := send(limited)
	switch {
	case ctx.Err() != nil:
	case err == nil && (r.verb == "create" || r.verb == "update"):
		c.forget(r.name)
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err), apierrors.IsNotFound(err) && r.verb != "create":
		c.note(r, nil)
	default:
		c.note(r, err)
	}
	return err
}

func (c *Client) get(ctx context.Context, name string) (lease *coordinationv1.Lease, err error) {
	err = c.do(ctx, request{"get", name}, func(ctx context.Context) error {
		lease, err = c.leases.Get(ctx, name, metav1.GetOptions{})
		return err
	})
	return lease, err
}

func (c *Client) create(ctx context.Context, lease *coordinationv1.Lease) (created *coordinationv1.Lease, err error) {
	err = c.do(ctx, request{"create", lease.Name}, func(ctx context.Context) error {
		created, err = c.leases.Create(ctx, lease, metav1.CreateOptions{})
		return err
	})
	return created, err
}

func (c *Client) update(ctx context.Context, lease *coordinationv1.Lease) (updated *coordinationv1.Lease, err error) {
	err = c.do(ctx, request{"update", lease.Name}, func(ctx context.Context) error {
		updated, err = c.leases.Update(ctx, lease, metav1.UpdateOptions{})
		return err
	})
	return updated, err
}

// Delete removes a Lease, unless it has changed since that version.
func (c *Client) Delete(ctx context.Context, name, version string) error {
	return c.do(ctx, request{verb: "delete"}, func(ctx context.Context) error {
		return c.leases.Delete(ctx, name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: &version}})
	})
}
