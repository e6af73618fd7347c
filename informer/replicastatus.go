package informer

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/internal/share"
)

// ReplicaStatus is what one replica knows of its group.
type ReplicaStatus struct {
	// Identity is this replica's.
	Identity string `json:"identity"`
	// Err is why it cannot use the Leases, and Reason the kind of that.
	Err    error  `json:"error,omitzero"`
	Reason Reason `json:"reason,omitzero"`
	// Leader is the replica that owns every shard, where there is a single leader.
	Leader string `json:"leader,omitzero"`
	// Members names the replicas that are running. With a single leader, only the leader and
	// this one are known.
	Members []string `json:"members"`
	// Shards has every shard.
	Shards []ShardOwnership `json:"shards"`
}

// ShardOwnership says which replicas have a shard.
type ShardOwnership struct {
	Shard string `json:"shard"`
	// Owner is empty if none is known. Reason and Message then say why, the second for people.
	Owner   string `json:"owner,omitzero"`
	Reason  Reason `json:"reason,omitzero"`
	Message string `json:"message,omitzero"`
	// NextOwner is the replica that is to take it over, once that one has synced.
	NextOwner string `json:"nextOwner,omitzero"`
	// CachedBy names the replicas whose cache of it is up to date. With a single leader, it is Members.
	CachedBy []string `json:"cachedBy"`
}

func replicaStatus(from share.Status) *ReplicaStatus {
	status := &ReplicaStatus{Identity: from.Identity, Leader: from.Leader, Members: slices.Clone(from.Replicas)}
	if from.Err != nil {
		status.Err, status.Reason = from.Err, Reason(from.Err.Reason)
	}
	for _, s := range from.Shards {
		each := ShardOwnership{Shard: s.Shard, Owner: s.Owner, NextOwner: s.NextOwner, CachedBy: slices.Clone(s.CachedBy)}
		if s.Why != nil {
			each.Reason, each.Message = Reason(s.Why.Reason), s.Why.Err.Error()
		}
		status.Shards = append(status.Shards, each)
	}
	return status
}

// MarshalJSON writes the error as its text.
func (s ReplicaStatus) MarshalJSON() ([]byte, error) {
	type fields ReplicaStatus
	return json.Marshal(fields(s), statusJSON)
}

func (s ReplicaStatus) writeTable(out *bytes.Buffer) {
	fmt.Fprintf(out, "\nReplica %s, in a group of %d\n", printable.String(s.Identity), len(s.Members))
	if s.Err != nil {
		fmt.Fprintf(out, "Lease error: %v\n", s.Err)
	}
	var rows bytes.Buffer
	rows.WriteString("SHARD\tOWNER\tNEXT OWNER\tCACHED BY\tWHY NO OWNER\n")
	for _, shard := range s.Shards {
		cells := []string{shard.Shard, shard.Owner, shard.NextOwner, strings.Join(shard.CachedBy, ","), shard.Message}
		fmt.Fprintln(&rows, strings.Join(convert(cells, func(cell string) string { return cmp.Or(printable.String(cell), "-") }), "\t"))
	}
	writeColumns(out, &rows)
}
