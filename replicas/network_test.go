package replicas_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/shardwatch/shardwatch/internal/net/transport"
)

// reach is what a replica's requests can do.
type reach int

const (
	everything reach = iota
	nothing          // they fail, and open watches break
	noLeases         // only those for Leases fail
	noShards         // all others do
	frozen           // they wait, as do the watches' events
)

// network is between one replica and kcp.
type network struct {
	mu      sync.Mutex
	reach   reach
	changed chan struct{}
}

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
	isLease := strings.Contains(req.URL.Path, "/leases")
	return r == nothing || r == noLeases && isLease || r == noShards && !isLease
}

// thaw waits while the network is frozen.
func (n *network) thaw(ctx context.Context) reach {
	for {
		now, changed := n.get()
		if now != frozen {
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
		resp.Body = body{resp.Body, n, ctx, cancel}
		return resp, nil
	})
}

type body struct {
	io.ReadCloser
	network *network
	ctx     context.Context
	cancel  context.CancelFunc
}

func (b body) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.network.thaw(b.ctx); b.ctx.Err() != nil {
		return 0, errCutOff
	}
	return n, err
}

func (b body) Close() error {
	defer b.cancel()
	return b.ReadCloser.Close()
}
