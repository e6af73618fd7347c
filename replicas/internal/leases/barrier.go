package leases

import (
	"context"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"
)

// sharers is the holder that stands for all replicas that share the shards.
const sharers = "sharing-replicas"

// Barrier keeps a single leader and replicas that share from working at once, as they
// would in a rolling update. If the leader's Lease exists, the replicas wait until it is
// free, and then keep it taken together. It is safe for concurrent use.
type Barrier struct {
	client *Client
	name   string

	// version is the Lease's as last seen, first at that time. Only Run uses them.
	version string
	at      time.Time

	mu     sync.Mutex
	leader Holder
	known  bool
}

// Barrier takes the name of the leader's Lease, and sends no request.
func (c *Client) Barrier(name string) *Barrier { return &Barrier{client: c, name: name} }

// Leader returns the single leader, or nobody. known is false until the first answer.
func (b *Barrier) Leader() (leader Holder, known bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.leader, b.known
}

// Run returns when ctx ends.
func (b *Barrier) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		leader, err := b.check(ctx)
		b.mu.Lock()
		defer b.mu.Unlock()
		if err == nil && (!b.known || leader != b.leader) {
			b.leader, b.known = leader, true
			b.client.Changed.Send()
		}
	}, b.client.Period())
}

func (b *Barrier) check(ctx context.Context) (leader Holder, err error) {
	c := b.client
	lease, err := c.get(ctx, b.name)
	if apierrors.IsNotFound(err) {
		return leader, nil
	}
	if err != nil {
		return leader, err
	}
	renewed := lease.ResourceVersion != b.version
	if renewed {
		b.version, b.at = lease.ResourceVersion, time.Now()
	}
	switch holder := holderOf(lease); {
	case holder.Identity == sharers && renewed:
		return leader, nil
	case holder.Identity != sharers && holder != Holder{} && time.Since(b.at) < durationOf(lease):
		return holder, nil
	}
	lease.Spec.HolderIdentity, lease.Spec.LeaseDurationSeconds = new(sharers), new(int32(c.Duration.Seconds()))
	lease.Spec.RenewTime = new(metav1.NowMicro())
	if lease, err = c.update(ctx, lease); err == nil {
		b.version = lease.ResourceVersion
	}
	return leader, err
}

func durationOf(lease *coordinationv1.Lease) time.Duration {
	return time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
}
