package informer

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/internal/core/dispatch"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/internal/share"
)

// sharedMoveGrace is the default where replicas divide the shards. Without a grace, each
// move to another replica's shard would be a delete.
const sharedMoveGrace = 30 * time.Second

// ReplicaGroup is a *replicas.Group. It is an interface so that only programs that use
// that package link it.
type ReplicaGroup interface{ share.Group }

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

	stop    context.CancelFunc // set by start
	running sync.WaitGroup
}

func newReplica(f *Factory, group ReplicaGroup) (*replica, error) {
	if isNil(group) || share.MemberOf(group) == nil {
		return nil, errors.New("the group of replicas is nil, or not from replicas.New")
	}
	r := &replica{factory: f, member: share.MemberOf(group), changed: wakeup.NewSignal(), allowed: dispatch.New[struct{}](&f.running), stop: func() {}}
	r.gate = share.NewGate(r.member.Divides(), r.changed, r.allow)
	r.announced.Store(new(sets.New[string]()))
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

func (r *replica) Gate() *share.Gate            { return r.gate }
func (r *replica) Changed() wakeup.Signal       { return r.changed }
func (r *replica) Cache(names sets.Set[string]) { r.factory.endpoints.SetShare(names) }
func (r *replica) SetNoShare(why error)         { r.factory.endpoints.SetNoShare(why) }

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
	for _, given := range slices.Concat(state.Shards, state.Remote) {
		shard := share.Shard{Name: given.Name, LeftOut: given.LeftOut(), Tried: !given.Remote, Synced: !given.Remote}
		for _, m := range r.factory.members() {
			tried, synced := m.tracker().Standing(given)
			shard.Tried, shard.Synced = shard.Tried && tried, shard.Synced && synced
		}
		shards = append(shards, shard)
	}
	slices.SortFunc(shards, func(a, b share.Shard) int { return strings.Compare(a.Name, b.Name) })
	return shards, state.Answered || state.NoShare != nil
}

func (f *Factory) workspaceHandlersAreStarting() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.workspaces != nil && f.workspaces.dispatcher.Starting()
}

func (r *replica) SetOwned(unit string, owned bool) {
	f := r.factory
	f.mu.Lock()
	f.directory.WithBound(func(bound []directory.Bound) {
		now := r.announced.Load().Clone().Delete(unit)
		if owned {
			now.Insert(unit)
		}
		if r.announced.Store(&now); f.workspaces != nil {
			f.workspaces.sendOwnership(bound, unit)
		}
	})
	f.mu.Unlock()
	if !owned {
		return
	}
	for _, m := range f.members() {
		m.resend(func(cluster string) bool {
			shard := f.directory.Locate(cluster).Shard
			return shard != nil && r.unit(shard.Name) == unit
		})
	}
}

func (r *replica) Disputed(cluster string, theirs sets.Set[string]) {
	dir := r.factory.directory
	if shard := dir.Locate(cluster).Shard; shard != nil && !theirs.Has(shard.Name) && r.owns(shard.Name) {
		dir.Doubt(cluster)
	}
}

func (r *replica) Caches(cluster string) bool { return r.factory.directory.Locate(cluster).Cached }
