package contract

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/shardwatch/shardwatch/fake"
)

// differences is also the table in docs/testing.md.
var differences = []struct {
	name         string
	observe      func(*subject) []string
	ours, theirs []string
}{
	{
		// A lost delete leaves an object in the cache for good.
		name: "a delete that only a snapshot shows",
		observe: func(s *subject) []string {
			all, scoped := s.listen(s, nil), s.listen(s.Cluster("alpha"), nil)
			s.start()
			s.beta.Delete(widgets.GVR, "default", "x")
			all.take()
			scoped.take()
			s.offline(func() { s.alpha.Delete(widgets.GVR, "default", "x") })
			return append(append(all.take(), scoped.take()...), describeAll(s.GetStore().List())...)
		},
		ours:   []string{"delete tombstone alpha|default/x=1", "delete tombstone alpha|default/x=1"},
		theirs: []string{"alpha|default/x=1"},
	},
	{
		// It is another object, and what was kept for the old one needs cleaning up.
		name: "a new UID in a snapshot",
		observe: func(s *subject) []string {
			h := s.listen(s.Cluster("alpha"), nil)
			s.start()
			h.take()
			s.offline(func() {
				s.alpha.Delete(widgets.GVR, "default", "x")
				s.alpha.Create(widget("x", 2))
			})
			return h.take()
		},
		ours:   []string{"delete tombstone alpha|default/x=1", "add alpha|default/x=2"},
		theirs: []string{"update from 1 to alpha|default/x=2"},
	},
	{
		// A shard that reconnects should not cost a reconcile of all it holds.
		name: "unchanged objects in a snapshot",
		observe: func(s *subject) []string {
			h := s.listen(s, nil)
			s.start()
			h.take()
			s.offline(func() {})
			return h.sorted()
		},
		theirs: []string{"update from 1 to alpha|default/x=1", "update from 1 to beta|default/x=1"},
	},
	{
		// In kcp this is normal for a shard, and must not hold up the others.
		name: "a resource that is not served",
		observe: func(s *subject) []string {
			s.shard.Unserve(widgets.GVR, fake.Silent)
			h := s.listen(s, nil)
			s.start()
			time.Sleep(time.Minute)
			synced := fmt.Sprint("synced: ", s.HasSynced())
			s.shard.Heal()
			time.Sleep(time.Minute)
			return append(h.sorted(), synced)
		},
		ours:   []string{"add alpha|default/x=1", "add beta|default/x=1", "synced: true"},
		theirs: []string{"synced: false"},
	},
	{
		// A view must not leak other workspaces, however it is used.
		name: "AddEventHandlerWithOptions on a Cluster view",
		observe: func(s *subject) []string {
			s.start()
			h := &handler{t: s}
			_, err := s.Cluster("alpha").AddEventHandlerWithOptions(h, cache.HandlerOptions{})
			check(s, err)
			return h.sorted()
		},
		ours:   firstList[:1],
		theirs: firstList,
	},
	{
		// The same.
		name: "the store of a Cluster view",
		observe: func(s *subject) []string {
			s.start()
			return describeAll(s.Cluster("alpha").GetStore().List())
		},
		ours:   []string{"alpha|default/x=1"},
		theirs: []string{"alpha|default/x=1", "beta|default/x=1"},
	},
	{
		// It would change every workspace's objects.
		name: "a transform on a Cluster view",
		observe: func(s *subject) []string {
			return verdict(s.Cluster("alpha").SetTransform(func(obj any) (any, error) { return obj, nil }))
		},
		ours:   refused,
		theirs: accepted,
	},
	{
		// client-go's contract keeps isInInitialList for the first list.
		name: "a later add on a Cluster view",
		observe: func(s *subject) []string {
			s.start()
			h := s.listen(s.Cluster("alpha"), nil)
			h.take()
			s.alpha.Create(widget("y", 1))
			return h.take()
		},
		ours:   []string{"add alpha|default/y=1"},
		theirs: []string{"initial alpha|default/y=1"},
	},
	{
		// Each handler has its own timer, so none has to be fixed before the start.
		name: "a late handler's resync, when the informer has none",
		observe: func(s *subject) []string {
			s.start()
			h := &handler{t: s}
			_, err := s.Cluster("alpha").AddEventHandlerWithResyncPeriod(h, time.Minute)
			check(s, err)
			h.take()
			time.Sleep(90 * time.Second)
			return h.take()
		},
		ours: []string{"update from 1 to alpha|default/x=1"},
	},
	{
		// A stuck handler's memory stays bounded by the number of keys.
		name: "more than 10,000 waiting events",
		observe: func(s *subject) []string {
			release := make(chan struct{})
			h := s.listen(s, func(any) { <-release })
			s.start()
			const updates = 10_100
			for size := range int64(updates) {
				s.alpha.Update(widget("x", size+2))
			}
			synctest.Wait()
			close(release)
			calls := h.take()
			_, last, _ := strings.Cut(calls[len(calls)-1], " to ")
			return []string{fmt.Sprint("merged: ", len(calls) < updates), last}
		},
		ours:   []string{"merged: true", "alpha|default/x=10101"},
		theirs: []string{"merged: false", "alpha|default/x=10101"},
	},
	{
		// Each term of leadership adds the same indexes.
		name: "an index that is added twice",
		observe: func(s *subject) []string {
			indexers := cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
			check(s, s.AddIndexers(indexers))
			return verdict(s.AddIndexers(indexers))
		},
		ours:   accepted,
		theirs: refused,
	},
	{
		// The store holds what the shards hold, and no shard would own the object.
		name:    "a write to the store",
		observe: func(s *subject) []string { return verdict(s.GetStore().Add(widget("y", 1))) },
		ours:    refused,
		theirs:  accepted,
	},
	{
		// A delete that is hidden leaves the object in the cache for good.
		name: "the delete of an ignored object",
		observe: func(s *subject) []string {
			ignoring := false
			check(s, s.SetIgnoreFunc(func(any) bool { return ignoring }))
			h := s.listen(s, nil)
			s.start()
			h.take()
			ignoring = true
			s.alpha.Delete(widgets.GVR, "default", "x")
			return h.take()
		},
		ours: []string{"delete alpha|default/x=1"},
	},
	{
		// Each shard has its own version, which the factory's status shows.
		name: "LastSyncResourceVersion",
		observe: func(s *subject) []string {
			s.start()
			return []string{fmt.Sprint("empty: ", s.LastSyncResourceVersion() == "")}
		},
		ours:   []string{"empty: true"},
		theirs: []string{"empty: false"},
	},
}

var accepted, refused = []string{"accepted"}, []string{"refused"}

func verdict(err error) []string {
	if err != nil {
		return refused
	}
	return accepted
}

func TestDifferences(t *testing.T) {
	for _, d := range differences {
		t.Run(d.name, func(t *testing.T) {
			with(t, ours, 0, func(s *subject) { equal(s, "shardwatch", d.observe(s), d.ours) })
			with(t, oursPacked, 0, func(s *subject) { equal(s, "packed", d.observe(s), d.ours) })
			with(t, theirs, 0, func(s *subject) { equal(s, "kcp", d.observe(s), d.theirs) })
		})
	}
}
