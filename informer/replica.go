package informer

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/internal/core/dispatch"
	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/internal/share"
	"github.com/shardwatch/shardwatch/watchlist"
)

// ReplicaGroup is a *replicas.Group. It is an interface so that only programs that use
// that package link it.
type ReplicaGroup interface{ sealed.Holder[share.Member] }

// replica connects a factory to its group. It is the group's [share.Host].
type replica struct {
	factory *Factory
	member  share.Member
	gate    *share.Gate
	changed wakeup.Signal
	allowed *dispatch.Dispatcher[struct{}] // for OnWorkAllowed
	// announced has what the handlers of Workspaces know to be owned. It is replaced under
	// the directory's lock.
	announced atomic.Pointer[sets.Set[string]]

	outside atomic.Pointer[error]

	stop    context.CancelFunc // set by start
	running sync.WaitGroup
}

func newReplica(f *Factory, group ReplicaGroup) (*replica, error) {
	if sealed.Of(group) == nil {
		return nil, errors.New("the group of replicas is nil, or not from replicas.New")
	}
	r := &replica{factory: f, member: sealed.Of(group), changed: wakeup.NewSignal(), allowed: dispatch.New[struct{}](&f.running), stop: func() {}}
	r.gate = share.NewGate(r.member.Divides(), r.changed, r.allow)
	r.announced.Store(new(sets.New[string]()))
	if r.member.Divides() {
		r.SetOutside(trouble.New(trouble.Handover, "this replica has not joined its group"))
	}
	return r, r.member.Attach()
}

func (f *Factory) divided() bool { return f.replica != nil && f.replica.member.Divides() }

func (r *replica) start(ctx context.Context) {
	ctx, r.stop = context.WithCancel(ctx)
	r.running.Go(func() { r.member.Run(ctx, r) })
}

func (r *replica) leave() {
	r.stop()
	r.running.Wait()
	r.allowed.Close()
}

// unit returns what must be owned to work on a shard.
func (r *replica) unit(shard string) string {
	if r.member.Divides() {
		return shard
	}
	return share.All
}

func (r *replica) owns(shard string) bool { return r.gate.Owns(r.unit(shard)) }

func (r *replica) allow(cluster string) {
	r.allowed.Send(dispatch.Note[struct{}]{Kind: dispatch.Update, Key: cluster})
	r.allowed.Flush()
}

func (f *Factory) state() shardset.State {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.shards
}

func (r *replica) Gate() *share.Gate      { return r.gate }
func (r *replica) Changed() wakeup.Signal { return r.changed }

func (r *replica) SetOutside(why error) { r.outside.Store(&why) }

// whyOutside returns nil once the replica has joined its group, and for a nil replica.
func (r *replica) whyOutside() error {
	if r == nil || r.outside.Load() == nil {
		return nil
	}
	return *r.outside.Load()
}

func (r *replica) Shards() (shards []share.Shard, answered bool) {
	state := r.factory.state()
	defer func() {
		// A handler of workspaces may be starting informers, as a provider's does.
		if r.factory.workspaceHandlersAreStarting() {
			for n := range shards {
				shards[n].Synced = false
			}
		}
	}()
	trackers, _ := r.factory.awaited()
	for _, given := range state.Shards {
		shard := share.Shard{Name: given.Name, LeftOut: given.LeftOut(), Tried: true, Synced: true}
		for _, t := range trackers {
			standing := new(progress.Standing)
			if stream := t.On(given); stream != nil {
				standing = stream.Standing()
			}
			shard.Tried = shard.Tried && standing.Tried
			shard.Synced = shard.Synced && (standing.State == watchlist.Synced || standing.Finding != nil)
		}
		shards = append(shards, shard)
	}
	return shards, state.Answered
}

func (f *Factory) workspaceHandlersAreStarting() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.workspaces != nil && f.workspaces.dispatcher.Starting()
}

func (r *replica) SetOwned(unit string, owned bool) {
	f := r.factory
	f.mu.Lock()
	f.directory.WithMembers(func(members []*place.Member) {
		now := r.announced.Load().Clone().Delete(unit)
		if owned {
			now.Insert(unit)
		}
		r.announced.Store(&now)
		if f.workspaces != nil {
			f.workspaces.sendOwnership(members, unit)
		}
	})
	f.mu.Unlock()
	if !owned {
		return
	}
	for _, m := range f.members() {
		m.merged().Resend(func(cluster string) bool {
			shard := f.shardOf(f.directory.Locate(cluster))
			return shard != nil && r.unit(shard.Name) == unit
		})
	}
}

func (r *replica) Disputed(cluster string, theirs sets.Set[string]) {
	dir := r.factory.directory
	if shard := dir.Locate(cluster).Home; shard != nil && !theirs.Has(shard.Name) && r.owns(shard.Name) {
		dir.SeenOn(cluster, nil)
	}
}

func (r *replica) Has(cluster string) bool {
	p := r.factory.directory.Locate(cluster)
	return p.Known && !p.HasEnded()
}
