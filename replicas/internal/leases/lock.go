package leases

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/retry"
)

// Spec describes one Lease.
type Spec struct {
	Name   string
	Labels map[string]string
	// Annotations is called for each write. It may be nil.
	Annotations func() map[string]string
	// View, if set, has watched the Lease. It spares the wait for one that has expired.
	// If it is the view's own Lease, renewals stop while the view does not show them, since
	// this process would then not see what the others write either.
	View *View
}

// Lock is one Lease, for this process to hold. It is safe for concurrent use, but
// campaigns must not overlap.
type Lock struct {
	client *Client
	spec   Spec
	// turn keeps requests from overlapping, and guards lease.
	turn  chan struct{}
	lease *coordinationv1.Lease

	mu   sync.Mutex
	hold *Hold // of the present campaign
	// holder is as last read or written. twin says that it has this process's identity,
	// and has renewed the Lease since this process first read it.
	holder Holder
	twin   bool
	wrote  bool // a write may have made this process the holder
}

// Lock sends no request.
func (c *Client) Lock(spec Spec) *Lock {
	return &Lock{client: c, spec: spec, turn: make(chan struct{}, 1)}
}

// Close is for a lock that will not be used again. Its failures no longer count as trouble.
func (l *Lock) Close() { l.client.forget(l.spec.Name) }

// Holder returns who had the Lease at the last request, and whether that is another
// running process of the same identity.
func (l *Lock) Holder() (holder Holder, twin bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.holder, l.twin
}

func (l *Lock) inTurn(ctx context.Context, do func() error) error {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
		return do()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// read and write need the turn.
func (l *Lock) read(ctx context.Context) error {
	lease, err := l.client.get(ctx, l.spec.Name)
	if err == nil {
		l.observe(lease)
	}
	return err
}

func (l *Lock) observe(lease *coordinationv1.Lease) {
	self, holder := l.client.Self, holderOf(lease)
	renewed := l.lease != nil && !l.lease.Spec.RenewTime.Equal(lease.Spec.RenewTime)
	l.lease = lease
	l.mu.Lock()
	defer l.mu.Unlock()
	twin := holder != self && holder.Identity == self.Identity && holder == l.holder && (renewed || l.twin)
	if holder != l.holder || twin != l.twin {
		l.client.Changed.Send()
	}
	if l.holder, l.twin = holder, twin; holder != self && l.hold != nil {
		l.hold.loseIfWon()
	}
}

var errDeaf = errors.New("the watch does not show this replica's own writes")

func (l *Lock) write(ctx context.Context, verb string, spec coordinationv1.LeaseSpec) error {
	c, lease := l.client, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: l.spec.Name}}
	if verb == "update" {
		lease = l.lease.DeepCopy()
	}
	holding := *spec.HolderIdentity != ""
	echoed := holding && l.spec.View != nil && l.spec.View.clock == l.spec.Name
	if echoed && l.spec.View.isDeaf() {
		c.note(watching, errDeaf)
		return errDeaf
	}
	sent := time.Now()
	spec.RenewTime = c.stamp(sent)
	lease.Spec, lease.Labels = spec, merged(lease.Labels, l.spec.Labels)
	lease.Annotations = merged(lease.Annotations, map[string]string{processAnnotation: c.Self.Process})
	if l.spec.Annotations != nil {
		lease.Annotations = merged(lease.Annotations, l.spec.Annotations())
	}
	l.mu.Lock()
	hold := l.hold
	l.wrote = true
	l.mu.Unlock()

	send := c.update
	if verb == "create" {
		send = c.create
	}
	lease, err := send(ctx, lease)
	if err != nil {
		return err
	}
	if l.observe(lease); holding {
		hold.extend(sent, c.deadline())
	}
	if echoed {
		l.spec.View.expect(sent)
	}
	return nil
}

func merged(to, from map[string]string) map[string]string {
	if to == nil {
		return maps.Clone(from)
	}
	maps.Copy(to, from)
	return to
}

// Renew writes the Lease now, with its present annotations, if this process holds it.
// If that fails, the next renewal carries them.
func (l *Lock) Renew(ctx context.Context) {
	_ = l.inTurn(ctx, func() error {
		l.mu.Lock()
		hold := l.hold
		l.mu.Unlock()
		if hold == nil || !hold.Valid() {
			return nil
		}
		return l.write(ctx, "update", l.lease.Spec)
	})
}

// Release lets another process take the Lease at once, if this one has it. With remove,
// it then deletes the Lease. The campaign must have stopped. If it fails, the Lease expires.
func (l *Lock) Release(ctx context.Context, remove bool) error {
	l.mu.Lock()
	wrote := l.wrote
	l.mu.Unlock()
	if !wrote {
		return nil
	}
	// A write that was cut short may have been made, or may still be.
	return retry.RetryOnConflict(retry.DefaultRetry, func() error { return l.release(ctx, remove) })
}

func (l *Lock) release(ctx context.Context, remove bool) error {
	return l.inTurn(ctx, func() error {
		if err := l.read(ctx); err != nil || holderOf(l.lease) != l.client.Self {
			return err
		}
		spec := l.lease.Spec
		spec.HolderIdentity = new("")
		if err := l.write(ctx, "update", spec); err != nil || !remove {
			return err
		}
		return l.client.Delete(ctx, l.spec.Name, l.lease.ResourceVersion)
	})
}

// resource is a Lock as client-go's elector wants it.
type resource struct{ *Lock }

func (r resource) Get(ctx context.Context) (record *resourcelock.LeaderElectionRecord, version []byte, err error) {
	err = r.inTurn(ctx, func() error {
		if err := r.read(ctx); err != nil {
			return err
		}
		record, version = resourcelock.LeaseSpecToLeaderElectionRecord(&r.lease.Spec), []byte(r.lease.ResourceVersion)
		record.HolderIdentity = holderOf(r.lease).String()
		if r.spec.View != nil && r.spec.View.hasExpired(r.lease) {
			record.HolderIdentity = ""
		}
		return nil
	})
	return record, version, err
}

func (r resource) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return r.put(ctx, "create", record)
}

func (r resource) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return r.put(ctx, "update", record)
}

func (r resource) put(ctx context.Context, verb string, record resourcelock.LeaderElectionRecord) error {
	record.HolderIdentity = r.client.Self.Identity
	return r.inTurn(ctx, func() error { return r.write(ctx, verb, resourcelock.LeaderElectionRecordToLeaseSpec(&record)) })
}

func (r resource) RecordEvent(string) {}
func (r resource) Identity() string   { return r.client.Self.String() }
func (r resource) Describe() string   { return r.spec.Name }
