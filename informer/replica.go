package informer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/shardwatch/shardwatch/internal/core/dispatch"
	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/internal/private"
	"github.com/shardwatch/shardwatch/internal/share"
	"github.com/shardwatch/shardwatch/watchlist"
)

// ReplicaGroup is a *replicas.Group. It is an interface so that only programs that use
// that package link it.
type ReplicaGroup interface{ replicaGroup }

type replicaGroup = sealed.Holder[share.Member]

// replica connects a factory to its group.
type replica struct {
	factory  *Factory
	member   share.Member
	host     share.Host
	takeover takeover
	// gateChanged wakes follow, which notifies the handlers. allowed delivers to the handlers of OnWorkAllowed, and taken
	// reports takeovers.
	gateChanged    wakeup.Signal
	allowed, taken *dispatch.Dispatcher[struct{}]
	// announced has what the handlers of Workspaces know to be owned. It is replaced under the directory's lock.
	announced atomic.Pointer[share.Slots]

	stop    context.CancelFunc // set by start
	running sync.WaitGroup

	mu sync.Mutex
	// toResend has the slots that were taken since follow last looked.
	toResend share.Slots
}

func newReplica(f *Factory, group ReplicaGroup) (*replica, error) {
	if sealed.Of(group) == nil {
		return nil, errors.New("the group of replicas is nil, or not from replicas.New")
	}
	r := &replica{
		factory: f, member: sealed.Of(group), takeover: newTakeover(f), gateChanged: wakeup.NewSignal(),
		allowed: dispatch.New[struct{}](&f.running), taken: dispatch.New[struct{}](&f.running), stop: func() {},
	}
	changed := wakeup.NewSignal()
	gate := share.NewGate(func() {
		changed.Send()
		r.gateChanged.Send()
	})
	unbound := func(cluster string) string { return f.directory.Locate(cluster).Unbound }
	r.host = share.Host{Gate: gate, Backlog: share.NewBacklog(gate, unbound, changed.Send), Changed: changed, Health: r.health, Take: r.take}
	r.announced.Store(new(share.Slots))
	return r, r.member.Attach()
}

func (r *replica) start(ctx context.Context) {
	r.factory.running.Go(func() { r.follow(ctx) })
	member, stop := context.WithCancel(ctx)
	r.stop = stop
	r.running.Go(func() { r.member.Run(member, r.host) })
}

func (r *replica) leave() {
	r.stop()
	r.running.Wait()
	r.allowed.Close()
	r.taken.Close()
}

func (r *replica) owns(cluster string) bool {
	owned, _ := r.host.Gate.Slots()
	return owned.HasCluster(cluster)
}

// inUse returns the function for cache.Config.InUse, or nil for a nil replica.
func (r *replica) inUse() func(cluster string) bool {
	if r == nil {
		return nil
	}
	return r.owns
}

func (r *replica) allow(cluster string) {
	r.allowed.Send(dispatch.Note[struct{}]{Kind: dispatch.Update, Key: cluster})
	r.allowed.Flush()
}

func (r *replica) health() (health share.Health, known bool) {
	f := r.factory
	if !wakeup.IsClosed(f.works.stopping) {
		health.Controllers, _ = r.allowed.Backlog()
	}
	state := f.state()
	trackers, workspaces := f.awaited()
	if workspaces != nil && workspaces.dispatcher.Starting() {
		return health, state.Answered // A handler may be starting informers, as a provider's does.
	}
	for _, shard := range state.Shards {
		lacks := func(t *progress.Tracker) bool {
			stream := t.On(shard)
			return stream == nil || stream.Standing().State != watchlist.Synced && stream.Standing().Finding == nil
		}
		// A replica that has started later does not know a shard that the source has left out.
		if !shard.LeftOut() && !slices.ContainsFunc(trackers, lacks) {
			health.Shards++
		}
	}
	return health, state.Answered
}

func (r *replica) take(slots share.Slots, hadOwner bool) {
	if hadOwner {
		r.takeover.begin(slots, r.allow)
	}
	r.host.Gate.Open(slots)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.toResend = r.toResend.Union(slots)
	r.gateChanged.Send()
}

// follow does the slow work after slots have changed their owner, so that this work delays no renewal of a Lease. It returns
// when ctx ends.
func (r *replica) follow(ctx context.Context) {
	f := r.factory
	for wasOpen := (share.Slots{}); ; {
		select {
		case <-r.gateChanged:
		case <-ctx.Done():
			return
		}
		r.mu.Lock()
		taken := r.toResend
		r.toResend = share.Slots{}
		r.mu.Unlock()
		owned, open := r.host.Gate.Slots()
		lost := r.announce(owned)
		for _, m := range f.members() {
			if !taken.IsEmpty() {
				m.merged().Resend(taken.HasCluster)
			}
			if !lost.IsEmpty() {
				m.merged().PackUnused()
			}
		}
		if !open.Without(wasOpen).Union(taken).IsEmpty() {
			r.allow("")
		}
		wasOpen = open
		if !taken.IsEmpty() {
			r.taken.Send(dispatch.Note[struct{}]{})
			r.taken.Flush()
		}
	}
}

// announce tells the log and the handlers of Workspaces which slots are owned, and returns those that no longer are.
func (r *replica) announce(owned share.Slots) (lost share.Slots) {
	f, before := r.factory, *r.announced.Load()
	if owned == before {
		return lost
	}
	switch lost = before.Without(owned); {
	case before.IsEmpty():
		f.log.Info("This replica has begun to own workspaces")
	case owned.IsEmpty():
		f.log.Info("This replica owns no workspaces any more")
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.directory.WithMembers(func(members []*place.Member) {
		r.announced.Store(&owned)
		if f.workspaces != nil {
			f.workspaces.sendOwnership(members, lost.Union(owned.Without(before)))
		}
	})
	return lost
}

// whyNoWrite returns an error if this replica may not send the request. A nil replica allows every request.
func (r *replica) whyNoWrite(ctx context.Context, to *route) error {
	if r == nil || !to.needsOwner {
		return nil
	}
	if journal := private.JournalOf(ctx); journal != nil && journal.Permit != nil {
		if underWay, err := journal.Permit.Check(); underWay {
			return err
		}
	}
	if !r.owns(to.cluster) {
		return fmt.Errorf("workspace %q is %w by this replica, and the request does not have the context of a reconcile", to.cluster, ErrNotOwned)
	}
	return nil
}
