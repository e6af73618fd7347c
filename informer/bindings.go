package informer

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/merge"
	"github.com/shardwatch/shardwatch/internal/syncstate"
	"github.com/shardwatch/shardwatch/watchlist"
)

// bindingsIdle is how long a watch of bindings outlasts the last request that
// needed it, if it has never found a workspace. A retry then starts no new one.
const bindingsIdle = 10 * time.Second

// bindingWatch is the factory's own watch of APIBindings, which serves moves,
// routing and Workspaces. It runs only once one of them needs it.
type bindingWatch struct {
	*merge.Bindings

	// The factory's lock guards these.
	lasting bool // it runs until Shutdown
	users   int
	idle    *time.Timer
}

func (b *bindingWatch) tracker() *syncstate.Tracker { return b.Tracker }
func (b *bindingWatch) start()                      { b.Tracker.Start() }
func (b *bindingWatch) reconsider(string, bool)     {}
func (b *bindingWatch) claimsChanged(string)        {}
func (b *bindingWatch) resend(func(string) bool)    {}
func (b *bindingWatch) Status() ResourceStatus      { return resourceStatus(b.Tracker) }

func (b *bindingWatch) setShards(shards shardset.State) func() { return b.SetShards(shards) }

// watchBindings needs f.mu.
func (f *Factory) watchBindings() *bindingWatch {
	if f.bindings != nil {
		return f.bindings
	}
	resource := shardset.Bindings
	if slices.ContainsFunc(f.shards.Shards, func(s *shardset.Shard) bool { return s.Link().Service.Kind == shardset.Lifecycle }) {
		resource = shardset.LogicalClusters
	}
	if f.options.marker != nil {
		resource = f.options.marker.Resource
	}
	f.bindings = &bindingWatch{Bindings: merge.NewBindings(f.ctx, &f.shared, merge.BindingsConfig{
		Name: f.uniqueName(resource), Marker: f.options.marker,
		Open: func(link *shardset.Link, resource schema.GroupVersionResource, example watchlist.Object) (merge.Stream[watchlist.Object], error) {
			return newStream[watchlist.Object](f, link.Streams, resource, options{example: example})
		},
		// A shard starts serving with a binding, so a poll now saves up to a backoff.
		OnReady: func(shard *shardset.Shard) {
			for _, m := range f.members() {
				m.tracker().PollEarly(shard)
			}
		},
	})}
	f.add(f.bindings)
	return f.bindings
}

// borrowBindings returns the watch for one request. Call giveBack afterwards, and
// say whether it found the workspace. Otherwise a typing error would leave a watch
// of every binding on every shard running for good.
func (f *Factory) borrowBindings() (tracker *syncstate.Tracker, giveBack func(useful bool)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	b := f.watchBindings()
	b.users++
	b.stopTimer()
	return b.Tracker, func(useful bool) {
		f.mu.Lock()
		defer f.mu.Unlock()
		if b.users, b.lasting = b.users-1, b.lasting || useful; b.users == 0 && !b.lasting && !f.stopped {
			f.discardLater(b)
		}
	}
}

func (f *Factory) discardLater(b *bindingWatch) {
	var idle *time.Timer
	idle = time.AfterFunc(bindingsIdle, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if b.idle == idle && !b.lasting && !f.stopped {
			f.bindings = nil
			f.remove(b)
			b.Discard()
		}
	})
	b.idle = idle
}

func (b *bindingWatch) stopTimer() {
	if b.idle != nil {
		b.idle.Stop()
		b.idle = nil
	}
}
