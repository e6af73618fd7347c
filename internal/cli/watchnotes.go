package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/watchlist"
)

// A note explains why something is not shown.
type note struct {
	waiting bool // it holds up the sync
	text    string
}

// diagnose returns what a status says beyond the states of the watched informer.
// The texts stay the same while the facts do.
func diagnose(status informer.Status, name string) []note {
	var notes []note
	add := func(waiting bool, format string, args ...any) {
		notes = append(notes, note{waiting, fmt.Sprintf(format, args...)})
	}
	switch source := status.Source; {
	case !source.Answered && source.Err != nil:
		add(true, "for the list of shards: %v", source.Err)
	case !source.Answered:
		add(true, "for the list of shards: no response yet")
	case source.Err != nil:
		add(false, "keeping the last list of shards: %v", source.Err)
	case source.Endpoints == 0:
		add(false, "there are no shards to watch; an export has none until a workspace binds it")
	}

	watched := resourceNamed(status, name)
	unserved, advices := 0, []string(nil)
	for _, s := range watched.Shards {
		switch {
		case s.State == watchlist.Unserved:
			unserved++
			if advice := s.Reason.Advice(); s.Reason != informer.ReasonWaiting && !slices.Contains(advices, advice) {
				advices = append(advices, advice)
			}
		case watched.Synced || !slices.Contains(watched.Missing, s.Shard):
		case s.Err != nil:
			add(true, "for shard %s, which is failing", s.Shard) // Its own line has the cause.
		default:
			add(true, "for shard %s: no response yet", s.Shard)
		}
		for _, key := range slices.Sorted(maps.Keys(s.Skipped)) {
			add(false, "skipped %s: %v", key, s.Skipped[key])
		}
	}
	if len(advices) > 0 && unserved == len(watched.Shards) {
		add(false, "no shard serves %s. %s", name, strings.Join(advices, " "))
	}

	for _, s := range status.Workspaces.Shards {
		switch {
		case s.DeletesUnchecked, !isWorking(watched, s.Shard): // Nothing waits for it, or the cause is shown already.
		case s.State == watchlist.Failing, s.State == watchlist.Stale:
			add(false, "cannot see moves from shard %s, nor its claims: %s", s.Shard, cause(s.Err))
		case s.State == watchlist.Syncing && !watched.Synced:
			add(true, "for the workspaces of shard %s: no response yet", s.Shard)
		}
	}
	return notes
}

func isWorking(resource informer.ResourceStatus, shard string) bool {
	return slices.ContainsFunc(resource.Shards, func(s informer.ShardStatus) bool {
		return s.Shard == shard && (s.State == watchlist.Synced || s.State == watchlist.Unserved)
	})
}

// unacceptedClaims looks only at an export's endpoints. On a shard itself, asking for the
// workspaces would start another watch.
func (w *watcher) unacceptedClaims(status informer.Status) []note {
	isExport := func(s informer.ShardStatus) bool { return shardset.ServiceOf(s.URL).Kind == shardset.Export }
	if !slices.ContainsFunc(resourceNamed(status, w.name).Shards, isExport) {
		return nil
	}
	hiding := slices.DeleteFunc(w.factory.Workspaces().List(), func(ws informer.Workspace) bool {
		_, err := w.objects.Lister().Cluster(ws.Name).Get("no such name")
		return !errors.Is(err, informer.ErrClaimNotAccepted)
	})
	if len(hiding) == 0 {
		return nil
	}
	return []note{{text: fmt.Sprintf("workspaces that hide %s, as they have not accepted the claim: %d; shardwatch workspaces names them", w.name, len(hiding))}}
}

func resourceNamed(status informer.Status, name string) informer.ResourceStatus {
	for _, resource := range status.Resources {
		if resource.Resource == name {
			return resource
		}
	}
	return informer.ResourceStatus{}
}

// cause leaves out the shard, the resource and the phase.
func cause(err error) string {
	if failure, ok := errors.AsType[*watchlist.Error](err); ok {
		err = failure.Err
	}
	return fmt.Sprint(err)
}
