package ownership_test

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/ownership"
)

type (
	entry  = ownership.Entry[string]
	change = ownership.Change[string]
)

// plainShard is a shard of the table, its sink, and what it should hold.
type plainShard struct {
	*ownership.Shard[string]
	*plainTable
	name     string
	priority int
	holds    map[string]*entry
	appeared map[string]int
	entered  map[string]bool
	standing map[string]ownership.Standing
}

type plainTable struct {
	t       *testing.T
	shards  []*plainShard
	clock   int
	changes map[string][]change // those of one operation, by key
}

func (s *plainShard) Show(c change) {
	if !s.entered[keys.Cluster(c.Key)] {
		s.t.Errorf("%s showed %+v outside Entered and Vacated", s.name, c)
	}
	s.changes[c.Key] = append(s.changes[c.Key], c)
}

func (s *plainShard) Entered(cluster string) {
	if s.entered[cluster] {
		s.t.Errorf("%s entered %s twice", s.name, cluster)
	}
	s.entered[cluster] = true
}

func (s *plainShard) Priority() int { return s.priority }

func (s *plainShard) Vacated(cluster string) { delete(s.entered, cluster) }

func (s *plainShard) Standing(cluster string, _ ownership.Standing) ownership.Standing {
	return s.standing[cluster]
}

func (s *plainShard) IgnoredChange(cluster string) {
	if s.standing[cluster] != ownership.Ignored {
		s.t.Errorf("%s was said to be ignored in %s", s.name, cluster)
	}
}

func (s *plainShard) put(e *entry) {
	old := s.holds[e.Key]
	if old == nil || old.UID != e.UID {
		s.clock++
		s.appeared[e.Key] = s.clock
	}
	s.holds[e.Key] = e
}

type ownerOf struct {
	entry  *entry
	shard  string
	copies int
}

func (p *plainTable) owner(key string) ownerOf {
	cluster := keys.Cluster(key)
	holders := slices.DeleteFunc(slices.Clone(p.shards), func(s *plainShard) bool {
		return s.holds[key] == nil || s.standing[cluster] == ownership.Ignored
	})
	if len(holders) == 0 {
		return ownerOf{}
	}
	best := slices.MaxFunc(holders, func(a, b *plainShard) int {
		return cmp.Or(a.priority-b.priority, int(a.standing[cluster]-b.standing[cluster]), a.appeared[key]-b.appeared[key])
	})
	return ownerOf{best.holds[key], best.name, len(holders)}
}

// changesBetween is what must be shown when a key goes from one owner to another.
func changesBetween(before, after ownerOf, last *string) (want []change) {
	if before.entry == after.entry {
		return nil
	}
	replaced := before.shard == after.shard && after.copies == 1 && before.entry.UID != after.entry.UID
	if e := before.entry; after.entry == nil || replaced {
		want = append(want, change{Key: e.Key, UID: e.UID, Object: *cmp.Or(last, &e.Object), Removed: true, Inferred: last == nil})
	}
	if e := after.entry; e != nil {
		want = append(want, change{Key: e.Key, UID: e.UID, Object: e.Object})
	}
	return want
}

var allKeys = []string{"alpha|x", "alpha|ns/x", "alpha|ns/y", "beta|x"}

// operate does one random thing, and returns the final state that it reported, if any.
func (s *plainShard) operate(table *ownership.Table[string], r *rand.Rand, serial int) (last *string) {
	// Every shard draws from the same few UIDs and versions.
	newEntry := func(key string) *entry {
		return &entry{Key: key, UID: types.UID(fmt.Sprint(r.IntN(2))), Version: fmt.Sprint(r.IntN(2)), Object: fmt.Sprint(key, "#", serial)}
	}
	switch key := allKeys[r.IntN(len(allKeys))]; r.IntN(9) {
	case 0, 1, 2:
		e := newEntry(key)
		s.put(e)
		s.PutAll([]*entry{e}, "")
	case 3, 4, 5:
		if r.IntN(2) == 0 {
			last = new("final")
		}
		delete(s.holds, key)
		s.Remove(key, last, "")
	case 6:
		var snapshot []*entry
		for _, other := range allKeys {
			switch old := s.holds[other]; {
			case keys.Cluster(other) != keys.Cluster(key):
			case old != nil && r.IntN(3) == 0:
				snapshot = append(snapshot, old)
			case r.IntN(2) == 0:
				snapshot = append(snapshot, newEntry(other))
				s.put(snapshot[len(snapshot)-1])
			case old != nil:
				delete(s.holds, other)
			}
		}
		missing := s.Missing(keys.Cluster(key), snapshot)
		s.PutAll(snapshot, "")
		for _, key := range missing {
			s.Remove(key, nil, "")
		}
	case 8:
		s.standing[keys.Cluster(key)] = ownership.Standing(r.IntN(3) - 1)
		table.UpdateStandings(keys.Cluster(key))
	case 7:
		s.priority = r.IntN(2)
		table.UpdateStandings("alpha")
		table.UpdateStandings("beta")
	}
	return last
}

func (s *plainShard) checkHoldings() {
	clusters := map[string]bool{}
	for _, key := range allKeys {
		if got := s.Get(key); got != s.holds[key] {
			s.t.Errorf("%s has %v under %s, want %v", s.name, got, key, s.holds[key])
		} else if got != nil {
			clusters[keys.Cluster(key)] = true
		}
	}
	if s.Len() != len(s.holds) || !maps.Equal(s.entered, clusters) || !slices.Equal(s.Clusters(), slices.Sorted(maps.Keys(clusters))) {
		s.t.Errorf("%s counts %d objects in %v and has entered %v, want %d in %v", s.name, s.Len(), s.Clusters(), s.entered, len(s.holds), clusters)
	}
}

func TestRandomOperationsShowExactlyTheChangesOfOwner(t *testing.T) {
	var table ownership.Table[string]
	plain, r := &plainTable{t: t}, rand.New(rand.NewPCG(1, 1))
	for _, name := range []string{"a", "b", "c"} {
		s := &plainShard{plainTable: plain, name: name, holds: map[string]*entry{}, appeared: map[string]int{}, entered: map[string]bool{}}
		s.standing = map[string]ownership.Standing{}
		s.Shard = table.Join(s)
		plain.shards = append(plain.shards, s)
	}
	for n := range 20_000 {
		before := map[string]ownerOf{}
		for _, key := range allKeys {
			before[key] = plain.owner(key)
		}
		plain.changes = map[string][]change{}
		s := plain.shards[r.IntN(len(plain.shards))]
		last := s.operate(&table, r, n)

		s.checkHoldings()
		for _, key := range allKeys {
			after := plain.owner(key)
			if e, _ := table.Owner(key); e != after.entry {
				t.Errorf("%s is %v, want %v on %q", key, e, after.entry, after.shard)
			}
			if want := changesBetween(before[key], after, last); !slices.Equal(plain.changes[key], want) {
				t.Errorf("shown: %+v\nwant:  %+v", plain.changes[key], want)
			}
		}
		if t.Failed() {
			t.Fatalf("that was operation %d, on %s", n, s.name)
		}
	}
}
