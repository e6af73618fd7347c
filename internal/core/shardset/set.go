// Package shardset knows which shards a factory has now, and holds the
// connection to each.
//
// A [Set] takes a source's answers. A shard that an answer leaves out is kept for as long as it
// may have workspaces: each shard writes its own URL into an endpoint slice, so a slice that was
// recreated lacks the shards that are slow or down.
package shardset

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/shardwatch/shardwatch/identity"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/internal/leaf/sourcectx"
	"github.com/shardwatch/shardwatch/internal/net/warnings"
	"github.com/shardwatch/shardwatch/roundtripper"
)

// maxEndpoints bounds what one answer of a source can make the factory open.
const maxEndpoints = 1024

// State is the set at one moment. It is not changed once it is handed out.
type State struct {
	// Answered says that the source has named its endpoints at least once.
	Answered bool
	// Err is the source's failure, if it has not answered since.
	Err error
	// Shards has those that the source names and those that it has left out, by name.
	// Believed has those of them that are not [Shard.Checked].
	Shards, Believed []*Shard
	// Named is how many the source names.
	Named int
	// Partial says that the source names only some of kcp's shards, as for a Partition.
	Partial bool
}

// Excludes reports whether each endpoint is for one other workspace.
func (s State) Excludes(cluster string) bool {
	return len(s.Shards) > 0 && !slices.ContainsFunc(s.Shards, func(shard *Shard) bool { return !shard.Link().Excludes(cluster) })
}

// Config is what a [Set] needs.
type Config struct {
	Pool *roundtripper.Pool
	// Identities is the resolver that the pool uses, or nil.
	Identities *identity.Resolver
	// Grace is the factory's move grace. With zero, no shard is checked.
	Grace time.Duration
	// Timeout bounds each single request of a [Link], until it proves too short. The
	// default is 10 s.
	Timeout time.Duration
	// Source is what the source says about itself.
	Source *sourcectx.Info
	// Occupancy looks at a shard that is left out.
	Occupancy func(*Shard) Occupancy
	// OnChange receives each new state, one call at a time. A shard that is missing from it is closed when the call returns. It
	// must not call the set.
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
	removals map[*Shard]*time.Timer // for the shards that are left out
	// service is that of the checked shards. A workspace has one home, so where a source mixes
	// services, such as two exports, only one of them can be checked.
	service Service
	// earlier has the URLs from Remember, until the source's first answer.
	earlier []string
}

// NewSet returns an empty set. Its links end with ctx.
func NewSet(ctx context.Context, config Config) *Set {
	config.Timeout = cmp.Or(config.Timeout, 10*time.Second)
	return &Set{ctx: ctx, config: config, warnings: warnings.For(config.Pool.Base()), shards: map[string]*Shard{}, removals: map[*Shard]*time.Timer{}}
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
	s.addEarlier()
	s.publish()
	s.removeRenamed()
}

func (s *Set) apply(endpoints []shards.Endpoint) error {
	if len(endpoints) > maxEndpoints {
		return fmt.Errorf("it names %d endpoints, and the most is %d", len(endpoints), maxEndpoints)
	}
	named, err := nameEndpoints(endpoints, s.shards)
	if err != nil {
		return err
	}
	s.chooseService(named)
	for name, endpoint := range named {
		s.put(name, endpoint)
	}
	for name, shard := range s.shards {
		if _, stays := named[name]; !stays {
			s.leaveOut(shard)
		}
	}
	s.answered = true
	return nil
}

func (s *Set) chooseService(named map[string]shards.Endpoint) {
	var services []Service
	for _, name := range slices.Sorted(maps.Keys(named)) {
		if service := ServiceOf(named[name].URL); service.CanBeAsked() {
			services = append(services, service)
		}
	}
	// A malformed URL looks like that of a shard itself, so prefer an export.
	if at := slices.IndexFunc(services, func(s Service) bool { return s.Kind == Export }); at >= 0 && (s.service.Kind != Export || !slices.Contains(services, s.service)) {
		s.service = services[at]
	} else if at < 0 && len(services) > 0 {
		s.service = services[0]
	}
}

func (s *Set) put(name string, endpoint shards.Endpoint) *Shard {
	shard := s.shards[name]
	if shard == nil {
		shard = &Shard{Name: name}
		s.shards[name] = shard
	}
	s.stopRemoval(shard)
	shard.leftOut.Store(false)
	shard.priority.Store(int64(endpoint.Priority))
	if old := shard.Link(); old == nil || old.URL != endpoint.URL {
		shard.link.Store(s.connect(endpoint.URL))
		if old != nil {
			old.close()
		}
	}
	return shard
}

func (s *Set) publish() {
	state := State{Answered: s.answered, Err: s.err, Named: len(s.shards) - len(s.removals), Partial: s.config.Source.Partial.Load()}
	for _, name := range slices.Sorted(maps.Keys(s.shards)) {
		shard := s.shards[name]
		state.Shards = append(state.Shards, shard)
		if !shard.Checked() {
			state.Believed = append(state.Believed, shard)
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
