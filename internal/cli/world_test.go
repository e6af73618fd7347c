package cli

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

// screen collects output, and lets a test wait for some.
type screen struct {
	mu      sync.Mutex
	text    strings.Builder
	changed chan struct{}
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
	return s.text.Write(p)
}

func (s *screen) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

// await returns once the output contains want.
func (s *screen) await(t *testing.T, want string) {
	t.Helper()
	deadline := time.After(time.Minute)
	for {
		changed := make(chan struct{})
		s.mu.Lock()
		text := s.text.String()
		s.changed = changed
		s.mu.Unlock()
		if strings.Contains(text, want) {
			return
		}
		select {
		case <-changed:
		case <-deadline:
			t.Fatalf("no %q in:\n%s", want, text)
		}
	}
}

// events reads JSON output, as "ADDED key", "SHARD name state" and "SYNCED".
func (s *screen) events(t *testing.T) (events []string) {
	t.Helper()
	for text := range strings.Lines(s.String()) {
		var l line
		if err := json.Unmarshal([]byte(text), &l); err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		events = append(events, strings.TrimSpace(l.Type+" "+l.Key+l.Shard+" "+string(l.State)))
	}
	return events
}

// changes is events without the SHARD lines, and with the initial adds sorted.
func (s *screen) changes(t *testing.T) []string {
	t.Helper()
	events := slices.DeleteFunc(s.events(t), func(e string) bool { return strings.HasPrefix(e, "SHARD") })
	slices.Sort(events[:max(0, slices.Index(events, "SYNCED"))])
	return events
}

// world is a kcp with a widget on each of two shards.
type world struct {
	*fake.KCP
	export      *fake.Export
	alpha, beta *fake.Workspace
}

func newWorld(t *testing.T, opts ...fake.Option) world {
	k := fake.New(t, append(opts, fake.WithShards("a", "b"))...)
	w := world{k, k.Export("root:provider", "widgets", widgets), k.Shard("a").Workspace("root:alpha"), k.Shard("b").Workspace("root:beta")}
	for _, workspace := range []*fake.Workspace{w.alpha, w.beta} {
		workspace.Bind(w.export)
		workspace.Create(widget("gear", 1))
	}
	return w
}

func (w world) static() shards.Source {
	return shards.Static(
		shards.Endpoint{Name: "a", URL: w.export.URL(w.Shard("a"))},
		shards.Endpoint{Name: "b", URL: w.export.URL(w.Shard("b"))})
}

// watch prints the widgets until the test ends.
func (w world) watch(t *testing.T, source shards.Source, out output) {
	t.Helper()
	w.watchResource(t, source, widgets.GVR, out)
}

func (w world) watchResource(t *testing.T, source shards.Source, resource schema.GroupVersionResource, out output) {
	t.Helper()
	factory, err := informer.NewFactory(w.Config(), source, informer.WithLogger(zap.NewNop()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(factory.Shutdown)
	watcher, err := newWatcher(factory, resource, out)
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		if err := watcher.run(t.Context()); err != nil {
			t.Error(err)
		}
	})
}

// runWatchCommand runs "shardwatch watch", and returns its exit code.
func runWatchCommand(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	return Run(ctx, Shardwatch, append([]string{"watch"}, args...), stdout, stderr)
}

// start runs "shardwatch watch". interrupt ends it and returns its exit code.
func start(t *testing.T, stdout, stderr io.Writer, args ...string) (interrupt func() int) {
	ctx, cancel := context.WithCancel(t.Context())
	code := make(chan int, 1)
	go func() { code <- runWatchCommand(ctx, args, stdout, stderr) }()
	interrupt = sync.OnceValue(func() int {
		cancel()
		return <-code
	})
	t.Cleanup(func() { interrupt() })
	return interrupt
}

// isolate hides the user's kubeconfig, and the cluster that the test may run in.
func isolate(t *testing.T) {
	t.Setenv("KUBECONFIG", writeFile(t, ""))
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	t.Setenv("KUBERNETES_MASTER", "")
}

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
