package shards_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

func TestShardsOutsideThePartitionAreLoggedAndLeftOut(t *testing.T) {
	for name, test := range map[string]struct {
		selector  string
		forbidden bool
		followed  int
		want      string
	}{
		"outside":          {selector: "region=europe", followed: 1, want: `"shards"=["b" "c"]`},
		"inside":           {selector: "region!=asia", followed: 3},
		"no partition":     {followed: 3},
		"no right to know": {selector: "region=europe", forbidden: true, followed: 3},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				k := fake.New(t, fake.WithShards("a", "b", "c", "d"))
				export := k.Export("root:provider", "widgets", widgets)
				k.Shard("a").SetLabels(map[string]string{"region": "europe"})
				if test.forbidden {
					k.Shard("a").Fail(http.StatusForbidden, fake.Verbs("list"))
				}
				k.Workspace("root:provider").Create(withStatus(t, exportSlices, "s", fmt.Sprintf(`{"shardSelector":%q,"endpoints":[{"url":%q},{"url":%q},{"url":%q}]}`,
					test.selector, export.URL(k.Shard("a")), export.URL(k.Shard("b")), export.URL(k.Shard("c")))))

				var lines []string
				var followed int
				ctx, stop := context.WithCancel(klog.NewContext(t.Context(), funcr.New(func(_, line string) { lines = append(lines, line) }, funcr.Options{})))
				var running sync.WaitGroup
				running.Go(func() {
					shards.Slice(exportSlices.GVR, provider, "s").Run(ctx, k.Config(), func(endpoints []shards.Endpoint, _ error) { followed = len(endpoints) })
				})
				synctest.Wait()
				stop()
				running.Wait()
				if followed != test.followed || len(lines) != min(len(test.want), 1) || !strings.Contains(fmt.Sprint(lines), test.want) {
					t.Errorf("followed %d shards and logged %q, want %d and %q", followed, lines, test.followed, test.want)
				}
			})
		})
	}
}

// inform runs an informer of a source until the test ends.
func inform(t *testing.T, k *fake.KCP, source shards.Source, resource schema.GroupVersionResource) *informer.Informer[*unstructured.Unstructured] {
	t.Helper()
	f, err := informer.NewFactory(k.Config(), source, informer.WithLogr(logr.Discard()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(f.Shutdown)
	objects, err := informer.For[*unstructured.Unstructured](f, resource)
	if err != nil {
		t.Fatal(err)
	}
	f.Start(t.Context())
	time.Sleep(time.Minute)
	return objects
}

func TestAnInformerDoesNotWatchAShardOutsideItsPartition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := fake.New(t, fake.WithShards("root", "inside", "outside"))
		export := k.Export("root:provider", "widgets", widgets)
		inside, outside := k.Shard("inside"), k.Shard("outside")
		inside.SetLabels(map[string]string{"region": "europe"})
		for _, ws := range []*fake.Workspace{inside.Workspace("root:ours"), outside.Workspace("root:theirs")} {
			ws.Bind(export)
			ws.Create(widgets.New("default", "x"))
		}
		k.Workspace("root:provider").Create(withStatus(t, exportSlices, "europe",
			fmt.Sprintf(`{"shardSelector":"region=europe","endpoints":[{"url":%q},{"url":%q}]}`, export.URL(inside), export.URL(outside))))

		lister := inform(t, k, shards.Slice(exportSlices.GVR, provider, "europe"), widgets.GVR).Lister()
		if _, err := lister.GetByKey("ours|default/x"); err != nil {
			t.Errorf("inside the partition: %v", err)
		}
		if _, err := lister.GetByKey("theirs|default/x"); !errors.Is(err, informer.ErrNotOwned) {
			t.Errorf("outside the partition: got %v, want ErrNotOwned", err)
		}
		if n := outside.Watches(); n != 0 {
			t.Errorf("the shard outside has %d watches", n)
		}
	})
}
