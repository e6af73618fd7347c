package kcp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/test/internal/await"
	"github.com/shardwatch/shardwatch/test/internal/realkcp"
	"github.com/shardwatch/shardwatch/watchlist"
)

// network can be cut off. That ends its open requests, and fails new ones.
type network struct {
	up atomic.Pointer[context.Context]
}

func (n *network) connect(ctx context.Context) (cut func()) {
	ctx, cut = context.WithCancel(ctx)
	n.up.Store(&ctx)
	return cut
}

func (n *network) wrap(next http.RoundTripper) http.RoundTripper { return networkTransport{next, n} }

type networkTransport struct {
	next    http.RoundTripper
	network *network
}

func (t networkTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	up := *t.network.up.Load()
	if up.Err() != nil {
		return nil, errors.New("the network is down")
	}
	ctx, cancel := context.WithCancel(req.Context())
	context.AfterFunc(up, cancel)
	return t.next.RoundTrip(req.WithContext(ctx))
}

func TestAnObjectFromAnOutageIsNeverNotFound(t *testing.T) {
	t.Parallel()
	k := realkcp.Connect(t)
	export := k.Workspace(t, "provider", 0).Export(t, widgets)
	alpha := consumer(t, k, "alpha", 1, export)
	alpha.Create(t, widget("x", 1))
	config, net := k.Config(), new(network)
	cut := net.connect(t.Context())
	config.Wrap(net.wrap)
	o := observe[object](t, start(t, config, endpointsOf(export)), widgets.GVR)
	o.expect(t, "add "+key(alpha, "x"))

	cut()
	o.awaitStates(t, watchlist.Stale)
	for n := range 500 {
		alpha.Create(t, widget(fmt.Sprint("new", n), 1))
	}
	t.Cleanup(net.connect(t.Context()))

	get := func(name string) error {
		_, err := o.Lister().GetByKey(key(alpha, name))
		return err
	}
	err := informer.ErrNotSynced
	for ctx := await.Context(t); errors.Is(err, informer.ErrNotSynced) && ctx.Err() == nil; err = get("new499") {
		time.Sleep(time.Millisecond)
	}
	check(t, err)
	await.Equal(t, "an absent object to be NotFound", true, func() bool { return apierrors.IsNotFound(get("absent")) })
}
