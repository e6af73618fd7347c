package replicas

import (
	"slices"

	"github.com/go-json-experiment/json"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/replicas/internal/leases"
)

// report is what a replica tells the others, in an annotation of its own Lease.
type report struct {
	// Leaving says that it takes no more shards.
	Leaving bool `json:"leaving,omitzero"`
	// Synced has the shards that it could take over now.
	Synced []string `json:"synced,omitempty"`
	// Claim has workspaces in which it is about to work.
	Claim claim `json:"claim,omitzero"`
	// Answers are to the others' claims, by their holders. Each has the workspaces in which
	// this replica's work has yet to stop.
	Answers map[string]claim `json:"answers,omitempty"`
}

type claim struct {
	Number     uint64   `json:"number"`
	Workspaces []string `json:"workspaces,omitempty"`
}

// peer is a running replica, which may be this one.
type peer struct {
	leases.Holder
	report
	text string // the report, as it was read
}

// roster is what the Leases say at one moment.
type roster struct {
	leases map[string]leases.Lease
	peers  map[string]*peer // by identity
	// holders has those of the shards' Leases that have not expired.
	holders map[string]leases.Holder
	// leader holds the Lease of a single leader, as a replica does that does not share yet.
	leader leases.Holder
}

// next reads the Leases again.
func (r roster) next(all map[string]leases.Lease, leader leases.Holder) roster {
	next := roster{leases: all, peers: map[string]*peer{}, holders: map[string]leases.Holder{}, leader: leader}
	for _, lease := range all {
		shard, isShard := lease.Annotations[shardAnnotation]
		text, isReplica := lease.Annotations[reportAnnotation]
		switch holder := lease.Holder; {
		case holder == leases.Holder{}:
		case isShard:
			next.holders[shard] = holder
		case isReplica:
			p := r.peers[holder.Identity]
			if p == nil || p.Holder != holder || p.text != text {
				p = &peer{Holder: holder, text: text}
				_ = json.Unmarshal([]byte(text), &p.report) // If someone has spoilt it, the next renewal writes it again.
			}
			next.peers[holder.Identity] = p
		}
	}
	return next
}

// runs reports whether a process is one of the peers.
func (r roster) runs(holder leases.Holder) bool {
	p := r.peers[holder.Identity]
	return p != nil && p.Holder == holder
}

// where returns the identities of the peers that pass a test, in order.
func (r roster) where(test func(*peer) bool) (identities []string) {
	for identity, p := range r.peers {
		if test(p) {
			identities = append(identities, identity)
		}
	}
	slices.Sort(identities)
	return identities
}

func (p *peer) hasSynced(shard string) bool {
	_, found := slices.BinarySearch(p.Synced, shard)
	return found
}

// canTake reports whether a peer could own a shard with no wait for a snapshot.
func (p *peer) canTake(shard string) bool { return p != nil && !p.Leaving && p.hasSynced(shard) }

func (r roster) heldBy(holder leases.Holder) sets.Set[string] {
	shards := sets.New[string]()
	for shard, h := range r.holders {
		if h == holder {
			shards.Insert(shard)
		}
	}
	return shards
}
