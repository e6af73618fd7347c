package replicas

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/validation"
)

func numbered(prefix string, n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprint(prefix, i))
	}
	return names
}

func owners(p plan) (byShard map[string]string, loads map[string]int) {
	byShard, loads = map[string]string{}, map[string]int{}
	for shard, replicas := range p {
		byShard[shard] = replicas[0]
		loads[replicas[0]]++
	}
	return byShard, loads
}

func TestPlansAreEvenStableAndMoveTheFewest(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		shards, replicas, standbys := numbered("s", random.IntN(30)), numbered("r", 1+random.IntN(8)), random.IntN(4)
		holders, held := map[string]string{}, map[string]int{}
		for _, shard := range shards {
			if n := random.IntN(len(replicas) + 2); n < len(replicas) {
				holders[shard] = replicas[n/(1+random.IntN(2))]
				held[holders[shard]]++
			}
		}
		p := makePlan(shards, replicas, holders, standbys)
		fail := func(why string) { t.Fatalf("%s: %v, from %v with %d replicas", why, p, holders, len(replicas)) }
		planned, loads := owners(p)

		each, spare, mostKept := len(shards)/len(replicas), len(shards)%len(replicas), 0
		for _, replica := range replicas {
			if loads[replica] != each && loads[replica] != each+1 {
				fail("uneven")
			}
			if mostKept += min(held[replica], each); held[replica] > each && spare > 0 {
				mostKept, spare = mostKept+1, spare-1
			}
		}
		partly := maps.Clone(holders)
		for _, shard := range shards {
			if len(slices.Compact(slices.Sorted(slices.Values(p[shard])))) != min(1+standbys, len(replicas)) {
				fail("the wrong number of standbys")
			}
			if holders[shard] == planned[shard] {
				mostKept--
			} else if step := random.IntN(3); step == 0 {
				partly[shard] = planned[shard]
			} else if step == 1 {
				delete(partly, shard)
			}
		}
		if mostKept != 0 {
			fail("too many moves")
		}
		if !cmp.Equal(p, makePlan(shards, replicas, partly, standbys)) {
			fail("it changes as it is carried out")
		}
		heirs, _ := owners(makePlan(shards, replicas[1:], planned, standbys))
		for shard, heir := range heirs {
			if planned[shard] != replicas[0] && heir != planned[shard] || planned[shard] == replicas[0] && standbys > 0 && heir != p[shard][1] {
				fail("a crash moves other shards, or not to their standbys")
			}
		}
	}
}

func TestAnyTextGivesALeaseOfItsOwn(t *testing.T) {
	seen := map[string]bool{}
	for _, text := range []string{"a.b", "a-b", "A:B", "", "ü", "-", "10.0.0.1:6443/x#2", fmt.Sprintf("%0300d", 1), fmt.Sprintf("%0300d", 2)} {
		name := names{"group"}.shard(text)
		if problems := validation.IsDNS1123Subdomain(name); len(problems) > 0 || seen[name] {
			t.Errorf("%q gives %q: %v", text, name, problems)
		}
		seen[name] = true
	}
}
