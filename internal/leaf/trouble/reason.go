package trouble

// Reason is a kind of trouble. Package informer exports and describes each.
type Reason string

// The reasons.
const (
	SourcePending     Reason = "SourcePending"
	Waiting           Reason = "Waiting"
	BadURL            Reason = "BadURL"
	Unreachable       Reason = "Unreachable"
	BadCertificate    Reason = "BadCertificate"
	Unauthorized      Reason = "Unauthorized"
	NoCredentials     Reason = "NoCredentials"
	Forbidden         Reason = "Forbidden"
	BadRequest        Reason = "BadRequest"
	Throttled         Reason = "Throttled"
	ServerError       Reason = "ServerError"
	BadAnswer         Reason = "BadAnswer"
	NotBound          Reason = "NotBound"
	NotServedYet      Reason = "NotServedYet"
	WrongVersion      Reason = "WrongVersion"
	NotInExport       Reason = "NotInExport"
	MissingIdentity   Reason = "MissingIdentity"
	GatewayNotFound   Reason = "GatewayNotFound"
	Unexplained       Reason = "Unexplained"
	Moving            Reason = "Moving"
	Undecodable       Reason = "Undecodable"
	LeasesUnavailable Reason = "LeasesUnavailable"
	DuplicateReplica  Reason = "DuplicateReplica"
	LeaseConflict     Reason = "LeaseConflict"
	Handover          Reason = "Handover"

	ClaimNotAccepted Reason = "ClaimNotAccepted"
	NoWildcard       Reason = "NoWildcard"
)

var advice = map[Reason]string{
	SourcePending: "Check that the factory is started, and that its user can list and watch the endpoint slice or the Shards.",
	Waiting:       "Wait for the shard to finish its response.",
	BadURL:        "Correct the endpoint's URL, or allow its host with roundtripper.WithExtraHosts.",
	Unreachable: "If this lasts, check that the shard runs and can be reached. If it was deleted, remove its URL from the endpoint slice, " +
		"which kcp does not do, or go on without it by WithPartialSync.",
	BadCertificate: "Give the pool the CA of the shard's certificate, or the server name that the certificate has.",
	Unauthorized:   "Check that the token or certificate has not expired, and that the shard itself accepts it. One for the front-proxy may not work there.",
	NoCredentials:  "Run the kubeconfig's exec plugin by hand, to see why it fails or what it waits for.",
	Forbidden: "Give the user the permission that the error names. An export needs list and watch on apiexports/content, " +
		"an initializer or a terminator needs initialize or terminate on its WorkspaceType, and a shard needs the group system:masters.",
	BadRequest:      "Check the informer's selectors. A server can select by only a few fields.",
	Throttled:       "Wait: the shard asks for fewer requests. If this lasts, raise its limits for this user.",
	ServerError:     "The request is retried. If this lasts, read the shard's log.",
	BadAnswer:       "Check that the URL leads to kcp, that no proxy changes its responses, and that the Go type and limits fit the resource.",
	NotBound:        "Nothing is wrong unless you expect objects here. In that case, check the resource's name, and bind the export that has it.",
	NotServedYet:    "kcp takes some seconds to serve a new binding. If this lasts, check the APIBinding's conditions and that the version is served.",
	WrongVersion:    "Watch a version that is offered, or serve this one again in the APIResourceSchema.",
	NotInExport:     "Check the resource's group and plural name, or add it to the export's resources or permission claims.",
	MissingIdentity: "Give the factory the export's identity hash with WithIdentities, or watch through the export's virtual workspace.",
	GatewayNotFound: "Check the route to the shard in the ingress or load balancer, and the endpoint's URL.",
	Unexplained:     "Check the resource's name and version, and that the user can read APIBindings and discovery.",
	Moving:          "Try again later. If this lasts, check the workspace's LogicalClusterMigration and the shards in the status.",
	Undecodable:     "Fix the object, or the Go type, transform or size limit that refuses it.",
	LeasesUnavailable: "Check that the group's config has a valid token and names a workspace, that the namespace exists there, " +
		"and that the user can get, create and update Leases in it. To divide the workspaces, it must also list, watch and delete them.",
	ClaimNotAccepted: "The workspace's owner must accept the permission claim in the APIBinding.",
	NoWildcard:       "From kcp v0.32, a cached resource cannot be watched across workspaces. Use shards.CacheServer instead.",
	DuplicateReplica: "Give each replica its own name, or leave out WithIdentity.",
	LeaseConflict:    "In a rolling update, wait for the old replicas to stop. Otherwise stop whatever writes that Lease and delete it, or rename the group.",
	Handover:         "Wait for the replicas to agree. After a crash, that takes as long as a Lease lasts.",
}

// Advice says what to do, in a sentence or two.
func (r Reason) Advice() string { return advice[r] }
