package informer_test

import (
	"context"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	kcpclient "github.com/kcp-dev/apimachinery/v2/pkg/client"
	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/disk"
	"github.com/shardwatch/shardwatch/informer/shards"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// oneClusterWays each make the rig's source the workspace wa.
var oneClusterWays = map[string]func(*rig){
	"a workspace by its path": func(r *rig) { r.source = shards.SingleWorkspace(logicalcluster.NewPath(" :root:wa")) },
	"the config's workspace":  func(r *rig) { r.config, r.source = r.wa.Config(), shards.SingleCluster() },
	"a cluster below a prefix": func(r *rig) {
		r.config.Host += "/plain"
		r.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(req *http.Request) (*http.Response, error) {
				req = req.Clone(req.Context())
				if strings.Contains(req.URL.Path, "/clusters/") {
					r.Errorf("a plain cluster was asked for %s", req.URL.Path)
				}
				req.URL.Path = strings.Replace(req.URL.Path, "/plain", "/clusters/wa", 1)
				return next.RoundTrip(req)
			})
		})
		r.source = shards.SingleCluster()
	},
}

func TestOneClusterAsTheSourceWorksAsClientGoDoes(t *testing.T) {
	for name, use := range oneClusterWays {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				late := lateWidgets(r.a)
				r.seed()
				r.bound(r.a, "neighbour").Create(widgets.New("ns", "other"))
				use(r)
				r.start()
				equal(r, "the sync", r.factory.WaitForSync(r.within(time.Second)), nil)
				queued := new(notes)
				must(r.widgets.Enqueue(r.Context(), queued))
				equal(r, "keys", queued.take(), []string{"ns/x"})
				lister := r.widgets.Lister()
				r.absent(errorOf(lister.GetByKey("ns/other")))
				mentions(r, errorOf(lister.GetByKey("wb|ns/x")), "the source is one cluster")

				late.Store(true)
				objects := must(dynamic.NewForConfig(r.factory.Config())).Resource(gvr).Namespace("ns")
				written := must(objects.Create(r.Context(), widgets.New("ns", "new"), metav1.CreateOptions{}))
				equal(r, "the UID", must(lister.GetByKey("ns/new")).UID, written.GetUID())
				equal(r, "Delete", objects.Delete(r.Context(), "x", metav1.DeleteOptions{}), nil)
				r.absent(errorOf(lister.GetByKey("ns/x")))
				equal(r, "later keys", queued.take(), []string{"ns/new", "ns/x"})

				elsewhere := must(dynamic.NewForConfig(kcpclient.SetCluster(r.factory.Config(), r.wb.Path())))
				mentions(r, errorOf(elsewhere.Resource(gvr).List(r.Context(), metav1.ListOptions{})), "the source is one cluster")
			})
		})
	}
}

func TestOneClusterResumesFromTheSavedCache(t *testing.T) {
	path := filepath.Join(t.TempDir(), "cache.db")
	bubble(t, func(r *rig) {
		r.seed()
		r.wa.Create(widgets.New("ns", "y"))
		r.source = shards.SingleWorkspace(r.wa.Path())
		run := func() (keys []string) {
			saved := must(disk.Open(path))
			r.build(informer.WithSavedCache(saved))
			queued := new(notes)
			must(r.widgets.Enqueue(r.Context(), queued))
			r.factory.Start(r.Context())
			pass(time.Minute)
			r.factory.Shutdown()
			equal(r, "Close", saved.Close(), nil)
			return sorted(queued.take())
		}
		run()
		r.wa.Delete(gvr, "ns", "y")
		equal(r, "keys", run(), []string{"ns/x", "ns/y"})
		equal(r, "whether it has resumed", r.widgets.Status().Shards[0].Resumed, true)
	})
}

func TestOneClusterIsNeverWidenedToAll(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		mentions(r, errorOf(informer.NewFactory(r.config, shards.SingleWorkspace(logicalcluster.Wildcard))), "wildcard")
		mentions(r, errorOf(informer.NewFactory(r.config, shards.SingleWorkspace(logicalcluster.NewPath("root/wa")))), "invalid workspace")
		r.source = shards.Func(func(ctx context.Context, base *rest.Config, report func([]shards.Endpoint, error)) {
			shards.SingleWorkspace(r.wa.Path()).Run(ctx, base, report)
		})
		r.start()
		r.expect(time.Minute)
		mentions(r, r.factory.Ready(), "cannot be wrapped")
	})
}
