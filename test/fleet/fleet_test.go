// Package fleet runs replicas as processes, and checks what their reconciles have done.
package fleet

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shardwatch/shardwatch/test/internal/await"
)

// event is a line of a replica's output. One of the kind "exit" follows its last.
type event struct {
	At        time.Time
	Kind, Key string
	Writes    int64
	by        *process
}

type fleet struct {
	*testing.T
	args []string

	mu     sync.Mutex
	events []event
}

type process struct {
	*exec.Cmd
	input io.Writer
	// isReleased says that it is built with the released commit.
	isReleased bool
	ended      chan struct{}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func run(t *testing.T, dir string, command ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", command, err, out)
	}
}

func build(t *testing.T, dir string) (binary string) {
	binary = filepath.Join(t.TempDir(), "replica")
	run(t, dir, "go", "build", "-o", binary, ".")
	return binary
}

func (f *fleet) add(e event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.events = append(f.events, e)
}

func (f *fleet) has(test func(event) bool) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.ContainsFunc(f.events, test)
}

// launch returns once the replica is ready.
func (f *fleet) launch(binary string, isReleased bool) *process {
	p := &process{Cmd: exec.CommandContext(f.Context(), binary, f.args...), isReleased: isReleased, ended: make(chan struct{})}
	p.Stderr = f.Output()
	output, err := p.StdoutPipe()
	check(f.T, err)
	p.input, err = p.StdinPipe()
	check(f.T, err)
	check(f.T, p.Start())
	go func() {
		defer close(p.ended)
		for lines := json.NewDecoder(output); ; {
			e := event{by: p}
			if lines.Decode(&e) != nil {
				break
			}
			f.add(e)
		}
		_ = p.Wait() // Some are killed.
		f.add(event{At: time.Now(), Kind: "exit", by: p})
	}()
	f.Cleanup(func() { <-p.ended })
	await.Equal(f, "a replica to be ready", true, func() bool { return f.has(func(e event) bool { return e.by == p && e.Kind == "ready" }) })
	return p
}

func (f *fleet) signal(p *process, signal os.Signal) {
	check(f.T, p.Process.Signal(signal))
	<-p.ended
}

// awaitWork waits until one of some processes has read a widget, from now on.
func (f *fleet) awaitWork(all ...*process) {
	began := time.Now()
	await.Equal(f, "a replica to work", true, func() bool {
		return f.has(func(e event) bool { return e.Kind == "read" && e.At.After(began) && slices.Contains(all, e.by) })
	})
}

// judge checks that no two replicas have worked in one workspace at once, and that none has read a state from
// before a write that had returned. The released commit does not promise the second. It returns each change of owner.
func (f *fleet) judge() (changes []change) {
	f.mu.Lock()
	defer f.mu.Unlock()
	slices.SortStableFunc(f.events, func(a, b event) int { return a.At.Compare(b.At) })
	type visit struct {
		key string
		by  *process
	}
	// working has how many writes each reconcile in flight must see.
	working, written, last := map[visit]int64{}, map[string]int64{}, map[string]event{}
	clusterOf := func(key string) string { return strings.Split(key, "|")[0] }
	for _, e := range f.events {
		switch v := (visit{e.Key, e.by}); e.Kind {
		case "begin":
			for other := range working {
				if other.by != e.by && clusterOf(other.key) == clusterOf(e.Key) {
					f.Errorf("at %v two replicas work in one workspace, on %s and %s", e.At, other.key, e.Key)
				}
			}
			working[v] = written[e.Key]
		case "read":
			if e.Writes < working[v] && !e.by.isReleased {
				f.Errorf("at %v a replica has read %s after %d writes, and not %d", e.At, e.Key, e.Writes, working[v])
			}
			if before, known := last[clusterOf(e.Key)]; known && before.by != e.by {
				changes = append(changes, change{before, e})
			}
			last[clusterOf(e.Key)] = e
		case "wrote":
			written[e.Key] = max(written[e.Key], e.Writes)
		case "end":
			delete(working, v)
		case "exit":
			for v := range working {
				if v.by == e.by {
					delete(working, v)
				}
			}
		}
	}
	return changes
}

// change is the last read in a workspace by one replica, and the first by the next.
type change struct{ last, first event }
