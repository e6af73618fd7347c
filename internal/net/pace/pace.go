// Package pace makes a connection that is busy with snapshots be read in larger pieces.
//
// kcp flushes each event by itself. Waking up for each costs a client more than decoding it.
// So once bytes keep coming, the reader pauses between reads. It never does while a request
// waits for its answer, or a stream on the connection follows changes, unless that stream is [Unhurried].
package pace

import (
	"context"
	"net"
	"sync"
	"time"
)

const (
	pause = 10 * time.Millisecond
	// busyAfter is how many reads must follow each other within half of a pause.
	busyAfter  = 16
	bufferSize = 64 << 10
)

// Pacer knows what the connections to one server carry. It is safe for concurrent use, and
// its zero value is ready.
type Pacer struct {
	mu sync.Mutex
	// urgent counts the requests that are asking or following, and snapshots the others.
	urgent, snapshots int
	hurry             chan struct{} // closed by the next change to those, if a reader has asked for it
}

// mayPause returns what ends a pause early, or nil if there must be none.
func (p *Pacer) mayPause() <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.urgent == 0 && p.snapshots > 0 && p.hurry == nil {
		p.hurry = make(chan struct{})
	}
	return p.hurry
}

// count needs p.mu.
func (p *Pacer) count(s stage, n int) {
	switch s {
	case asking, following:
		p.urgent += n
	case snapshot:
		p.snapshots += n
	case ended:
	}
	if p.hurry != nil {
		close(p.hurry)
		p.hurry = nil
	}
}

// stage is what a request is doing.
type stage int

const (
	asking stage = iota
	snapshot
	following
	ended
)

// Request is one on a pacer's connections. The methods of a nil Request do nothing.
type Request struct {
	pacer *Pacer
	stage stage // guarded by the pacer's lock
	// unhurried says that it no longer counts once it follows changes.
	unhurried bool
}

type (
	key          struct{}
	unhurriedKey struct{}
)

// Unhurried returns a context for streams whose changes may wait for a pause.
func Unhurried(ctx context.Context) context.Context {
	return context.WithValue(ctx, unhurriedKey{}, true)
}

// Watch returns a context for a request that is to say when its answer becomes a stream.
func Watch(ctx context.Context) (context.Context, *Request) {
	r := &Request{unhurried: ctx.Value(unhurriedKey{}) != nil}
	return context.WithValue(ctx, key{}, r), r
}

// Begin is for a request that is about to be sent.
func (p *Pacer) Begin(ctx context.Context) *Request {
	r, _ := ctx.Value(key{}).(*Request)
	if r == nil || r.pacer != nil {
		r = new(Request)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	r.pacer = p
	p.count(r.stage, +1)
	return r
}

// Snapshot says that the answer has begun, and that nobody waits for any one part of it.
func (r *Request) Snapshot() { r.enter(snapshot) }

// Follow says that the answer now carries changes.
func (r *Request) Follow() {
	if r != nil && r.unhurried {
		r.enter(ended)
	} else {
		r.enter(following)
	}
}

// End may be called more than once.
func (r *Request) End() { r.enter(ended) }

func (r *Request) enter(next stage) {
	if r == nil || r.pacer == nil {
		return
	}
	p := r.pacer
	p.mu.Lock()
	defer p.mu.Unlock()
	if next > r.stage {
		p.count(r.stage, -1)
		p.count(next, +1)
		r.stage = next
	}
}

// Wrap returns a connection whose reads are paced. Only one goroutine may read it.
func (p *Pacer) Wrap(conn net.Conn) net.Conn { return &paced{Conn: conn, pacer: p} }

type paced struct {
	net.Conn
	pacer *Pacer

	buffer, unread []byte // the buffer exists only while it is busy
	err            error  // that came with them
	streak         int
	lastRead       time.Time
	// drained says that the last read took all that had come.
	drained bool
}

func (c *paced) Read(p []byte) (n int, err error) {
	if len(c.unread) == 0 && c.err == nil {
		if c.streak < busyAfter {
			c.buffer, c.unread = nil, nil
			return c.read(p, false)
		}
		if c.buffer == nil {
			c.buffer = make([]byte, bufferSize)
		}
		n, c.err = c.read(c.buffer, c.drained)
		c.unread = c.buffer[:n]
	}
	n = copy(p, c.unread)
	if c.unread = c.unread[n:]; len(c.unread) == 0 {
		err, c.err = c.err, nil
	}
	return n, err
}

func (c *paced) read(p []byte, drained bool) (int, error) {
	began := time.Now()
	hurry := c.pacer.mayPause()
	if left := pause - began.Sub(c.lastRead); drained && hurry != nil && left > 0 {
		select {
		case <-time.After(left):
		case <-hurry:
		}
		began = time.Now()
	}
	n, err := c.Conn.Read(p)
	c.lastRead, c.drained = time.Now(), n < len(p)
	if c.lastRead.Sub(began) < pause/2 {
		c.streak = min(c.streak+1, 2*busyAfter)
	} else {
		c.streak /= 2
	}
	return n, err
}
