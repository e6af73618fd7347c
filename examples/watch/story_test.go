package main

import (
	"log"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
)

// scenes returns the lines that follow each narration.
func scenes(output string) (all [][]string) {
	for scene := range strings.SplitSeq(output, "\n\n") {
		lines := strings.Split(strings.TrimSpace(scene), "\n")
		all = append(all, slices.DeleteFunc(lines, func(line string) bool { return strings.HasPrefix(line, "#") }))
	}
	return all
}

func TestTheStoryPrintsEachChangeInAboutTenSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var output strings.Builder
		began := time.Now()
		play(t.Context(), t, log.New(&output, "", 0))
		if took := time.Since(began); took < 7*time.Second || took > 15*time.Second {
			t.Errorf("the story took %v of virtual time", took)
		}
		got := scenes(output.String())
		if len(got) != 6 {
			t.Fatalf("want 6 scenes:\n%s", &output)
		}

		slices.Sort(got[0]) // Shards have no order.
		slices.Sort(got[3]) // Nor have keys: a delete is checked first.
		want := [][]string{
			{
				"ADDED    gear in alpha, size 1", "ADDED    gear in beta, size 1", "ADDED    spring in beta, size 1",
				"SHARD    a.kcp.test is Synced", "SHARD    b.kcp.test is Synced",
			},
			{"ADDED    lever in gamma, size 1"},
			{"SHARD    a.kcp.test is Synced", "SHARD    b.kcp.test is Stale", "SHARD    c.kcp.test is Synced"},
			{"DELETED  spring in beta, size 1", "UPDATED  gear in beta, size 2"},
			{"UPDATED  gear in alpha, size 1"},
		}
		if diff := cmp.Diff(want, got[:5]); diff != "" {
			t.Errorf("the scenes (-want +got):\n%s", diff)
		}
	})
}
