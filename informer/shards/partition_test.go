package shards_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/go-logr/logr/funcr"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer/shards"
)

func TestShardsOutsideThePartitionAreLogged(t *testing.T) {
	for name, test := range map[string]struct {
		selector  string
		forbidden bool
		want      string
	}{
		"outside":          {selector: "region=europe", want: `"shards"=["b" "c"]`},
		"inside":           {selector: "region!=asia"},
		"no partition":     {},
		"no right to know": {selector: "region=europe", forbidden: true},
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
				if followed != 3 || len(lines) != min(len(test.want), 1) || !strings.Contains(fmt.Sprint(lines), test.want) {
					t.Errorf("followed %d shards and logged %q, want 3 and %q", followed, lines, test.want)
				}
			})
		})
	}
}
