package syncstate

import (
	"fmt"
	"slices"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/watchlist"
)

// This file has what a tracker concludes when other replicas cache some of the shards.

// NotOwned explains a workspace that is not on any shard of this replica's.
func NotOwned(cluster string, place directory.Place) error {
	if place.Shard == nil {
		return fmt.Errorf("workspace %q is %w: no shard in its share has it", cluster, ErrNotOwned)
	}
	return fmt.Errorf("workspace %q is %w: it was last seen on shard %s", cluster, ErrNotOwned, printable.String(place.Shard.Name))
}

// WhyOutside returns nil unless a workspace may be on a shard outside the share.
func (t *Tracker) WhyOutside(cluster string) error {
	if !t.shared.Divided {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.whyOutside(cluster, t.shared.Directory.Locate(cluster))
}

func (t *Tracker) whyOutside(cluster string, place directory.Place) error {
	if !t.shared.Divided || place.Shard != nil && place.State != directory.Elsewhere {
		return nil
	}
	// A shard leaves the share a moment before the tracker hears of it, and its objects
	// a moment after.
	leaving := slices.ContainsFunc(t.all, func(p *Progress) bool { return p.Shard.Elsewhere() })
	if len(t.source.Remote) == 0 && !leaving && !t.hasObjects(cluster) {
		return nil
	}
	remote := place.Shard != nil && slices.ContainsFunc(t.source.Remote, func(s *shardset.Shard) bool { return s.Name == place.Shard.Name })
	if problem := t.firstProblem(t.all, (*Progress).isCurrent); problem != nil && !remote {
		return problem
	}
	return NotOwned(cluster, place)
}

// Standing reports whether the first attempt on a shard has ended, and whether the
// informer is as up to date there as the shard allows.
func (t *Tracker) Standing(shard *shardset.Shard) (tried, synced bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.shards[shard]
	if p == nil {
		return false, false
	}
	return p.tried(), p.status.State == watchlist.Synced || p.finding != nil
}
