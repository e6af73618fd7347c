package informer

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/kcp-dev/logicalcluster/v3"

	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/internal/share"
)

// ReplicaStatus is what one replica knows of its group.
type ReplicaStatus struct {
	// Identity is this replica's name.
	Identity string `json:"identity"`
	// Err says why this replica cannot use the Leases. Reason is the category of that error.
	Err    error  `json:"error,omitzero"`
	Reason Reason `json:"reason,omitzero"`
	// Leader is the replica that owns every workspace. It is set only if the group has a single leader.
	Leader string `json:"leader,omitzero"`
	// Members names the replicas that are running. With a single leader, only the leader and
	// this one are known.
	Members []string `json:"members"`
	// Assignments covers each of the 256 slots exactly once. It is sorted by owner.
	Assignments []Assignment `json:"assignments"`
	// PendingShards names the shards on which this replica's caches are still catching up after a takeover. Until they have
	// caught up, its reads on those shards wait or fail.
	PendingShards []string `json:"pendingShards,omitzero"`
}

// Assignment is a set of slots that have the same owner, or that have no owner for the same reason. A workspace's slot is the
// first byte of the SHA-256 of its cluster name.
type Assignment struct {
	// Owner is the owner's replica name. It is empty if no owner is known. Reason then says why, and Message says the same in
	// text for people.
	Owner   string `json:"owner,omitzero"`
	Reason  Reason `json:"reason,omitzero"`
	Message string `json:"message,omitzero"`
	// NextOwner is the replica that will take over these slots.
	NextOwner string `json:"nextOwner,omitzero"`
	Slots     []int  `json:"slots"`
	// Workspaces lists the currently bound workspaces in these slots.
	Workspaces []logicalcluster.Name `json:"workspaces"`
}

// AssignmentOf returns the assignment that has a workspace's slot, whether or not the workspace exists.
func (s ReplicaStatus) AssignmentOf(workspace logicalcluster.Name) Assignment {
	slot := share.SlotOf(workspace.String())
	if at := slices.IndexFunc(s.Assignments, func(each Assignment) bool { return slices.Contains(each.Slots, slot) }); at >= 0 {
		return s.Assignments[at]
	}
	return Assignment{}
}

func (r *replica) status() *ReplicaStatus {
	from := r.member.Status()
	status := &ReplicaStatus{Identity: from.Identity, Leader: from.Leader, Members: slices.Clone(from.Replicas)}
	if from.Err != nil {
		status.Err, status.Reason = from.Err, Reason(from.Err.Reason)
	}
	owned, _ := r.host.Gate.Slots()
	status.PendingShards = convert(r.takeover.pending(owned), func(run *catchUp) string { return run.shard.Name })

	index := map[share.Ownership]int{}
	for slot, o := range from.Slots {
		if _, known := index[o]; !known {
			each := Assignment{Owner: o.Owner, NextOwner: o.NextOwner}
			if o.Why != nil {
				each.Reason, each.Message = Reason(o.Why.Reason), o.Why.Err.Error()
			}
			index[o], status.Assignments = len(status.Assignments), append(status.Assignments, each)
		}
		status.Assignments[index[o]].Slots = append(status.Assignments[index[o]].Slots, slot)
	}
	var members []*place.Member
	r.factory.directory.WithMembers(func(all []*place.Member) { members = all })
	for _, m := range members {
		each := &status.Assignments[index[from.Slots[share.SlotOf(m.Name)]]]
		each.Workspaces = append(each.Workspaces, logicalcluster.Name(m.Name))
	}
	slices.SortStableFunc(status.Assignments, func(a, b Assignment) int {
		return cmp.Or(cmp.Compare(a.Owner, b.Owner), cmp.Compare(a.NextOwner, b.NextOwner))
	})
	return status
}

// MarshalJSON writes the error as its text.
func (s ReplicaStatus) MarshalJSON() ([]byte, error) {
	type fields ReplicaStatus
	return json.Marshal(fields(s), statusJSON)
}

// mostNamed is how many workspaces of an assignment the table names.
const mostNamed = 3

func (s ReplicaStatus) writeTable(out *bytes.Buffer) {
	fmt.Fprintf(out, "\nReplica %s, in a group of %d\n", printable.String(s.Identity), len(s.Members))
	if s.Err != nil {
		fmt.Fprintf(out, "Lease error: %v\n", s.Err)
	}
	if len(s.PendingShards) > 0 {
		fmt.Fprintf(out, "Catching up after a takeover: %s\n", printable.String(strings.Join(s.PendingShards, ", ")))
	}
	var rows bytes.Buffer
	rows.WriteString("OWNER\tNEXT OWNER\tSLOTS\tWORKSPACES\tWHY NO OWNER\n")
	for _, each := range s.Assignments {
		names := strings.Join(convert(each.Workspaces[:min(len(each.Workspaces), mostNamed)], logicalcluster.Name.String), ",")
		if more := len(each.Workspaces) - mostNamed; more > 0 {
			names += fmt.Sprintf(" and %d more", more)
		}
		cells := []string{each.Owner, each.NextOwner, strconv.Itoa(len(each.Slots)), names, each.Message}
		fmt.Fprintln(&rows, strings.Join(convert(cells, func(cell string) string { return cmp.Or(printable.String(cell), "-") }), "\t"))
	}
	writeColumns(out, &rows)
}
