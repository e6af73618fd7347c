package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shardwatch/shardwatch/informer"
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
		add(true, "for the list of shards: no answer yet")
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
			add(true, "for shard %s: no answer yet", s.Shard)
		}
		for _, key := range slices.Sorted(maps.Keys(s.Skipped)) {
			add(false, "skipped %s: %v", key, s.Skipped[key])
		}
	}
	if len(advices) > 0 && unserved == len(watched.Shards) {
		add(false, "no shard serves %s. %s", name, strings.Join(advices, " "))
	}

	// With a move grace or a claimed resource, the factory also watches APIBindings.
	for _, other := range status.Resources {
		for _, s := range other.Shards {
			if other.Resource != name && s.State == watchlist.Failing {
				add(false, "cannot see moves from shard %s, nor its claims: %s", s.Shard, cause(s.Err))
			}
		}
	}
	return notes
}

// unacceptedClaims looks only if the factory watches the bindings anyway.
func (w *watcher) unacceptedClaims(status informer.Status) []note {
	if len(status.Resources) < 2 {
		return nil
	}
	hiding := slices.DeleteFunc(w.factory.Workspaces().List(), func(ws informer.Workspace) bool {
		_, err := w.objects.Lister().Cluster(ws.Name).Get("no such name")
		return !errors.Is(err, informer.ErrClaimNotAccepted)
	})
	if len(hiding) == 0 {
		return nil
	}
	return []note{{text: fmt.Sprintf("workspaces that hide %s, as they have not accepted the claim: %d; shardwatch doctor names them", w.name, len(hiding))}}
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
