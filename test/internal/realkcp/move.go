package realkcp

import (
	"fmt"
	"testing"

	migrationv1alpha1 "github.com/kcp-dev/sdk/apis/migration/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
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
	return Migration{m.ws, m.ws.Create(t, object(t, migrationv1alpha1.SchemeGroupVersion.WithKind("LogicalClusterMigration"), &migrationv1alpha1.LogicalClusterMigration{
		ObjectMeta: metav1.ObjectMeta{Name: "move"},
		Spec:       migrationv1alpha1.LogicalClusterMigrationSpec{LogicalCluster: ws.Cluster.String(), DestinationShard: ws.k.Shards[shard].Name},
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
