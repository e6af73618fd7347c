package watchlist

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/internal/kcpurl"
)

// listFallbackPeriod is how long an endpoint gets LIST after WatchList failed.
const listFallbackPeriod = 10 * time.Minute

// Client is one endpoint. Streams that share it share its connections, and
// what it has learnt about the endpoint's support for WatchList.
type Client struct {
	http      *http.Client
	base      *url.URL
	wildcard  bool
	listUntil atomic.Pointer[time.Time]
}

// NewClient returns a client for config.Host, which ends in /clusters/* to
// follow every workspace of a shard, in /clusters/<path> for one workspace, or
// in neither for a plain Kubernetes server. It sends no request.
//
// The config's Timeout is ignored, as it would end watches. A redirect to
// another host fails, so that no credential goes there.
func NewClient(config *rest.Config) (*Client, error) {
	if config == nil {
		return nil, errors.New("the rest.Config is nil")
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
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, err
	}
	return &Client{
		http:     &http.Client{Transport: transport, CheckRedirect: sameHostOnly},
		base:     base,
		wildcard: wildcard,
	}, nil
}

func sameHostOnly(req *http.Request, via []*http.Request) error {
	if target := kcpurl.Origin(req.URL); target != kcpurl.Origin(via[0].URL) {
		return fmt.Errorf("refused a redirect to %s", target)
	}
	if len(via) >= 10 {
		return errors.New("too many redirects")
	}
	return nil
}

func (c *Client) prefersList() bool {
	until := c.listUntil.Load()
	return until != nil && time.Now().Before(*until)
}

func (c *Client) fallBackToList() {
	c.listUntil.Store(new(time.Now().Add(listFallbackPeriod)))
}
