package watch

import (
	"bufio"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// process is the running binary, and what its output adds up to.
type process struct {
	cmd  *exec.Cmd
	read chan struct{} // closed at the end of the output

	mu      sync.Mutex
	objects map[string]*unstructured.Unstructured
	states  map[string]string
	counts  map[string]int // of lines, by type
	// atSync is how many objects had come before SYNCED.
	atSync int
}

func run(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{
		cmd: cmd, read: make(chan struct{}),
		objects: map[string]*unstructured.Unstructured{}, states: map[string]string{}, counts: map[string]int{},
	}
	stdout, err := p.cmd.StdoutPipe()
	check(t, err)
	check(t, p.cmd.Start())
	go func() {
		defer close(p.read)
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			if err := p.apply(lines.Bytes()); err != nil {
				t.Errorf("%v: %s", err, lines.Bytes())
			}
		}
	}()
	t.Cleanup(func() {
		<-p.read
		_ = p.cmd.Wait() // Only a test that failed leaves it to be killed.
	})
	return p
}

// apply refuses a line that does not follow from those before it.
func (p *process) apply(data []byte) error {
	var line struct {
		Type, Key, Shard, State string
		Object                  *unstructured.Unstructured
	}
	if err := json.Unmarshal(data, &line); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.counts[line.Type]++
	old, known := p.objects[line.Key]
	switch {
	case line.Type == "SHARD":
		p.states[line.Shard] = line.State
	case line.Type == "SYNCED":
		p.atSync = len(p.objects)
	case line.Type == "ADDED" && !known,
		line.Type == "MODIFIED" && known && line.Object.GetGeneration() > old.GetGeneration():
		p.objects[line.Key] = line.Object
	case line.Type == "DELETED" && known:
		delete(p.objects, line.Key)
	default:
		return fmt.Errorf("after %v came", old)
	}
	return nil
}

func (p *process) view() map[string]*unstructured.Unstructured {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.objects)
}

func (p *process) shards() map[string]string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.states)
}

// interrupt ends the process as Ctrl-C does, after which its fields can be read.
func (p *process) interrupt(t *testing.T) {
	t.Helper()
	check(t, p.cmd.Process.Signal(os.Interrupt))
	<-p.read
	check(t, p.cmd.Wait())
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
