// Package shardsettest gives tests a set of shards that is never connected to.
package shardsettest

import (
	"testing"

	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/roundtripper"
)

// Shards is virtual workspaces of one export, each named by a letter.
type Shards struct {
	// Priorities are by name, and count from the next call of Name.
	Priorities map[string]int

	set    *shardset.Set
	byName map[string]*shardset.Shard
}

// New returns a set that calls onChange, and that is closed when the test ends.
func New(t *testing.T, onChange func(shardset.State)) *Shards {
	t.Helper()
	pool, err := roundtripper.NewPool(&rest.Config{Host: "https://kcp.invalid"})
	if err != nil {
		t.Fatal(err)
	}
	s := &Shards{byName: map[string]*shardset.Shard{}}
	s.set = shardset.NewSet(t.Context(), shardset.Config{Pool: pool, OnChange: func(state shardset.State) {
		for _, shard := range state.Shards {
			if s.byName[shard.Name] != shard {
				s.byName[shard.Name] = shard
			}
		}
		onChange(state)
	}})
	t.Cleanup(func() { s.set.Close(); pool.Close() })
	return s
}

// Name makes the source name these shards.
func (s *Shards) Name(names ...string) {
	var list []shards.Endpoint
	for _, name := range names {
		list = append(list, shards.Endpoint{Name: name, Priority: s.Priorities[name], URL: "https://" + name + ".invalid/services/apiexport/provider/widgets"})
	}
	s.set.Report(list, nil)
}

// Get returns the shard that last had a name.
func (s *Shards) Get(name string) *shardset.Shard { return s.byName[name] }
