package main

import (
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// This runs on the real clock. A bubble would fail it whenever controller-runtime's
// priority queue leaks a goroutine, as it does if a key becomes ready at shutdown.
func TestStory(t *testing.T) {
	log.SetLogger(logr.Discard())
	var out strings.Builder
	if err := playStory(t.Context(), &out); err != nil {
		t.Fatalf("%v, after:\n%s", err, &out)
	}
	want := `Workspace alpha, on shard a of a fake kcp, binds the export and asks for a widget.
  alpha: reserved 1 for default/gear
Shard c is down. gamma, on c, and beta, on b, ask for a widget of the same name.
  beta: reserved 2 for default/gear
Shard c comes back.
  gamma: reserved 3 for default/gear
beta moves to shard c and asks for more.
  beta: reserved 20 for default/gear
One list spans all workspaces.
  3 widgets have 24 reserved
`
	if diff := cmp.Diff(want, out.String()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
