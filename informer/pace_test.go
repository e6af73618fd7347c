package informer_test

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/shardwatch/shardwatch/informer"
)

const bytesEachMillisecond = 500

// slowSocket receives bytesEachMillisecond, and counts its reads and their bytes.
type slowSocket struct {
	net.Conn
	reads, bytes *atomic.Int64
	lastRead     time.Time
}

// SyscallConn makes it count as a socket. Other connections are never paced.
func (*slowSocket) SyscallConn() (syscall.RawConn, error) { return nil, syscall.EINVAL }

func (s *slowSocket) Read(p []byte) (int, error) {
	time.Sleep(time.Until(s.lastRead.Add(time.Millisecond)))
	arrived := bytesEachMillisecond * int(time.Since(s.lastRead).Milliseconds())
	n, err := s.Conn.Read(p[:min(len(p), arrived)])
	s.lastRead = time.Now()
	s.reads.Add(1)
	s.bytes.Add(int64(n))
	return n, err
}

func TestASnapshotIsReadInLargePiecesBesideTheWatchOfWorkspaces(t *testing.T) {
	bubble(t, func(r *rig) {
		const objects = 1000
		for i := range objects {
			r.wa.Create(widgets.New("ns", fmt.Sprint("w", i)))
		}
		var reads, bytes atomic.Int64
		dial := r.config.Dial
		r.config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dial(ctx, network, address)
			return &slowSocket{conn, &reads, &bytes, time.Now()}, err
		}
		f := must(informer.NewFactory(r.config, r.source))
		defer f.Shutdown()
		f.Start(r.Context())
		pass(10 * time.Second)
		reads.Store(0)
		bytes.Store(0)

		late := must(informer.For[*Widget](f, gvr))
		f.Start(r.Context())
		pass(10 * time.Second)
		equal(r, "objects", len(late.Informer().GetStore().ListKeys()), objects)
		if each := bytes.Load() / reads.Load(); each < 3*bytesEachMillisecond {
			t.Errorf("%d reads had %d bytes each", reads.Load(), each)
		}
	})
}
