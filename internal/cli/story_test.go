package cli

import (
	"io"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
)

var storyChanges = []string{
	"ADDED alpha|default/gear", "ADDED beta|default/gear", "ADDED beta|default/spring",
	"SYNCED",
	"ADDED gamma|default/lever",
	"MODIFIED beta|default/gear", "DELETED beta|default/spring",
	"MODIFIED alpha|default/gear",
}

func TestStoryFitsAScreenAndTakesAboutTenSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stdout, stderr screen
		began := time.Now()
		if code := runWatchCommand(t.Context(), []string{"--demo"}, &stdout, &stderr); code != 0 || stderr.String() != "" {
			t.Fatalf("exit code %d, stderr %q", code, &stderr)
		}
		if took := time.Since(began); took < 7*time.Second || took > 12*time.Second {
			t.Errorf("the story took %v of virtual time", took)
		}
		text := stdout.String()
		lines := strings.Split(text, "\n")
		if len(lines) > 40 || slices.ContainsFunc(lines, func(l string) bool { return len(l) > 90 }) {
			t.Errorf("the story is over 40 lines or 90 columns:\n%s", text)
		}
		plot := []string{
			"# One informer", "c is unserved", "SYNCED",
			"# Workspace gamma", `ADDED +gamma\|default/lever`,
			"# The watch on b is cut", "b is stale",
			"# Shard b is back", `MODIFIED +beta\|default/gear +spec.size`, `DELETED +beta\|default/spring`,
			"# Workspace alpha moves[^\n]*\n\n# The widget turns up", `MODIFIED +alpha\|default/gear`,
			"# The end[^\n]*\n$",
		}
		if !regexp.MustCompile("(?s)" + strings.Join(plot, ".*")).MatchString(text) {
			t.Errorf("the story does not follow %q:\n%s", plot, text)
		}
	})
}

func TestStoryAsJSONKeepsItsWordsOffStdout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stdout, stderr screen
		if code := runWatchCommand(t.Context(), []string{"--demo", "-o", "json"}, &stdout, &stderr); code != 0 {
			t.Fatalf("exit code %d: %s", code, &stderr)
		}
		if diff := cmp.Diff(storyChanges, stdout.changes(t)); diff != "" {
			t.Error(diff)
		}
		stderr.await(t, "The end")
	})
}

func TestTheCommandPlaysTheStoryOnlyWhenAsked(t *testing.T) {
	for _, program := range []Program{Shardwatch, Plugin} {
		synctest.Test(t, func(t *testing.T) {
			expect(t, program, "watch", 2, "--export")
			expect(t, program, "watch -o json", 2, "--export")
			expect(t, program, "watch --demo --resource widgets", 2, "does not go with --resource")
			expect(t, program, "watch --demo", 0, "# The end")
		})
	}
}

func TestStoryCanBeInterruptedAtAnyTime(t *testing.T) {
	for after := time.Duration(0); after < 9*time.Second; after += 700 * time.Millisecond {
		synctest.Test(t, func(t *testing.T) {
			var stderr screen
			interrupt := start(t, io.Discard, &stderr, "--demo")
			<-time.After(after)
			interrupted := time.Now()
			if code := interrupt(); code != 0 || stderr.String() != "" || time.Since(interrupted) >= beat {
				t.Errorf("after %v: exit code %d, %v later, stderr %q", after, code, time.Since(interrupted), &stderr)
			}
		})
	}
}

// fullDisk takes some writes and fails the rest.
type fullDisk struct{ room int }

func (d *fullDisk) Write(p []byte) (int, error) {
	if d.room--; d.room < 0 {
		return 0, syscall.ENOSPC
	}
	return len(p), nil
}

func TestFailedWriteEndsTheProgram(t *testing.T) {
	for _, format := range []string{"text", "json"} {
		for _, room := range []int{0, 1, 5, 12} {
			synctest.Test(t, func(t *testing.T) {
				var stderr screen
				disk := &fullDisk{room}
				code := runWatchCommand(t.Context(), []string{"--demo", "-o", format}, disk, &stderr)
				want := "shardwatch: writing the output: " + syscall.ENOSPC.Error() + "\n"
				if code != 1 || !strings.HasSuffix(stderr.String(), want) || disk.room != -1 {
					t.Errorf("%s with room for %d: exit code %d after %d failed writes, stderr %q", format, room, code, -disk.room, &stderr)
				}
			})
		}
	}
}
