package roundtripper

import (
	"context"
	"net"
	"syscall"
	"time"

	"k8s.io/client-go/util/connrotation"

	"github.com/shardwatch/shardwatch/internal/net/pace"
)

// A dialer remembers its connections so that they can all be closed, those in
// use and those still in their handshake included.
//
// client-go's transport cache holds on to it, so it must not point back at the
// transport.
type dialer struct {
	life    context.Context
	tracked *connrotation.Dialer
}

// newDialer dials with dial, if that is not nil, until life ends.
func newDialer(life context.Context, dial connrotation.DialFunc, pacer *pace.Pacer) *dialer {
	if dial == nil {
		dial = (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	}
	return &dialer{life: life, tracked: connrotation.NewDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		// A connection in memory costs no system call, and in a test's virtual time is always busy.
		if _, isSocket := conn.(syscall.Conn); isSocket && err == nil {
			conn = pacer.Wrap(conn)
		}
		return conn, err
	})}
}

func (d *dialer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	// net/http lets a dial outlive the request that began it.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(d.life, cancel)()

	conn, err := d.tracked.DialContext(ctx, network, address)
	if err == nil && d.life.Err() != nil {
		_ = conn.Close() // closeAll may have missed it
		return nil, ErrClosed
	}
	return conn, err
}

// closeAll must be called after life has ended.
func (d *dialer) closeAll() {
	d.tracked.CloseAll()
}
