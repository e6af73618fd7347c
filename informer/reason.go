package informer

import (
	"errors"

	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
)

// Reason is a kind of trouble, the same in statuses, errors, logs and metrics. It
// is empty while there is nothing to explain. [ReasonNotBound] is normal, and needs no action.
// Each value is its constant's name without the prefix, such as "NotBound". Later releases
// may add reasons.
type Reason string

// These say why a shard cannot be followed, or why a read has no answer.
const (
	// ReasonSourcePending is a source of shards that has not answered.
	ReasonSourcePending Reason = "SourcePending"
	// ReasonWaiting is a shard whose answer is on its way.
	ReasonWaiting Reason = "Waiting"
	// ReasonBadURL is an endpoint whose URL is malformed or not allowed.
	ReasonBadURL Reason = "BadURL"
	// ReasonUnreachable is a connection that fails, breaks or stays silent, or status 502.
	ReasonUnreachable Reason = "Unreachable"
	// ReasonBadCertificate is a server certificate that does not verify.
	ReasonBadCertificate Reason = "BadCertificate"
	// ReasonUnauthorized is status 401.
	ReasonUnauthorized Reason = "Unauthorized"
	// ReasonNoCredentials is credentials that cannot be had, as when an exec plugin
	// fails or hangs.
	ReasonNoCredentials Reason = "NoCredentials"
	// ReasonForbidden is status 403.
	ReasonForbidden Reason = "Forbidden"
	// ReasonBadRequest is status 400 or 422, as for a field selector that the server lacks.
	ReasonBadRequest Reason = "BadRequest"
	// ReasonThrottled is status 429.
	ReasonThrottled Reason = "Throttled"
	// ReasonServerError is any other failure that the server reports.
	ReasonServerError Reason = "ServerError"
	// ReasonBadAnswer is an answer that is malformed, endless or of another kind.
	ReasonBadAnswer Reason = "BadAnswer"
	// ReasonNoWildcard is an endpoint of a cached resource, which kcp v0.32 and later do not
	// let anyone watch across workspaces.
	ReasonNoWildcard Reason = "NoWildcard"
	// ReasonClaimNotAccepted is the reason of [ErrClaimNotAccepted].
	ReasonClaimNotAccepted Reason = "ClaimNotAccepted"
	// ReasonMoving is a workspace that may be between two shards.
	ReasonMoving Reason = "Moving"
	// ReasonUndecodable is an object that exists, but does not decode or transform, or
	// is past a limit.
	ReasonUndecodable Reason = "Undecodable"
)

// These say why a shard does not serve a resource. Only the first shows that the
// shard has no objects. With any other, cached objects stay, and a read of what
// the cache lacks gives [ErrNotSynced].
const (
	// ReasonNotBound is a resource that no workspace on the shard binds. That is
	// normal in kcp.
	ReasonNotBound Reason = "NotBound"
	// ReasonNotServedYet is a resource that a workspace on the shard does bind.
	ReasonNotServedYet Reason = "NotServedYet"
	// ReasonWrongVersion is a version that is not offered. The error names those that are.
	ReasonWrongVersion Reason = "WrongVersion"
	// ReasonNotInExport is a resource that the export neither has nor claims.
	ReasonNotInExport Reason = "NotInExport"
	// ReasonMissingIdentity is an exported resource, watched straight on a shard
	// while its export's identity is not known.
	ReasonMissingIdentity Reason = "MissingIdentity"
	// ReasonGatewayNotFound is a 404 from something in front of kcp.
	ReasonGatewayNotFound Reason = "GatewayNotFound"
	// ReasonUnexplained is a resource for which the cause could not be found out.
	ReasonUnexplained Reason = "Unexplained"
)

// These say why a replica cannot use its Leases, or why a workspace has no owner.
const (
	// ReasonLeasesUnavailable is Leases that cannot be read or written.
	ReasonLeasesUnavailable Reason = "LeasesUnavailable"
	// ReasonDuplicateReplica is another running replica with this one's identity.
	ReasonDuplicateReplica Reason = "DuplicateReplica"
	// ReasonLeaseConflict is a Lease of the group that is malformed, or that another kind of process holds.
	ReasonLeaseConflict Reason = "LeaseConflict"
	// ReasonHandover is a workspace that is passing from one replica to another.
	ReasonHandover Reason = "Handover"
)

// Advice says what to do, in a sentence or two. Its wording may change.
func (r Reason) Advice() string { return trouble.Reason(r).Advice() }

// ReasonOf returns the reason in an error from this package, or "" if it has none.
// If the error has several causes, that is the reason of the first. For a *watchlist.Error,
// such as a source's, it tells why the request failed.
func ReasonOf(err error) Reason {
	if cause, ok := errors.AsType[*trouble.Error](err); ok {
		return Reason(cause.Reason)
	}
	return Reason(progress.ReasonOfRequest(err))
}
