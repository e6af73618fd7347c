package fake

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

const (
	proxyHost      = "kcp.test"
	defaultHistory = 1000
)

// Option adjusts [New].
type Option func(*options)

type options struct {
	shards    []string
	resources []Resource
	history   int
	unserved  Unserved
	loopback  bool
}

// WithShards names the shards. The first holds the workspace root. The default
// is one shard, named "root".
func WithShards(names ...string) Option {
	return func(o *options) { o.shards = names }
}

// WithResources serves further resources the way built-in ones are served: in every workspace, on every shard, and with no
// identity hash.
func WithResources(resources ...Resource) Option {
	return func(o *options) { o.resources = append(o.resources, resources...) }
}

// WithHistory sets how many changes each shard remembers for each resource. A
// watch or a paged list that needs an older one gets 410. The default is 1,000.
func WithHistory(changes int) Option {
	return func(o *options) { o.history = changes }
}

// WithUnserved sets how virtual workspaces respond to requests for a resource that no workspace on their shard binds. The
// default is [Silent].
func WithUnserved(how Unserved) Option {
	return func(o *options) { o.unserved = how }
}

// WithLoopback serves on ports of 127.0.0.1 instead of in memory, so that other
// processes can connect. It does not work under testing/synctest.
func WithLoopback() Option {
	return func(o *options) { o.loopback = true }
}

// KCP is a kcp installation: a front-proxy and its shards.
type KCP struct {
	t       TB
	options options
	token   string
	caPEM   []byte
	proxy   *server

	// mu guards everything below, and the state of every shard, workspace,
	// export and watch. No request is written to, and no user code runs, under it.
	mu          sync.Mutex
	closed      bool
	servers     []*server // all that were started, those of removed shards too
	shards      []*Shard
	clusters    map[string]*Workspace
	paths       map[string]*Workspace
	below       map[string][]*Workspace // at any depth below a path, oldest first
	exports     []*Export
	common      []*api // served in every workspace
	requests    []Request
	uids        uint64
	shardsAdded uint64

	users  map[string]*user // by token
	queue  []ref            // of objects to reconcile
	queued sets.Set[ref]
	idle   []idleObject
	read   sets.Set[schema.GroupResource] // by a client or the test
}

// New starts a kcp, which stops when t ends. Under testing/synctest, call it
// inside the bubble.
func New(t TB, opts ...Option) *KCP {
	t.Helper()
	k := &KCP{
		t:        t,
		options:  options{shards: []string{"root"}, history: defaultHistory, unserved: Silent},
		token:    rand.Text(),
		clusters: map[string]*Workspace{},
		paths:    map[string]*Workspace{},
		below:    map[string][]*Workspace{},
		queued:   sets.New[ref](),
		common:   slices.Clone(builtIns),
		read:     sets.New[schema.GroupResource](),
	}
	k.users = map[string]*user{k.token: admin}
	for _, opt := range opts {
		if opt != nil {
			opt(&k.options)
		}
	}
	t.Cleanup(k.stop)
	k.must("New", k.start)
	return k
}

func (k *KCP) start() error {
	switch {
	case len(k.options.shards) == 0:
		return errors.New("there must be at least one shard")
	case k.options.history < 1:
		return fmt.Errorf("the history must hold at least one change, not %d", k.options.history)
	}
	if err := k.options.unserved.validate(); err != nil {
		return err
	}
	ca, err := authority()
	if err != nil {
		return err
	}
	k.caPEM = ca.pem
	if k.proxy, err = k.listen(proxyHost, http.HandlerFunc(k.serveProxy)); err != nil {
		return err
	}
	for _, name := range k.options.shards {
		if _, err := k.addShard(name); err != nil {
			return err
		}
	}
	registered, err := k.ownAPIs(k.options.resources, nil)
	k.common = append(k.common, registered...)
	return err
}

func (k *KCP) stop() {
	k.mu.Lock()
	k.closed = true
	servers := k.servers
	k.mu.Unlock()
	for _, s := range servers {
		s.stop()
	}
	k.must("at the end of the test", k.checkIdle)
}

// must runs f under the lock, and fails the test with its error once the lock
// is free again.
func (k *KCP) must(verb string, f func() error) {
	k.t.Helper()
	if err := k.locked(f); err != nil {
		k.t.Fatalf("fake: %s: %v", verb, err)
	}
}

// locked also does all that follows from the writes of f.
func (k *KCP) locked(f func() error) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	err := f()
	return cmp.Or(err, k.settle())
}

func (k *KCP) newUID() string {
	k.uids++
	return fmt.Sprintf("00000000-0000-4000-8000-%012d", k.uids)
}

// Config returns a new config for the front-proxy, with no /clusters/ in its Host and no client-side rate limit. Its token, CA
// and Dial work for every URL of this kcp.
func (k *KCP) Config() *rest.Config {
	return k.config(k.proxy.url)
}

func (k *KCP) config(host string) *rest.Config {
	cfg := &rest.Config{
		Host:            host,
		BearerToken:     k.token,
		TLSClientConfig: rest.TLSClientConfig{CAData: slices.Clone(k.caPEM)},
		QPS:             -1,
	}
	if !k.options.loopback {
		cfg.Dial = k.dial
		// Left nil, HTTPS_PROXY would send the client to a host Dial does not know.
		cfg.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	}
	return cfg
}

// WriteKubeconfig writes a kubeconfig that points at the workspace root through
// the front-proxy. It needs [WithLoopback].
func (k *KCP) WriteKubeconfig(path string) {
	k.t.Helper()
	k.must("WriteKubeconfig", func() error {
		if !k.options.loopback {
			return errors.New("a kubeconfig cannot reach a kcp in memory; use WithLoopback")
		}
		const name = "fake"
		return clientcmd.WriteToFile(clientcmdapi.Config{
			Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: k.proxy.url + "/clusters/root", CertificateAuthorityData: k.caPEM}},
			AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: k.token}},
			Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
			CurrentContext: name,
		}, path)
	})
}
