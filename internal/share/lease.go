package share

// These names are in the Leases of a group. Replicas of different releases meet during an upgrade, and the
// command reads the Leases too, so they must not change.
const (
	// GroupLabel has the group's name, on the Lease of each replica that divides the workspaces.
	GroupLabel = "shardwatch/group"
	// ProcessAnnotation tells two processes with one name apart.
	ProcessAnnotation = "shardwatch/process"
	// ReportAnnotation has the holder's report: JSON with its name, its [Health], its [Slots] and its [News].
	ReportAnnotation = "shardwatch/report"
	// FollowerAnnotation has another replica's report, on a single leader's Lease.
	FollowerAnnotation = "shardwatch/follower"
	// AllReplicas holds the Lease that has the group's name, while replicas divide the workspaces.
	AllReplicas = "shardwatch-replicas"
)
