package replicas

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// plan has, for each shard, the replica that should own it.
type plan map[string]string

// pair is a shard on a replica. Pairs with a lower rank are chosen first.
type pair struct {
	shard, replica string
	rank           uint64
}

// makePlan gives each replica equally many shards, give or take one, and leaves as many
// as it can with their holders. It depends on its arguments alone, and does not change
// as it is carried out, so replicas agree on it without talking. They do so across
// releases, as long as the ranks stay the same.
func makePlan(shards, replicas []string, holders map[string]string) plan {
	if len(replicas) == 0 {
		return plan{}
	}
	var pairs, held []pair
	for _, shard := range shards {
		for _, replica := range replicas {
			hash := sha256.Sum256([]byte(shard + "\x00" + replica))
			pairs = append(pairs, pair{shard, replica, binary.BigEndian.Uint64(hash[:])})
		}
	}
	slices.SortFunc(pairs, func(a, b pair) int {
		return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.shard, b.shard), cmp.Compare(a.replica, b.replica))
	})
	for _, p := range pairs {
		if holders[p.shard] == p.replica {
			held = append(held, p)
		}
	}

	// Each pair in turn is taken if its shard is not, and its replica has room.
	each, spare := len(shards)/len(replicas), len(shards)%len(replicas)
	owners, loads := plan{}, map[string]int{}
	for _, p := range slices.Concat(held, pairs) {
		load := loads[p.replica]
		isFull := load > each || load == each && spare == 0
		if _, taken := owners[p.shard]; taken || isFull {
			continue
		}
		if load == each {
			spare--
		}
		owners[p.shard], loads[p.replica] = p.replica, load+1
	}
	return owners
}
