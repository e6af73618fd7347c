package pace_test

import (
	"bytes"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shardwatch/shardwatch/internal/net/pace"
)

const messages = 1000

// socket has a byte for each message that has been sent, one every gap.
type socket struct {
	net.Conn
	began       time.Time
	gap         time.Duration
	sent, reads int
}

func (s *socket) due(n int) time.Time { return s.began.Add(time.Duration(n) * s.gap) }

func (s *socket) Read(p []byte) (n int, err error) {
	if s.reads++; s.sent == messages {
		return 0, io.EOF
	}
	time.Sleep(time.Until(s.due(s.sent)))
	for ; n < len(p) && s.sent < messages && !s.due(s.sent).After(time.Now()); n, s.sent = n+1, s.sent+1 {
		p[n] = byte(s.sent)
	}
	return n, nil
}

// drain returns the reads of the socket, and the longest delay of the messages from one on.
func drain(t *testing.T, pacer *pace.Pacer, gap time.Duration, from int) (reads int, delay time.Duration) {
	s := &socket{began: time.Now(), gap: gap}
	conn, buffer := pacer.Wrap(s), make([]byte, 7)
	var got, want []byte
	for {
		n, err := conn.Read(buffer)
		for _, b := range buffer[:n] {
			if len(got) >= from {
				delay = max(delay, time.Since(s.due(len(got))))
			}
			got, want = append(got, b), append(want, byte(len(want)))
		}
		if err != nil {
			if len(got) != messages || !bytes.Equal(got, want) {
				t.Fatalf("got %v", got)
			}
			return s.reads, delay
		}
	}
}

func TestOnlyABusySnapshotThatIsAloneIsPaced(t *testing.T) {
	for name, test := range map[string]struct {
		gap    time.Duration
		beside func(*pace.Request)
		paced  bool
	}{
		"beside a request that ended": {time.Millisecond, (*pace.Request).End, true},
		"beside another snapshot":     {time.Millisecond, (*pace.Request).Snapshot, true},
		"beside a request":            {time.Millisecond, func(*pace.Request) {}, false},
		"beside a watch":              {time.Millisecond, (*pace.Request).Follow, false},
		"slow":                        {20 * time.Millisecond, (*pace.Request).End, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			var pacer pace.Pacer
			pacer.Begin(t.Context()).Snapshot()
			test.beside(pacer.Begin(t.Context()))
			reads, delay := drain(t, &pacer, test.gap, 0)
			if test.paced && (reads > messages/8 || delay > 10*time.Millisecond) || !test.paced && delay > 0 {
				t.Errorf("%s: %d reads, and a delay of %v", name, reads, delay)
			}
		})
	}
}

func TestARequestEndsAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pacer pace.Pacer
		ctx, watch := pace.Watch(t.Context())
		pacer.Begin(ctx)
		watch.Snapshot()
		time.AfterFunc(500500*time.Microsecond, func() { pacer.Begin(t.Context()) })
		if reads, delay := drain(t, &pacer, time.Millisecond, 501); reads > 600 || delay > 0 {
			t.Errorf("%d reads, and a delay of %v after the request", reads, delay)
		}
	})
}

func TestAnUnhurriedWatchIsPacedOnlyBesideASnapshot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pacer pace.Pacer
		ctx, markers := pace.Watch(pace.Unhurried(t.Context()))
		pacer.Begin(ctx)
		markers.Follow()
		if _, delay := drain(t, &pacer, time.Millisecond, 0); delay > 0 {
			t.Errorf("alone, it has a delay of %v", delay)
		}
		pacer.Begin(t.Context()).Snapshot()
		if reads, delay := drain(t, &pacer, time.Millisecond, 0); reads > messages/8 || delay > 10*time.Millisecond {
			t.Errorf("%d reads, and a delay of %v", reads, delay)
		}
	})
}
