package replicas

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"slices"
)

// plan has, for each shard, the replica that should own it and then its standbys.
type plan map[string][]string

// pair is a shard on a replica. Pairs with a lower rank are chosen first.
type pair struct {
	shard, replica string
	rank           uint64
}

// makePlan gives each replica equally many shards, give or take one, and leaves as many
// as it can with their holders. It depends on its arguments alone, and does not change
// as it is carried out, so replicas agree on it without talking.
//
// A shard's first standby is the replica that would get it if its owner left.
func makePlan(shards, replicas []string, holders map[string]string, standbys int) plan {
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
	owners, loads := choose(slices.Concat(held, pairs), len(shards), len(replicas), map[string]int{})

	result, orphans := plan{}, map[string][]pair{}
	for _, p := range pairs {
		if owner := owners[p.shard]; owner == p.replica {
			result[p.shard] = []string{owner}
		} else {
			orphans[owner] = append(orphans[owner], p)
		}
	}
	if standbys == 0 {
		return result
	}
	for owner, pairs := range orphans {
		others := maps.Clone(loads)
		delete(others, owner)
		heirs, _ := choose(pairs, len(shards), len(replicas)-1, others)
		for shard, heir := range heirs {
			result[shard] = append(result[shard], heir)
		}
		for _, p := range pairs {
			if chosen := result[p.shard]; len(chosen) <= standbys && !slices.Contains(chosen, p.replica) {
				result[p.shard] = append(chosen, p.replica)
			}
		}
	}
	return result
}

// choose takes each pair in turn whose shard is not taken and whose replica has room.
// loads has how many shards each replica has already, and is added to.
func choose(pairs []pair, shards, replicas int, loads map[string]int) (owners map[string]string, _ map[string]int) {
	each, spare := shards/replicas, shards%replicas
	for _, load := range loads {
		spare -= max(load-each, 0)
	}
	owners = map[string]string{}
	for _, p := range pairs {
		load := loads[p.replica]
		if _, taken := owners[p.shard]; taken || load > each || load == each && spare == 0 {
			continue
		}
		if load == each {
			spare--
		}
		owners[p.shard], loads[p.replica] = p.replica, load+1
	}
	return owners, loads
}
