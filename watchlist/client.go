package watchlist

import (
	"errors"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
	"github.com/shardwatch/shardwatch/internal/net/transport"
	"github.com/shardwatch/shardwatch/internal/net/warnings"
)

// listFallbackPeriod is how long a resource gets LIST after WatchList failed.
const listFallbackPeriod = 10 * time.Minute

// Client is one endpoint. Streams that share it share its connections, and take
// at most eight snapshots at once.
type Client struct {
	http      *http.Client
	base      *url.URL
	wildcard  bool
	warnings  *warnings.Once
	snapshots slots
	listUntil *sync.Map // schema.GroupVersionResource to time.Time
}

// NewClient returns a client for config.Host, which ends in /clusters/* to
// follow every workspace of a shard, in /clusters/<path> for one workspace, or
// in neither for a plain Kubernetes server. It sends no request.
//
// The config's Timeout is ignored, as it would end watches. A redirect to
// another host fails, so that no credential goes there. Each Warning header goes
// to the config's warning handler once, or else to the logger of a stream's context.
func NewClient(config *rest.Config) (*Client, error) {
	if config == nil {
		return nil, errors.New("the config is nil")
	}
	host, cluster, err := kcpurl.Split(config.Host)
	if err != nil {
		return nil, err
	}
	base, err := url.Parse(host)
	if err != nil {
		return nil, err
	}
	wildcard := cluster == logicalcluster.Wildcard
	if !cluster.Empty() {
		if err := kcpurl.CheckCluster(cluster); err != nil && !wildcard {
			return nil, err
		}
		base.Path, base.RawPath = base.Path+cluster.RequestPath(), ""
	}
	config = rest.CopyConfig(config)
	if config.UserAgent == "" {
		config.UserAgent = rest.DefaultKubernetesUserAgent()
	}
	next, err := transport.For(config)
	if err != nil {
		return nil, err
	}
	return &Client{
		http: &http.Client{Transport: transport.Redirects{Next: next}}, base: base, wildcard: wildcard,
		warnings: warnings.For(config), snapshots: make(slots, snapshotsAtOnce), listUntil: new(sync.Map),
	}, nil
}

func (c *Client) prefersList(resource schema.GroupVersionResource) bool {
	until, known := c.listUntil.Load(resource)
	return known && time.Now().Before(until.(time.Time))
}

func (c *Client) fallBackToList(resource schema.GroupVersionResource) {
	c.listUntil.Store(resource, time.Now().Add(listFallbackPeriod))
}
