package replicas

import (
	"fmt"
	"maps"
	"math/rand/v2"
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

func TestPlansAreEvenStableAndMoveTheFewest(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		shards, replicas := numbered("s", random.IntN(30)), numbered("r", 1+random.IntN(8))
		holders, held := map[string]string{}, map[string]int{}
		for _, shard := range shards {
			if n := random.IntN(len(replicas) + 2); n < len(replicas) {
				holders[shard] = replicas[n/(1+random.IntN(2))]
				held[holders[shard]]++
			}
		}
		planned := makePlan(shards, replicas, holders)
		fail := func(why string) { t.Fatalf("%s: %v, from %v with %d replicas", why, planned, holders, len(replicas)) }
		loads := map[string]int{}
		for _, owner := range planned {
			loads[owner]++
		}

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
			if planned[shard] == "" {
				fail("a shard has no owner")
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
		if !cmp.Equal(planned, makePlan(shards, replicas, partly)) {
			fail("it changes as it is carried out")
		}
		for shard, heir := range makePlan(shards, replicas[1:], planned) {
			if planned[shard] != replicas[0] && heir != planned[shard] {
				fail("a crash moves other shards")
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
