package cache

import (
	"cmp"
	"fmt"

	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
)

// This file says why the store may lack objects of a workspace.

// purpose is what a read needs to know.
type purpose uint8

const (
	// forList needs all objects as of some time.
	forList purpose = iota
	// forAbsence needs them as of now, but for the usual delay of a watch.
	forAbsence
)

func (p purpose) isMetBy(s *progress.Standing) bool {
	return s.IsAnswered() && (p == forList || s.IsCurrent())
}

func (p purpose) wrap(why *trouble.Error) error {
	if p == forList && why != nil {
		return trouble.Incomplete(why)
	}
	return trouble.NotSynced(why)
}

func (c *Cache[T]) whyStopped() error {
	return fmt.Errorf("%w: %w", trouble.ErrNotSynced, c.Tracker.StoppedError())
}

// whyUnknown returns nil if a workspace has no more objects than the store.
func (c *Cache[T]) whyUnknown(cluster string, need purpose) error {
	if need == forAbsence && c.ctx.Err() != nil {
		return c.whyStopped()
	}
	if why := c.Tracker.WhyNoSource(); why != nil {
		return need.wrap(why)
	}
	if place.IsFixed(cluster) {
		return need.wrap(progress.FirstProblem(c.Tracker.All(), need.isMetBy))
	}
	if c.Tracker.Source().Excludes(cluster) {
		return fmt.Errorf("workspace %q is %w: the source's URLs name other workspaces", cluster, trouble.ErrNotCached)
	}
	p := c.directory.Locate(cluster)
	access := c.directory.ClaimOn(p.State, c.claimName).Access
	if why := progress.FirstProblem(c.believedStreams(p), need.isMetBy); why != nil {
		return need.wrap(why)
	}
	switch checked, refusal := p.Home != nil && p.Home.Checked(), c.whyRefused(p, access); {
	case p.HasEnded() && (checked || p.Home == nil):
		return c.whyEnded(p, access, need)
	case refusal != nil:
		return refusal
	case access == place.Unapplied:
		return need.wrap(&trouble.Error{Reason: trouble.Waiting, Err: access.Explain(cluster, c.config.Resource.GroupResource())})
	case checked:
		return need.wrap(c.whyUnsettled(p, need))
	case p.Home != nil || c.isOnlyBelieved(cluster):
		return nil
	case p.Known:
		return need.wrap(c.directory.WhyUnsure(p))
	}
	if why := c.directory.WhyMayExist(cluster); why != nil {
		return need.wrap(why)
	}
	p.Phase = place.Gone
	if c.Tracker.Source().Partial {
		p.Phase = place.Left
	}
	return c.whyEnded(p, c.directory.ClaimOn(p.State, c.claimName).Access, need)
}

// whyRefused returns nil unless the workspace hides the resource, because its permission claim is not in effect.
func (c *Cache[T]) whyRefused(p place.Place, access place.Access) error {
	if access.IsRefused() && !p.HasEnded() {
		return access.Refusal(p.Name, c.config.Resource.GroupResource())
	}
	return nil
}

// isOnlyBelieved is for a workspace that has no marker.
func (c *Cache[T]) isOnlyBelieved(cluster string) bool {
	source := c.Tracker.Source()
	return !c.directory.Checks() || len(source.Believed) > 0 && (len(source.Believed) == len(source.Shards) || c.Store.HasCluster(cluster))
}

// believedStreams returns the streams of the shards that cannot be asked. If the workspace has its home on one of them, the
// others with the same priority and service are omitted.
func (c *Cache[T]) believedStreams(p place.Place) (streams []*progress.Progress) {
	isAlike := func(shard *shardset.Shard) bool {
		return p.Phase == place.Believed && shard.Priority() == p.Home.Priority() && shard.Link().Service == p.Home.Link().Service
	}
	for _, shard := range c.Tracker.Source().Believed {
		if stream := c.Tracker.On(shard); stream != nil && (shard == p.Home || !isAlike(shard)) {
			streams = append(streams, stream)
		}
	}
	return streams
}

func (c *Cache[T]) whyEnded(p place.Place, access place.Access, need purpose) error {
	if why := c.directory.WhyMayBeBack(p.State); why != nil {
		return need.wrap(why)
	}
	if err := p.WhyElsewhere(p.Name); err != nil || access == place.Owned {
		return err
	}
	return fmt.Errorf("workspace %q is %w: it does not bind the export, which therefore cannot see its %s", p.Name, trouble.ErrWorkspaceGone, c.config.Resource.GroupResource())
}

// whyUnsettled is for a workspace whose home is checked.
func (c *Cache[T]) whyUnsettled(p place.Place, need purpose) *trouble.Error {
	d, unsettled := c.unsettled.get(p.Name)
	stream := c.Tracker.On(p.Home)
	switch {
	case unsettled && d.lack == moving && need == forList:
		return nil
	case p.Phase == place.Unsure || stream == nil:
		return c.directory.WhyUnsure(p)
	case !need.isMetBy(stream.Standing()):
		return stream.Problem()
	case !unsettled && need == forList:
		return nil
	case !unsettled:
		return c.directory.WhyUnwatchedOn(p.Home)
	case d.outlook == counting || d.lack == missing:
		c.demand(p.Name)
	}
	why := c.whyBehind(p, stream)
	if p.Err != nil {
		why = cmp.Or(c.directory.WhyUnwatchedOn(p.Home), c.directory.WhyUnsure(p))
	}
	why.Brief = d.outlook != stuck
	return why
}

func (c *Cache[T]) whyBehind(p place.Place, stream *progress.Progress) *trouble.Error {
	if !stream.Standing().Works() {
		return stream.Problem()
	}
	return trouble.New(trouble.Waiting, "the watch of %s on shard %s is not yet known to have all of workspace %q", c.Tracker.Name, printable.String(p.Home.Name), p.Name)
}

// whyMissing returns nil if every workspace that is not new has been whole in the store.
func (c *Cache[T]) whyMissing() *trouble.Error {
	cluster, awaited, count := c.unsettled.oneMissing()
	if count == 0 {
		return nil
	}
	p := c.directory.Locate(cluster)
	why := c.directory.WhyUnsure(p)
	if stream := c.Tracker.On(p.Home); p.IsPlaced() && p.Err == nil && stream != nil {
		why = c.whyBehind(p, stream)
	}
	why.Brief = awaited
	if count > 1 {
		why.Err = fmt.Errorf("%d workspaces are missing, such as this one: %w", count, why.Err)
	}
	return why
}

// whySyncWaits is [progress.Hooks.Pending]. A workspace that is stuck holds up no other.
func (c *Cache[T]) whySyncWaits() *trouble.Error {
	markers := c.directory.WhyMarkersPending()
	if workspaces := c.whyMissing(); workspaces != nil && workspaces.Brief {
		return cmp.Or(markers, workspaces)
	}
	if markers == nil && c.awaitsCensus() {
		return c.directory.WhyOneMayBeUnseen()
	}
	return markers
}
