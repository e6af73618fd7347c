package replicas_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardwatch/shardwatch/internal/net/transport"
)

// reach is what a replica's requests can do.
type reach int

const (
	everything     reach = iota
	nothing              // they fail, and open watches break
	noLeases             // only those for Leases fail
	noShards             // all others do
	frozen               // they wait, as do the watches' events
	slowLeases           // those for Leases take leaseDelay
	lateWatches          // the events of the export's watches wait
	lateLeaseWatch       // those of Leases do
	noFirstShard         // requests for the shard s0 fail
)

// network is between one replica and kcp.
type network struct {
	mu      sync.Mutex
	reach   reach
	changed chan struct{}
	// isDistant makes each request for Leases take 2 ms, and their watch 10 ms.
	isDistant atomic.Bool
	// isSourceLate holds back the events of the export's endpoints, for good.
	isSourceLate atomic.Bool
}

const leaseDelay = 3 * time.Second

func (n *network) get() (reach, <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.changed == nil {
		n.changed = make(chan struct{})
	}
	return n.reach, n.changed
}

func (n *network) set(to reach) {
	n.get()
	n.mu.Lock()
	defer n.mu.Unlock()
	close(n.changed)
	n.reach, n.changed = to, make(chan struct{})
}

var errCutOff = errors.New("cut off")

func (r reach) blocks(req *http.Request) bool {
	return r == nothing || r == noLeases && isLease(req) || r == noShards && !isLease(req) || r == noFirstShard && req.URL.Hostname() == "s0.kcp.test"
}

func isLease(req *http.Request) bool { return strings.Contains(req.URL.Path, "/leases") }

// holdsBack reports whether the body of a request's answer has to wait.
func (r reach) holdsBack(req *http.Request) bool {
	isWatch := req.URL.Query().Has("watch")
	return r == frozen || isWatch && (r == lateWatches && strings.Contains(req.URL.Path, "/widgets") || r == lateLeaseWatch && isLease(req))
}

func (n *network) delay(req *http.Request) {
	if n.isDistant.Load() && isLease(req) {
		time.Sleep(time.Millisecond)
	}
	if now, _ := n.get(); now == slowLeases && isLease(req) {
		select {
		case <-time.After(leaseDelay / 2):
		case <-req.Context().Done():
		}
	}
}

// thaw waits while the network is frozen.
func (n *network) thaw(ctx context.Context) reach {
	return n.await(ctx, func(now reach) bool { return now == frozen })
}

func (n *network) await(ctx context.Context, waits func(reach) bool) reach {
	for {
		now, changed := n.get()
		if !waits(now) {
			return now
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nothing
		}
	}
}

func (n *network) wrap(next http.RoundTripper) http.RoundTripper {
	return transport.Func(func(req *http.Request) (*http.Response, error) {
		n.delay(req)
		defer n.delay(req)
		if n.thaw(req.Context()).blocks(req) {
			return transport.Refuse(req, errCutOff)
		}
		ctx, cancel := context.WithCancel(req.Context())
		go func() {
			defer cancel()
			for now, changed := n.get(); !now.blocks(req) && ctx.Err() == nil; now, changed = n.get() {
				select {
				case <-changed:
				case <-ctx.Done():
				}
			}
		}()
		resp, err := next.RoundTrip(req.WithContext(ctx))
		if err != nil {
			cancel()
			return nil, err
		}
		resp.Body = body{resp.Body, req, n, ctx, cancel}
		return resp, nil
	})
}

type body struct {
	io.ReadCloser
	req     *http.Request
	network *network
	ctx     context.Context
	cancel  context.CancelFunc
}

func (b body) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.network.isDistant.Load() && isLease(b.req) && b.req.URL.Query().Has("watch") {
		time.Sleep(10 * time.Millisecond)
	}
	if b.network.isSourceLate.Load() && strings.Contains(b.req.URL.Path, "/apiexportendpointslices") {
		<-b.ctx.Done()
	}
	b.network.await(b.ctx, func(now reach) bool { return now.holdsBack(b.req) })
	if b.ctx.Err() != nil {
		return 0, errCutOff
	}
	return n, err
}

func (b body) Close() error {
	defer b.cancel()
	return b.ReadCloser.Close()
}
