package cli

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/watchlist"
)

var widgets = fake.Resource{
	GVR:  schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"},
	Kind: "Widget",
}

// beat is the time to read a line or two.
const beat = time.Second

// story makes things happen to a fake kcp while an ordinary watcher looks on.
type story struct {
	t       fake.TB
	kcp     *fake.KCP
	export  *fake.Export
	watcher *watcher
}

func playStory(ctx context.Context, out output, log *zap.Logger) error {
	playing, stop := context.WithCancel(ctx)
	defer stop()
	var watching sync.WaitGroup
	var watchErr error

	err := fake.Run(func(t fake.TB) {
		s := newStory(t, out, log)
		s.tell("One informer watches widgets on three shards of a fake kcp.\n" +
			"Workspace alpha is on shard a, and beta on b. Each has a widget named gear.\n" +
			"Shard c does not serve widgets yet, and says so only by its silence.")
		watching.Go(func() {
			defer stop()
			watchErr = s.watcher.run(playing)
		})
		defer watching.Wait()
		defer stop()
		s.play(playing)
	})
	if ctx.Err() != nil || watchErr != nil {
		return watchErr // The story was cut short, which is no failure of its own.
	}
	return err
}

func newStory(t fake.TB, out output, log *zap.Logger) *story {
	s := &story{t: t, kcp: fake.New(t, fake.WithShards("a", "b", "c"))}
	s.export = s.kcp.Export("root:provider", "widgets", widgets)
	s.settle("a", "root:alpha").Create(widget("gear", 1))
	s.settle("a", "root:idle") // keeps a serving once alpha has moved
	beta := s.settle("b", "root:beta")
	beta.Create(widget("gear", 1))
	beta.Create(widget("spring", 1))

	var endpoints []shards.Endpoint
	for _, shard := range s.kcp.Shards() {
		endpoints = append(endpoints, shards.Endpoint{Name: shard.Name(), URL: s.export.URL(shard)})
	}
	factory, err := informer.NewFactory(s.kcp.Config(), shards.Static(endpoints...), informer.WithLogger(log),
		// Retry well within a beat, to keep the story short.
		informer.WithLimits(watchlist.Limits{MaxRetry: beat / 4}))
	s.check(err)
	t.Cleanup(factory.Shutdown)
	s.watcher, err = newWatcher(factory, widgets.GVR, out)
	s.check(err)
	return s
}

func (s *story) play(ctx context.Context) {
	select {
	case <-s.watcher.synced:
	case <-ctx.Done():
	}
	s.pause(ctx)

	s.tell("Workspace gamma, on shard c, binds the widget API and makes a widget.")
	s.await(ctx, s.settle("c", "root:gamma").Create(widget("lever", 1)))

	s.tell("The watch on b is cut. Meanwhile beta changes one widget and deletes another.")
	b, beta := s.kcp.Shard("b"), s.kcp.Workspace("root:beta")
	b.Down()
	grown := beta.Update(widget("gear", 2))
	beta.Delete(widgets.GVR, "default", "spring")
	s.pause(ctx)

	s.tell("Shard b is back, and both changes arrive.")
	b.Heal()
	s.await(ctx, grown)
	s.awaitDelete(ctx, "beta|default/spring")

	s.tell("Workspace alpha moves from a to c. Shard a deletes its widget: no event.")
	alpha := s.kcp.Workspace("root:alpha")
	move := alpha.BeginMove(s.kcp.Shard("c"))
	move.Leave()
	s.pause(ctx)

	s.tell("The widget turns up on c, so the whole move is one update.")
	move.Arrive()
	s.await(ctx, alpha.Get(widgets.GVR, "default", "gear"))

	s.tell("The end. To watch a real kcp, see --help.")
}

// settle makes a workspace that binds the export.
func (s *story) settle(shard, path string) *fake.Workspace {
	workspace := s.kcp.Shard(shard).Workspace(path)
	workspace.Bind(s.export)
	return workspace
}

// tell narrates. If that fails, the watcher ends the story.
func (s *story) tell(text string) {
	s.watcher.print(func(out output) error { return out.narrate(text) })
}

// await pauses once the cache shows a write.
func (s *story) await(ctx context.Context, written *unstructured.Unstructured) {
	s.check(s.watcher.objects.WaitForWrite(ctx, written))
	s.pause(ctx)
}

// awaitDelete pauses for as long as the cache holds a key.
func (s *story) awaitDelete(ctx context.Context, key string) {
	for {
		if _, err := s.watcher.objects.Lister().GetByKey(key); err != nil {
			return
		}
		s.pause(ctx)
	}
}

func (s *story) pause(ctx context.Context) {
	select {
	case <-time.After(beat):
	case <-ctx.Done():
	}
	s.check(ctx.Err())
}

// check ends the story on an error.
func (s *story) check(err error) {
	if err != nil {
		s.t.Fatalf("the story: %v", err)
	}
}

func widget(name string, size int64) *unstructured.Unstructured {
	obj := widgets.New("default", name)
	obj.Object["spec"] = map[string]any{"size": size}
	return obj
}
