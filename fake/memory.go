package fake

import (
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// dial connects to one of this kcp's in-memory servers. It knows no other host.
func (k *KCP) dial(ctx context.Context, network, address string) (net.Conn, error) {
	k.mu.Lock()
	servers := k.servers
	k.mu.Unlock()
	failed := &net.OpError{Op: "dial", Net: network, Addr: memoryAddr(address)}
	// Newest first: a shard that was added again has taken over the host.
	for _, s := range slices.Backward(servers) {
		l, ok := s.listener.(*memoryListener)
		if !ok || !strings.EqualFold(address, string(l.addr)) {
			continue
		}
		if !s.isDown() {
			client, server := newMemoryConns(l.addr)
			select {
			case l.conns <- server:
				return client, nil
			case <-ctx.Done():
				failed.Err = ctx.Err()
				return nil, failed
			case <-l.closed:
			}
		}
		failed.Err = os.NewSyscallError("connect", syscall.ECONNREFUSED)
		return nil, failed
	}
	failed.Err = &net.DNSError{Err: "no such host in the fake kcp", Name: address, IsNotFound: true}
	return nil, failed
}

type memoryAddr string

func (memoryAddr) Network() string  { return "tcp" }
func (a memoryAddr) String() string { return string(a) }

type memoryListener struct {
	addr   memoryAddr
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newMemoryListener(host string) *memoryListener {
	return &memoryListener{addr: memoryAddr(host + ":443"), conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (l *memoryListener) Accept() (net.Conn, error) {
	select {
	case c := <-l.conns:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *memoryListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *memoryListener) Addr() net.Addr { return l.addr }

// memoryConn is one end of a connection. Unlike net.Pipe it buffers: TLS and
// HTTP/2 write while holding mutexes, and a goroutine that waits for a mutex
// stops the clock of a synctest bubble.
type memoryConn struct {
	in, out       *pipe
	local, remote memoryAddr
}

func newMemoryConns(addr memoryAddr) (client, server *memoryConn) {
	const clientAddr = "client.test:1"
	up, down := newPipe(), newPipe()
	return &memoryConn{in: down, out: up, local: clientAddr, remote: addr},
		&memoryConn{in: up, out: down, local: addr, remote: clientAddr}
}

func (c *memoryConn) Read(b []byte) (int, error)  { return c.in.read(b) }
func (c *memoryConn) Write(b []byte) (int, error) { return c.out.write(b) }
func (c *memoryConn) LocalAddr() net.Addr         { return c.local }
func (c *memoryConn) RemoteAddr() net.Addr        { return c.remote }

func (c *memoryConn) Close() error {
	c.in.close(&c.in.reader)
	c.out.close(&c.out.writer)
	return nil
}

func (c *memoryConn) SetDeadline(t time.Time) error {
	c.in.setDeadline(&c.in.reader, t)
	c.out.setDeadline(&c.out.writer, t)
	return nil
}

func (c *memoryConn) SetReadDeadline(t time.Time) error {
	c.in.setDeadline(&c.in.reader, t)
	return nil
}

func (c *memoryConn) SetWriteDeadline(t time.Time) error {
	c.out.setDeadline(&c.out.writer, t)
	return nil
}

// pipeCapacity is about what the socket buffers of a TCP connection hold.
const pipeCapacity = 1 << 20

// pipe carries one direction of a connection.
type pipe struct {
	mu             sync.Mutex
	changed        sync.Cond
	buffer         bytes.Buffer
	reader, writer pipeEnd
}

type pipeEnd struct {
	closed   bool
	deadline time.Time
	timer    *time.Timer
}

func (e *pipeEnd) err() error {
	switch {
	case e.closed:
		return net.ErrClosed
	case !e.deadline.IsZero() && !time.Now().Before(e.deadline):
		return os.ErrDeadlineExceeded
	}
	return nil
}

func newPipe() *pipe {
	p := &pipe{}
	p.changed.L = &p.mu
	return p
}

func (p *pipe) read(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		switch err := p.reader.err(); {
		case err != nil:
			return 0, err
		case p.buffer.Len() > 0:
			p.changed.Broadcast()
			return p.buffer.Read(b)
		case p.writer.closed:
			return 0, io.EOF
		}
		p.changed.Wait()
	}
}

func (p *pipe) write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		switch err := p.writer.err(); {
		case err != nil:
			return 0, err
		case p.reader.closed:
			return 0, os.NewSyscallError("write", syscall.EPIPE)
		case p.buffer.Len() < pipeCapacity:
			p.changed.Broadcast()
			return p.buffer.Write(b)
		}
		p.changed.Wait()
	}
}

func (p *pipe) close(end *pipeEnd) {
	p.mu.Lock()
	defer p.mu.Unlock()
	end.closed = true
	if end.timer != nil {
		end.timer.Stop()
	}
	p.changed.Broadcast()
}

func (p *pipe) setDeadline(end *pipeEnd, t time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if end.timer != nil {
		end.timer.Stop()
	}
	end.deadline = t
	if !t.IsZero() && !end.closed {
		end.timer = time.AfterFunc(time.Until(t), func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.changed.Broadcast()
		})
	}
}
