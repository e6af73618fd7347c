package informer

import (
	"errors"

	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
)

// Reason is a category of problem. Statuses, errors, logs and metrics all use the same values. It is empty when there is no
// problem. [ReasonNotBound] is normal, and needs no action. Each value is its constant's name without the prefix, such as
// "NotBound". Later releases may add reasons.
type Reason string

// These reasons say why a shard cannot be watched, or why a read has no result.
const (
	// ReasonSourcePending means that the source of shards has not responded yet.
	ReasonSourcePending Reason = "SourcePending"
	// ReasonWaiting means that a shard's response has not arrived yet.
	ReasonWaiting Reason = "Waiting"
	// ReasonBadURL means that an endpoint's URL is malformed or not allowed.
	ReasonBadURL Reason = "BadURL"
	// ReasonUnreachable means that a connection fails, breaks or stays silent, or that the response has status 502.
	ReasonUnreachable Reason = "Unreachable"
	// ReasonBadCertificate means that the server's certificate cannot be verified.
	ReasonBadCertificate Reason = "BadCertificate"
	// ReasonUnauthorized is status 401.
	ReasonUnauthorized Reason = "Unauthorized"
	// ReasonNoCredentials means that the client cannot get its credentials, for example because an exec plugin fails or hangs.
	ReasonNoCredentials Reason = "NoCredentials"
	// ReasonForbidden is status 403.
	ReasonForbidden Reason = "Forbidden"
	// ReasonBadRequest is status 400 or 422, for example for a field selector that the server does not support.
	ReasonBadRequest Reason = "BadRequest"
	// ReasonThrottled is status 429.
	ReasonThrottled Reason = "Throttled"
	// ReasonServerError is any other failure that the server reports.
	ReasonServerError Reason = "ServerError"
	// ReasonBadAnswer means that a response is malformed, never ends, or has objects of another kind.
	ReasonBadAnswer Reason = "BadAnswer"
	// ReasonNoWildcard means that the endpoint belongs to a cached resource. From v0.32, kcp lets nobody watch such an endpoint
	// across workspaces.
	ReasonNoWildcard Reason = "NoWildcard"
	// ReasonClaimNotAccepted is the reason of [ErrClaimNotAccepted].
	ReasonClaimNotAccepted Reason = "ClaimNotAccepted"
	// ReasonMoving means that a workspace may be moving between two shards.
	ReasonMoving Reason = "Moving"
	// ReasonUndecodable means that an object exists, but does not decode, fails in a transform, or exceeds a limit.
	ReasonUndecodable Reason = "Undecodable"
)

// These reasons say why a shard does not serve a resource. Only [ReasonNotBound] proves that the shard has no objects. With any
// other, cached objects stay, and a read of an object that is not cached returns [ErrNotSynced].
const (
	// ReasonNotBound means that no workspace on the shard binds the resource. That is normal in kcp.
	ReasonNotBound Reason = "NotBound"
	// ReasonNotServedYet means that a workspace on the shard binds the resource, but the shard does not serve it yet.
	ReasonNotServedYet Reason = "NotServedYet"
	// ReasonWrongVersion means that this API version is not offered. The error names the versions that are.
	ReasonWrongVersion Reason = "WrongVersion"
	// ReasonNotInExport means that the export neither offers the resource nor has a permission claim on it.
	ReasonNotInExport Reason = "NotInExport"
	// ReasonMissingIdentity means that an exported resource is watched directly on a shard, and its identity hash is not known.
	ReasonMissingIdentity Reason = "MissingIdentity"
	// ReasonGatewayNotFound means that a 404 came from a server in front of kcp, such as a proxy.
	ReasonGatewayNotFound Reason = "GatewayNotFound"
	// ReasonUnexplained means that the cause could not be found.
	ReasonUnexplained Reason = "Unexplained"
)

// These reasons say why a replica cannot use its Leases, or why a workspace has no owner.
const (
	// ReasonLeasesUnavailable means that the Leases cannot be read or written.
	ReasonLeasesUnavailable Reason = "LeasesUnavailable"
	// ReasonDuplicateReplica means that another running replica has the same replica name as this one.
	ReasonDuplicateReplica Reason = "DuplicateReplica"
	// ReasonLeaseConflict means that a Lease of the group is malformed, or that another kind of process holds it.
	ReasonLeaseConflict Reason = "LeaseConflict"
	// ReasonHandover means that a workspace is passing from one replica to another.
	ReasonHandover Reason = "Handover"
)

// Advice says what to do, in a sentence or two. Its wording may change.
func (r Reason) Advice() string { return trouble.Reason(r).Advice() }

// ReasonOf returns the reason in an error from this package, or "" if it has none. If the error has several causes, it returns
// the reason of the first. For a *watchlist.Error, such as a source's, the reason says why the request failed.
func ReasonOf(err error) Reason {
	if cause, ok := errors.AsType[*trouble.Error](err); ok {
		return Reason(cause.Reason)
	}
	return Reason(progress.ReasonOfRequest(err))
}
