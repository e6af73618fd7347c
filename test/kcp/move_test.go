package kcp

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	migrationv1alpha1 "github.com/kcp-dev/sdk/apis/migration/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/test/internal/await"
	"github.com/shardwatch/shardwatch/test/internal/realkcp"
)

const origin, destination = 1, 2

// move is a workspace with three widgets, which is to go from the origin to the destination.
type move struct {
	subject
	k *realkcp.KCP
	// shards is how many serve the widgets before that.
	shards int
}

func newMove(t *testing.T, destinationServes bool, finalizers ...string) move {
	m := move{k: realkcp.Connect(t), shards: 1, subject: subject{resource: widgets.GVR, names: []string{"a", "b", "c"}}}
	if m.k.IsV032 && !destinationServes {
		t.Skip("skipped: kcp v0.32 never finishes this move")
	}
	m.export, m.config = m.k.Workspace(t, "provider", 0).InstallExample(t)
	m.Workspace = consumer(t, m.k, "alpha", origin, m.export)
	for _, name := range m.names {
		obj := widget(name, 5)
		obj.SetFinalizers(finalizers)
		m.Create(t, obj)
	}
	if destinationServes {
		consumer(t, m.k, "resident", destination, m.export)
		m.shards++
	}
	return m
}

func (m move) widgets() dynamic.ResourceInterface {
	return m.Resource(widgets.GVR).Namespace(metav1.NamespaceDefault)
}

// witnesses returns three: one that gets the events as kcp sends them, one that is to get the
// origin's first, and one the destination's.
func (m move) witnesses(t *testing.T) []*witness {
	all := []*witness{m.newWitness(t, "as sent"), m.newWitness(t, "origin first"), m.newWitness(t, "destination first")}
	for _, w := range all {
		w.awaitSync(m.shards)
	}
	return all
}

// play moves the workspace, and expects each witness to get that as an update.
func (m move) play(t *testing.T, all []*witness) {
	t.Helper()
	from, to := m.k.Shards[origin], m.k.Shards[destination]
	asSent, originFirst, destinationFirst := all[0], all[1], all[2]
	mover := m.k.Mover(t)
	openDestination, openOrigin := originFirst.gate.shut(to.URL), destinationFirst.gate.shut(from.URL)
	mover.Move(t, m.Workspace, destination)
	asSent.expect(t, m.each("update")...)

	await.Equal(t, "the held deletes", len(m.names), func() int { return originFirst.Status().HeldDeletes })
	equal(t, "events before the destination's", originFirst.events.Take(), nil)
	openDestination()
	originFirst.expect(t, m.each("update")...)

	destinationFirst.expect(t, m.each("update")...)
	openOrigin()
	for _, w := range all {
		w.awaitEmpty(from)
		w.awaitHome(to)
		await.Equal(t, w.name+": the held deletes", 0, func() int { return w.Status().HeldDeletes })
		equal(t, w.name+": releases", w.releases.Take(), nil)
	}
}

// kcp copies a workspace and then deletes the original. A destination that
// serves the resource shows the copy at once. Any other shows it only seconds
// after the deletes, by when the origin may have left the slice.
func TestAMoveIsAnUpdate(t *testing.T) {
	t.Parallel()
	t.Run("to a shard that serves the resource", func(t *testing.T) { testMove(t, true) })
	t.Run("to a shard that does not", func(t *testing.T) { testMove(t, false) })
}

func testMove(t *testing.T, destinationServes bool) {
	m := newMove(t, destinationServes)
	all := m.witnesses(t)
	m.play(t, all)

	await.Success(t, "a write to follow the workspace", func(ctx context.Context) error { return reserve(ctx, all[0].observer, key(m.Workspace, "a")) })
	awaitReserved(t, m.Workspace, "a", 5)
	for _, w := range all {
		w.expect(t, "update "+key(m.Workspace, "a"))
		w.dismiss()
	}

	// A real delete, so soon after the move, is not held back.
	check(t, m.widgets().Delete(t.Context(), "b", metav1.DeleteOptions{}))
	for _, w := range all {
		w.expect(t, "delete "+key(m.Workspace, "b"))
		equal(t, w.name+": further events", w.events.Take(), nil)
	}
}

// The origin's last state of the binding has a deletionTimestamp, as after an unbind. But the
// widgets live on, and still need their finalizers removed.
func TestAMoveDuringAnUnbindIsAnUpdate(t *testing.T) {
	t.Parallel()
	m := newMove(t, true, "demo.example/clean-up")
	finalize := sync.OnceFunc(func() {
		for _, name := range m.names {
			await.Success(t, "the finalizer's removal", func(ctx context.Context) error {
				_, err := m.widgets().Patch(ctx, name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
				return err
			})
		}
	})
	t.Cleanup(finalize)
	all := m.witnesses(t)
	check(t, m.Resource(bindings).Delete(t.Context(), m.export.Name, metav1.DeleteOptions{}))
	for _, w := range all {
		w.expect(t, m.each("update")...)
	}
	m.play(t, all)

	for _, w := range all {
		w.dismiss()
	}
	finalize()
	for _, w := range all {
		w.expect(t, m.each("delete")...)
		await.Equal(t, w.name+": the workspace to be gone", true, func() bool {
			_, err := w.workspaces.Get(m.Cluster.Path())
			return errors.Is(err, informer.ErrWorkspaceGone)
		})
		equal(t, w.name+": further events", w.events.Take(), nil)
	}
}

// A move cannot be paused, so factories start all through it.
func TestAStartInTheMiddleOfAMoveMissesNothing(t *testing.T) {
	t.Parallel()
	t.Run("to a shard that serves the resource", func(t *testing.T) { testStartsDuringMove(t, true) })
	t.Run("to a shard that does not", func(t *testing.T) { testStartsDuringMove(t, false) })
}

func testStartsDuringMove(t *testing.T, destinationServes bool) {
	const perPhase = 3
	m := newMove(t, destinationServes)
	var all []*witness
	started := map[migrationv1alpha1.LogicalClusterMigrationPhaseType]int{}
	migration, ctx := m.k.Mover(t).Begin(t, m.Workspace, destination), await.Context(t)
	for phase := migration.Phase(t); phase != migrationv1alpha1.LogicalClusterMigrationPhaseCompleted; phase = migration.Phase(t) {
		check(t, ctx.Err())
		if started[phase] < perPhase {
			started[phase]++
			all = append(all, m.newWitness(t, fmt.Sprintf("start %d in the phase %q", started[phase], phase)))
		}
		time.Sleep(50 * time.Millisecond)
	}
	t.Logf("starts in each phase: %v", started)
	if delete(started, ""); len(started) == 0 {
		t.Fatal("the move ended before any factory could start")
	}

	for _, w := range all {
		check(t, w.factory.WaitForSync(await.Context(t)))
		w.awaitHome(m.k.Shards[destination])
		w.awaitEmpty(m.k.Shards[origin])
		for _, name := range m.names {
			onServer, err := m.widgets().Get(t.Context(), name, metav1.GetOptions{})
			check(t, err)
			await.Success(t, w.name+": the destination's copy", func(context.Context) error {
				cached, err := w.Lister().GetByKey(key(m.Workspace, name))
				if err == nil && cached.GetResourceVersion() != onServer.GetResourceVersion() {
					err = fmt.Errorf("the version is %s, want %s", cached.GetResourceVersion(), onServer.GetResourceVersion())
				}
				return err
			})
		}
		// One that has seen the origin's copies also gets updates.
		w.expect(t, m.each("add")...)
		for _, event := range w.events.Take() {
			verb, _, _ := strings.Cut(event, " ")
			equal(t, w.name+": a further event", verb, "update")
		}
		equal(t, w.name+": releases", w.releases.Take(), nil)
	}
}
