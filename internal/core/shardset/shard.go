package shardset

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/identity"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/sourcectx"
	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
	"github.com/shardwatch/shardwatch/internal/net/transport"
	"github.com/shardwatch/shardwatch/roundtripper"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Shard is an endpoint, from when the source names it until it is removed. It
// stays the same value when its URL or priority changes.
type Shard struct {
	Name string

	link             atomic.Pointer[Link]
	priority         atomic.Int64
	leftOut, removed atomic.Bool
}

// Checked reports whether the shard is asked to confirm its deletes before they are delivered. Otherwise they are believed.
func (s *Shard) Checked() bool { return s.Link().checked }

// Link returns the present way to reach the shard.
func (s *Shard) Link() *Link { return s.link.Load() }

// Priority returns the shard's current priority.
func (s *Shard) Priority() int { return int(s.priority.Load()) }

// LeftOut reports whether the source's last answer lacks the shard.
func (s *Shard) LeftOut() bool { return s.leftOut.Load() }

// Removed reports whether the shard was left out for so long that the set has
// given it up. That is final: if the source names it again, it is a new Shard.
func (s *Shard) Removed() bool { return s.removed.Load() }

// Link is one way to reach a shard.
type Link struct {
	URL     string
	Service Service
	// Refused says why the URL cannot be used. If it is set, Conn and Streams are nil.
	Refused error
	Conn    *roundtripper.Conn
	// Streams is for watches across all workspaces of the endpoint.
	Streams *watchlist.Client

	checked    bool
	scope      logicalcluster.Path    // the one workspace that the URL names, or the wildcard
	cluster    atomic.Pointer[string] // the name of that workspace, once it is known
	one        *sourcectx.OneCluster  // nil unless the source is one cluster
	ctx        context.Context
	cancel     context.CancelFunc
	client     *rest.RESTClient
	timeouts   timeouts
	identities *identity.Resolver
}

// Context ends when the link is replaced or its shard is removed.
func (l *Link) Context() context.Context { return l.ctx }

// Identity returns the identity hash that wildcard requests for a resource
// carry on this link, or "" if they carry none.
func (l *Link) Identity(ctx context.Context, resource schema.GroupResource) (string, error) {
	if l.identities == nil || l.Service.Kind != Direct {
		return "", nil
	}
	return l.identities.Hash(ctx, resource)
}

// Key returns the cache's key for one that was made from an object's annotation.
func (l *Link) Key(key string) string {
	if l.one != nil {
		return keys.Local(key)
	}
	return key
}

// NoteKey learns the cluster of a link to one workspace from an object there. Its URL can have a path in place of the name.
func (l *Link) NoteKey(key string) {
	if key == "" || l.one != nil || l.scope == logicalcluster.Wildcard {
		return
	}
	if known := l.cluster.Load(); known == nil || *known != keys.Cluster(key) {
		l.cluster.Store(new(keys.Cluster(key)))
	}
}

// Excludes reports whether the link is known to be for one other workspace.
func (l *Link) Excludes(cluster string) bool {
	own := l.cluster.Load()
	return own != nil && *own != cluster
}

func (l *Link) pathOf(cluster logicalcluster.Path) string {
	if l.one != nil {
		return l.one.Path
	}
	if cluster == logicalcluster.Wildcard {
		return l.scope.RequestPath()
	}
	return cluster.RequestPath()
}

// User stands for the user and the CA of this link's requests.
func (l *Link) User() string { return transport.UserOf(l.Conn.Config()) }

func (s *Set) connect(url string) *Link {
	l := &Link{URL: url, Service: ServiceOf(url), one: s.config.Source.One, timeouts: timeouts{least: s.config.Timeout}, identities: s.config.Identities}
	if l.one != nil {
		l.Service = Service{Kind: Other}
	}
	l.checked = s.config.Grace > 0 && l.Service.CanBeAsked() && l.Service == s.service
	l.ctx, l.cancel = context.WithCancel(s.ctx)
	l.Refused = l.open(s.config.Pool, s.warnings)
	return l
}

func (l *Link) open(pool *roundtripper.Pool, warnings rest.WarningHandlerWithContext) (err error) {
	_, l.scope, err = kcpurl.Endpoint(l.URL)
	if err != nil {
		return err
	}
	if name, isName := l.scope.Name(); isName && l.scope != logicalcluster.Wildcard {
		l.cluster.Store(new(name.String()))
	}
	l.Conn, err = pool.Open(l.URL)
	if err != nil {
		return err
	}
	l.client, err = newRESTClient(l.Conn.Config())
	if err != nil {
		return err
	}
	config := l.Conn.Config()
	config.Host += l.pathOf(logicalcluster.Wildcard)
	config.Transport, config.WarningHandlerWithContext = identityCheck{l, config.Transport}, warnings
	l.Streams, err = watchlist.NewClient(config)
	return err
}

func (l *Link) close() {
	l.cancel()
	if l.Conn != nil {
		l.Conn.Close()
	}
}

// ErrNoIdentity is in the error of a stream's request whose identity hash could
// not be found.
var ErrNoIdentity = errors.New("no identity")

// identityCheck is the transport in front of the streams' requests. It distinguishes a missing identity hash from a shard's own
// failure. It also asks for whole objects if a request has an identity hash and wants only metadata. For metadata, a shard
// ignores the identity hash, and sends the objects of every export that has a resource of that name.
type identityCheck struct {
	link *Link
	next http.RoundTripper
}

func (t identityCheck) RoundTrip(req *http.Request) (*http.Response, error) {
	path, _ := kcpurl.ParseRequest(req.URL.Path) // A stream always names a resource.
	hash, err := t.link.Identity(req.Context(), path.Resource.GroupResource())
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoIdentity, err)
	}
	if hash != "" && strings.Contains(req.Header.Get("Accept"), "as=PartialObjectMetadata") {
		req = req.Clone(req.Context())
		req.Header.Set("Accept", runtime.ContentTypeJSON)
	}
	return t.next.RoundTrip(req)
}
