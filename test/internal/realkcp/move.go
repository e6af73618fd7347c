package realkcp

import (
	"context"
	"fmt"
	"testing"

	migrationv1alpha1 "github.com/kcp-dev/sdk/apis/migration/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/test/internal/await"
)

// Mover can move one workspace.
type Mover struct{ ws *Workspace }

// Mover makes the workspace in which a move is asked for, which takes some seconds.
func (k *KCP) Mover(t testing.TB) Mover {
	t.Helper()
	ws := k.Workspace(t, fmt.Sprint("mover-", len(k.made)), 0)
	ws.Bind(t, &Export{Workspace: k.root, Name: "migration.kcp.io"})
	return Mover{ws}
}

// Move moves a workspace to one of [KCP.Shards], and waits until kcp says that it is done.
func (m Mover) Move(t testing.TB, ws *Workspace, shard int) {
	t.Helper()
	m.ws.awaitPhase(t, m.Begin(t, ws, shard).object, string(migrationv1alpha1.LogicalClusterMigrationPhaseCompleted))
}

// Begin is Move without the wait.
func (m Mover) Begin(t testing.TB, ws *Workspace, shard int) Migration {
	t.Helper()
	return m.begin(t, ws, ws.k.Shards[shard].Name)
}

// Stall asks for a move to a shard that does not exist, so that the origin refuses the workspace and
// nothing else happens. finish corrects the destination, and waits for the end.
func (m Mover) Stall(t testing.TB, ws *Workspace, shard int) (finish func()) {
	t.Helper()
	move := m.begin(t, ws, "misspelt")
	return func() {
		patch := fmt.Appendf(nil, `{"spec":{"destinationShard":%q}}`, ws.k.Shards[shard].Name)
		await.Success(t, "the new destination", func(ctx context.Context) error {
			_, err := m.ws.clientFor(move.object).Patch(ctx, move.object.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
			return err
		})
		m.ws.awaitPhase(t, move.object, string(migrationv1alpha1.LogicalClusterMigrationPhaseCompleted))
	}
}

func (m Mover) begin(t testing.TB, ws *Workspace, destination string) Migration {
	t.Helper()
	return Migration{m.ws, m.ws.Create(t, object(t, migrationv1alpha1.SchemeGroupVersion.WithKind("LogicalClusterMigration"), &migrationv1alpha1.LogicalClusterMigration{
		ObjectMeta: metav1.ObjectMeta{Name: "move"},
		Spec:       migrationv1alpha1.LogicalClusterMigrationSpec{LogicalCluster: ws.Cluster.String(), DestinationShard: destination},
	}))}
}

// Migration is a move that kcp has been asked for.
type Migration struct {
	in     *Workspace
	object *unstructured.Unstructured
}

// Phase returns the present one.
func (m Migration) Phase(t testing.TB) migrationv1alpha1.LogicalClusterMigrationPhaseType {
	t.Helper()
	now := m.in.await(t, m.object, func(*unstructured.Unstructured) bool { return true })
	return migrationv1alpha1.LogicalClusterMigrationPhaseType(text(now, "status", "phase"))
}
