package informer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"

	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/internal/kcpurl"
	"github.com/shardwatch/shardwatch/internal/printable"
	"github.com/shardwatch/shardwatch/roundtripper"
	"github.com/shardwatch/shardwatch/watchlist"
)

// maxEndpoints bounds what one answer of a source can make the factory open.
const maxEndpoints = 1024

// shard is an endpoint, from when the source names it until it leaves. It keeps
// its objects when its URL or priority changes.
type shard struct {
	name string
	link atomic.Pointer[link]
	left atomic.Bool
	// blindUntil is when the watch of its bindings can be trusted to have
	// delivered the sign of a move.
	blindUntil  atomic.Pointer[time.Time]
	hadBindings atomic.Bool // they have been readable
}

// link is one way to reach a shard.
type link struct {
	shards.Endpoint
	ctx    context.Context // ends when the link is replaced or the shard leaves
	cancel context.CancelFunc
	// Either refused is set, or the other two.
	refused error
	conn    *roundtripper.Conn
	client  *watchlist.Client
}

func (f *Factory) connect(endpoint shards.Endpoint) *link {
	l := &link{Endpoint: endpoint}
	l.ctx, l.cancel = context.WithCancel(f.ctx)
	if l.conn, l.refused = f.pool.Open(endpoint.URL); l.refused == nil {
		config := l.conn.Config()
		config.Host += logicalcluster.Wildcard.RequestPath()
		l.client, l.refused = watchlist.NewClient(config)
	}
	return l
}

func (l *link) close() {
	l.cancel()
	if l.conn != nil {
		l.conn.Close()
	}
}

// report takes the source's answers.
func (f *Factory) report(endpoints []shards.Endpoint, err error) {
	if err == nil && len(endpoints) > maxEndpoints {
		err = fmt.Errorf("it names %d endpoints, and the most is %d", len(endpoints), maxEndpoints)
	}
	f.mu.Lock()
	if f.stopped {
		f.mu.Unlock()
		return
	}
	nowEmpty := err == nil && len(endpoints) == 0 && (!f.answered || len(f.shards) > 0)
	if err == nil {
		err = f.setEndpoints(endpoints)
	}
	if err != nil {
		err = printableError{err}
		f.unanswered.Store(new(fmt.Errorf("the source of shards has not answered: %w", err)))
	}
	news := err != nil && (f.sourceErr == nil || f.sourceErr.Error() != err.Error())
	f.sourceErr = err
	for _, m := range f.informers {
		m.tracking().announce() // Someone may be waiting for the source's first attempt.
	}
	f.mu.Unlock()

	if news {
		f.log.Error(err, "The source of shards failed; the endpoints known so far stay")
	}
	if nowEmpty {
		f.log.Info("The source names no endpoints; an APIExport has none until a workspace binds it")
	}
}

// setEndpoints needs f.mu.
func (f *Factory) setEndpoints(endpoints []shards.Endpoint) error {
	named, err := nameEndpoints(endpoints, f.shards)
	if err != nil {
		return err
	}
	current := make(map[string]*shard, len(named))
	for name, endpoint := range named {
		s := f.shards[name]
		if s == nil {
			s = &shard{name: name}
		}
		current[name] = s
		if old := s.link.Load(); old == nil || old.Endpoint != endpoint {
			if s.link.Store(f.connect(endpoint)); old != nil {
				old.close()
			}
		}
	}
	for name, s := range f.shards {
		if current[name] == nil {
			f.running.Go(func() { f.dismiss(s) })
		}
	}
	f.shards, f.answered = current, true

	// Every informer must expect a new shard before any shows objects from it.
	list := slices.Collect(maps.Values(current))
	var launches []func()
	for _, m := range f.informers {
		launches = append(launches, m.setShards(list))
	}
	for _, launch := range launches {
		launch()
	}
	return nil
}

func (f *Factory) dismiss(s *shard) {
	if f.moves != nil {
		// A shard leaves the source with its last binding, and that news can
		// overtake the sign that the binding moved.
		select {
		case <-time.After(signWait):
		case <-f.ctx.Done():
		}
	}
	s.left.Store(true)
	s.link.Load().close()
}

// nameEndpoints cleans URLs, drops those given twice, and names the unnamed. A
// URL that does not parse stays, for its shard to report.
func nameEndpoints(endpoints []shards.Endpoint, known map[string]*shard) (map[string]shards.Endpoint, error) {
	named := make(map[string]shards.Endpoint, len(endpoints))
	seen := map[string]bool{}
	var unnamed []shards.Endpoint
	for _, e := range endpoints {
		if clean, err := kcpurl.Normalize(e.URL); err == nil {
			e.URL = clean
		}
		if e.Name = strings.TrimSpace(e.Name); e.Name == "" {
			unnamed = append(unnamed, e)
			continue
		}
		if other, taken := named[e.Name]; taken && other != e {
			return nil, fmt.Errorf("two endpoints are named %q", e.Name)
		}
		named[e.Name], seen[e.URL] = e, true
	}

	// A URL keeps the name it has, whatever else comes or goes on its host.
	names := map[string]string{}
	for name, s := range known {
		names[s.link.Load().URL] = name
	}
	for _, keepers := range []bool{true, false} {
		for _, e := range unnamed {
			name, keeps := names[e.URL]
			if seen[e.URL] || keeps != keepers {
				continue
			}
			long := strings.TrimPrefix(strings.TrimPrefix(kcpurl.Redact(e.URL), "https://"), "http://")
			short, _, _ := strings.Cut(long, "/services/")
			for _, e.Name = range []string{name, short, long, fmt.Sprintf("%s#%d", long, len(named))} {
				if _, taken := named[e.Name]; !taken && e.Name != "" {
					break
				}
			}
			named[e.Name], seen[e.URL] = e, true
		}
	}
	return named, nil
}

// printableError is an error that may quote a server, made safe to print.
type printableError struct{ error }

func (e printableError) Error() string { return printable.String(e.error.Error()) }
func (e printableError) Unwrap() error { return e.error }
