package cache

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
)

// This file reads the store, and adds to each result what the store may lack.

// everyCluster is the key under which the waits for all workspaces are filed.
const everyCluster = "*"

// Get returns one object. If it is not found and the error is nil, it does not exist.
func (c *Cache[T]) Get(cluster, namespace, name string) (obj T, found bool, err error) {
	// The store can change between reading it and reading the workspace's state. So an object is absent only if the store lacks
	// it between two reads of that state.
	for looks := 0; ; looks++ {
		e, found := c.Store.Get(cluster, namespace, name)
		if c.skipped.count.Load() > 0 {
			if why := c.skipped.why(keys.Join(cluster, namespace, name)); why != nil {
				return obj, false, trouble.NotSynced(why)
			}
		}
		// Handlers of other informers can hear of a rejected claim before this store has released the objects. What an unchecked
		// shard shows is never released for that.
		if found && c.directory.IsClaimed(c.claimName) && len(c.Tracker.Source().Believed) == 0 {
			p := c.directory.Locate(cluster)
			if err := c.whyRefused(p, c.directory.ClaimOn(p.State, c.claimName).Access); err != nil {
				return obj, false, err
			}
		}
		if found && e.packed == nil {
			return e.object, true, nil
		}
		if found {
			obj, why := c.read(e)
			return obj, why == nil, trouble.NotSynced(why)
		}
		if err = cmp.Or(err, c.whyUnknown(cluster, forAbsence)); looks == 1 {
			return obj, false, err
		}
	}
}

// WhyAbsenceIsUnknown returns nil if an object that the store lacks in a cluster is known not to exist.
func (c *Cache[T]) WhyAbsenceIsUnknown(cluster string) error {
	return c.whyUnknown(cluster, forAbsence)
}

// Has reports whether the store has a key.
func (c *Cache[T]) Has(key string) bool {
	_, found := c.Store.Get(keys.Split(key))
	return found
}

// HasCluster reports whether the store has any object of a cluster.
func (c *Cache[T]) HasCluster(cluster string) bool { return c.Store.HasCluster(cluster) }

// List returns the objects in a scope that match, with an error if there may be more. The selector may be nil.
func (c *Cache[T]) List(scope store.Scope, selector labels.Selector) ([]T, error) {
	selects := selector != nil && !selector.Empty()
	list, err := c.Collect(scope, func() []*Entry[T] {
		entries := c.Store.List(scope)
		if selects && len(entries) > 0 && c.Packs() && c.hooks.Transform == nil { // A transform can change labels.
			entries = slices.DeleteFunc(entries, func(e *Entry[T]) bool { return !selector.Matches(e.labels()) })
		}
		return entries
	})
	if selects {
		list = slices.DeleteFunc(list, func(obj T) bool { return !selector.Matches(labels.Set(obj.GetLabels())) })
	}
	return list, err
}

// Collect is List for the entries that a function takes from the store.
func (c *Cache[T]) Collect(scope store.Scope, take func() []*Entry[T]) ([]T, error) {
	before := c.WhyIncomplete(scope)
	entries := take()
	list := make([]T, 0, len(entries))
	var unreadable *trouble.Error
	if c.skipped.count.Load() > 0 {
		entries = slices.DeleteFunc(entries, func(e *Entry[T]) bool { return c.skipped.why(e.key) != nil })
	}
	for _, e := range entries {
		if e.packed == nil { // With no call in the loop, the processor fetches many entries at once.
			list = append(list, e.object)
		} else if obj, why := c.read(e); why == nil {
			list = append(list, obj)
		} else {
			unreadable = why
		}
	}
	return list, cmp.Or(before, c.WhyIncomplete(scope), c.incomplete(scope, unreadable))
}

// WhyIncomplete returns nil if the store has all of a scope's objects, as of some time.
func (c *Cache[T]) WhyIncomplete(scope store.Scope) error {
	if err := c.whyUnlisted(scope); err != nil {
		return err
	}
	skipped := c.skipped.in(scope)
	if len(skipped) == 0 {
		return nil
	}
	why := c.skipped.why(slices.MinFunc(skipped, func(a, b *Entry[T]) int { return cmp.Compare(a.key, b.key) }).key)
	if why != nil && len(skipped) > 1 {
		why = trouble.New(why.Reason, "%w, and %d more objects do not decode", why.Err, len(skipped)-1)
	}
	return c.incomplete(scope, why)
}

// whyUnlisted is like WhyIncomplete, but ignores the objects that do not decode.
func (c *Cache[T]) whyUnlisted(scope store.Scope) error {
	if cluster, scoped := scope.Cluster(); scoped {
		return c.whyUnknown(cluster, forList)
	}
	if why := c.Tracker.WhyNoSource(); why != nil {
		return trouble.Incomplete(why)
	}
	// Check the markers first, because they are what marks a workspace as missing.
	markers := c.directory.WhyOneMayBeUnseen()
	streams := progress.FirstProblem(c.Tracker.All(), (*progress.Standing).IsAnswered)
	if markers != nil && streams != nil && !streams.Brief {
		markers.Brief = false // No census is due until that shard has answered.
	}
	workspaces := c.whyMissing()
	for _, why := range []*trouble.Error{streams, markers, workspaces} {
		if why != nil && why.Brief {
			return c.incomplete(scope, why)
		}
	}
	return c.incomplete(scope, cmp.Or(streams, markers, workspaces))
}

// incomplete returns nil for a nil cause, and for a list of all workspaces after a partial sync.
func (c *Cache[T]) incomplete(scope store.Scope, cause *trouble.Error) error {
	if _, scoped := scope.Cluster(); cause == nil || !scoped && c.Tracker.IsImpatient() {
		return nil
	}
	return trouble.Incomplete(cause)
}

// Wait returns nil once reads in a scope have the data that they need. If something that they wait for has failed, it returns
// the error that a list would return, which may be nil.
func (c *Cache[T]) Wait(ctx context.Context, scope store.Scope) error {
	cluster, scoped := scope.Cluster()
	try := func() (err error, brief bool) {
		if scoped {
			if err := c.whyUnknown(cluster, forAbsence); err == nil || trouble.IsBrief(err) {
				return err, err != nil
			}
		}
		err = c.whyUnlisted(scope)
		return err, trouble.IsBrief(err)
	}
	if err, brief := try(); !brief {
		return err // Most calls end here.
	}
	if !scoped {
		cluster = everyCluster
	}
	changed := wakeup.NewSignal()
	defer c.waiters.Add(cluster, changed)()
	for {
		switch err, brief := try(); {
		case !brief:
			return err
		case c.ctx.Err() != nil:
			return c.whyStopped()
		case ctx.Err() != nil:
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		}
		select {
		case <-changed:
		case <-c.ctx.Done():
		case <-ctx.Done():
		}
	}
}

// A read waits censusPatience for a census, and then has the shard asked for its own workspace. While the census waits for a
// shard's first snapshot, the first promptDemands workspaces are asked for at once.
const (
	censusPatience = 3 * time.Second
	promptDemands  = 16
)

// demand has the shard asked for a workspace that a read needs, so that one slow shard does not delay the reads on all others.
func (c *Cache[T]) demand(cluster string) {
	first := false
	c.unsettled.edit(cluster, func(d *doubt) { first, d.demanded = d.lack != 0 && !d.demanded, d.lack != 0 })
	if !first {
		return
	}
	patience := censusPatience
	if c.countsDue.Load() > 0 && c.demands.Add(1) <= promptDemands {
		patience = 0
	}
	time.AfterFunc(patience, func() {
		if d, found := c.unsettled.get(cluster); found && d.outlook != stuck && c.ctx.Err() == nil {
			c.directory.Want(cluster, place.Soon)
		}
	})
}
