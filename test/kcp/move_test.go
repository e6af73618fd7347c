package kcp

import (
	"context"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/test/internal/await"
	"github.com/shardwatch/shardwatch/test/internal/realkcp"
	"github.com/shardwatch/shardwatch/watchlist"
)

// kcp copies a workspace and then deletes the original. A destination that
// serves the resource shows the copy at once. Any other shows it only seconds
// after the deletes, by when the origin may have left the slice.
func TestAMoveIsAnUpdate(t *testing.T) {
	t.Parallel()
	t.Run("adds first", func(t *testing.T) { testMove(t, true) })
	t.Run("deletes first", func(t *testing.T) { testMove(t, false) })
}

func testMove(t *testing.T, destinationServes bool) {
	const origin, destination = 1, 2
	k := realkcp.Connect(t)
	export, account := k.Workspace(t, "provider", 0).InstallExample(t)
	alpha := consumer(t, k, "alpha", origin, export)
	names := []string{"a", "b", "c"}
	each := func(verb string) (events []string) {
		for _, name := range names {
			events = append(events, verb+" "+key(alpha, name))
		}
		return events
	}
	for _, name := range names {
		alpha.Create(t, widget(name, 5))
	}
	states := []watchlist.State{watchlist.Synced}
	if destinationServes {
		consumer(t, k, "resident", destination, export)
		states = append(states, watchlist.Synced)
	}

	f := start(t, account, endpointsOf(export), informer.WithMoveGrace(await.Timeout))
	workspaces := f.Workspaces()
	patient := observe[object](t, f, widgets.GVR)
	// With no grace, an informer shows the order in which kcp sent the events.
	hasty := observe[object](t, start(t, account, endpointsOf(export)), widgets.GVR)
	for _, o := range []*observer[object]{patient, hasty} {
		o.expect(t, each("add")...)
		o.awaitStates(t, states...)
	}
	await.Equal(t, "the workspaces", len(states), func() int { return len(workspaces.List()) })
	left := make(chan informer.Workspace, len(states))
	_, err := workspaces.AddHandler(t.Context(), informer.Handler[informer.Workspace]{OnDelete: func(ws informer.Workspace) { left <- ws }})
	check(t, err)

	k.Move(t, alpha, destination)
	patient.expect(t, each("update")...)
	if destinationServes {
		hasty.expect(t, each("update")...)
	} else {
		hasty.expect(t, each("delete")...)
		hasty.expect(t, each("add")...)
	}
	await.Equal(t, "the workspace to be on the destination", true, func() bool {
		ws, err := workspaces.Get(alpha.Path)
		return err == nil && strings.Contains(k.Shards[destination].URL, ws.Shard)
	})

	await.Success(t, "a write to follow the workspace", func(ctx context.Context) error { return reserve(ctx, t, patient, key(alpha, "a")) })
	awaitReserved(t, alpha, "a", 5)
	patient.expect(t, "update "+key(alpha, "a"))

	// A real delete, so soon after the move, is not held back.
	check(t, alpha.Resource(widgets.GVR).Namespace("default").Delete(t.Context(), "b", metav1.DeleteOptions{}))
	patient.expect(t, "delete "+key(alpha, "b"))
	equal(t, "further events", patient.events.Take(), nil)
	equal(t, "workspaces that left", len(left), 0)
}
