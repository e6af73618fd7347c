// Package shardset knows which shards a factory has now, and holds the
// connection to each.
//
// A [Set] takes a source's answers. A shard that an answer leaves out is kept for
// a while, because a source can drop a shard by mistake and name it again, and
// because a shard's last events can arrive after the news that it has left.
package shardset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/identity"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/internal/net/warnings"
	"github.com/shardwatch/shardwatch/roundtripper"
)

const (
	// maxEndpoints bounds what one answer of a source can make the factory open.
	maxEndpoints = 1024
	// MinLinger is the least time for which a shard that was left out is kept.
	MinLinger = 5 * time.Second
)

// State is the set at one moment. It is not changed once it is handed out.
type State struct {
	// Answered says that the source has named its endpoints at least once, and that
	// this replica knows its share of them.
	Answered bool
	// NoShare is why the share is not known, if the source has answered.
	NoShare error
	// Err is the source's failure, if it has not answered since.
	Err error
	// Shards has those that the source names and those that it has left out
	// recently, by name. Those outside this replica's share are in Remote instead.
	Shards, Remote []*Shard
	// Named is how many of both the source names.
	Named int
}

// WhyUnanswered explains a state in which the source has not answered.
func (s State) WhyUnanswered() error {
	if s.NoShare != nil {
		return s.NoShare
	}
	if s.Err != nil {
		return fmt.Errorf("the source of shards has not answered: %w", s.Err)
	}
	return errors.New("the source of shards has not answered")
}

// Config is what a [Set] needs.
type Config struct {
	Pool *roundtripper.Pool
	// Identities is the resolver that the pool uses, or nil.
	Identities *identity.Resolver
	// Linger is how long a shard that was left out is kept, if that is longer
	// than MinLinger.
	Linger time.Duration
	// Timeout bounds each single request of a [Link], until it proves too short. The
	// default is 10 s.
	Timeout time.Duration
	// Shared says that replicas divide the shards, so that [Set.SetShare] will be called.
	Shared bool
	// OnChange hears each new state, one call at a time. A shard that is missing
	// from it is closed when the call returns. It must not call the set.
	OnChange func(State)
}

// Set is the shards of one factory. It is safe for concurrent use.
type Set struct {
	ctx    context.Context
	config Config
	// warnings is shared, as every shard sends the same ones.
	warnings *warnings.Once

	mu       sync.Mutex
	closed   bool
	answered bool
	err      error
	shards   map[string]*Shard
	removals map[string]*time.Timer // for the shards that were left out
	share    sets.Set[string]
	noShare  error
}

// NewSet returns an empty set. Its links end with ctx.
func NewSet(ctx context.Context, config Config) *Set {
	config.Linger, config.Timeout = max(config.Linger, MinLinger), cmp.Or(config.Timeout, 10*time.Second)
	s := &Set{ctx: ctx, config: config, warnings: warnings.For(config.Pool.Base()), shards: map[string]*Shard{}, removals: map[string]*time.Timer{}}
	if config.Shared {
		s.noShare = errors.New("this replica has not been given its share of the shards")
	}
	return s
}

// Report takes an answer or a failure of the source. An answer that makes no
// sense counts as a failure, and changes no shard.
func (s *Set) Report(endpoints []shards.Endpoint, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	if err == nil {
		err = s.apply(endpoints)
	}
	s.err = printable.Error(err)
	s.publish()
}

func (s *Set) apply(endpoints []shards.Endpoint) error {
	if len(endpoints) > maxEndpoints {
		return fmt.Errorf("it names %d endpoints, and the most is %d", len(endpoints), maxEndpoints)
	}
	named, err := nameEndpoints(endpoints, s.shards)
	if err != nil {
		return err
	}
	for name, endpoint := range named {
		shard := s.shards[name]
		if shard == nil {
			shard = &Shard{Name: name, Remote: s.config.Shared && !s.share.Has(name)}
			if s.shards[name] = shard; s.answered {
				shard.Joined = time.Now()
			}
		}
		if removal := s.removals[name]; removal != nil {
			removal.Stop()
			delete(s.removals, name)
		}
		shard.leftOut.Store(false)
		shard.priority.Store(int64(endpoint.Priority))
		if old := shard.Link(); old == nil || old.URL != endpoint.URL {
			if shard.link.Store(s.connect(endpoint.URL)); old != nil {
				old.close()
			}
		}
	}
	for name, shard := range s.shards {
		if _, stays := named[name]; !stays && !shard.leftOut.Swap(true) {
			s.removeLater(name)
		}
	}
	s.answered = true
	return nil
}

func (s *Set) removeLater(name string) {
	var removal *time.Timer
	removal = time.AfterFunc(s.config.Linger, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.removals[name] != removal {
			return // It was named again while this call waited for the lock.
		}
		shard := s.shards[name]
		delete(s.removals, name)
		delete(s.shards, name)
		shard.removed.Store(true)
		s.publish()
		shard.Link().close()
	})
	s.removals[name] = removal
}

func (s *Set) publish() {
	state := State{Answered: s.answered && s.noShare == nil, Err: s.err, Named: len(s.shards) - len(s.removals)}
	if s.answered {
		state.NoShare = s.noShare
	}
	for _, name := range slices.Sorted(maps.Keys(s.shards)) {
		if shard := s.shards[name]; shard.Remote {
			state.Remote = append(state.Remote, shard)
		} else {
			state.Shards = append(state.Shards, shard)
		}
	}
	s.config.OnChange(state)
}

// Close freezes the set: OnChange is not called after it has returned. Closing
// the connections is up to the pool.
func (s *Set) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for _, removal := range s.removals {
		removal.Stop()
	}
	clear(s.removals)
}
