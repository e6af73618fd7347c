package progress

import (
	"crypto/tls"
	"errors"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shardwatch/shardwatch/internal/codec/wire"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/net/transport"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Cause is the text of a stream's error without its shard and phase. The phase
// changes from try to try.
func Cause(err error) string {
	if failure, ok := errors.AsType[*watchlist.Error](err); ok {
		return printable.String(failure.Err.Error())
	}
	return ""
}

// ReasonOfRequest returns the reason for a *watchlist.Error. That alone does not tell why a resource is unserved, or an object
// skipped.
func ReasonOfRequest(err error) trouble.Reason {
	if failure, ok := errors.AsType[*watchlist.Error](err); !ok || failure.Phase == watchlist.PhaseDecode || errors.Is(err, watchlist.ErrUnserved) {
		return ""
	}
	return reasonFor("", watchlist.Failing, err, nil)
}

// reasonFor returns the reason for a stream's error.
func reasonFor(url string, state watchlist.State, err error, finding *Finding) trouble.Reason {
	failure, _ := errors.AsType[*watchlist.Error](err)
	status, answered := errors.AsType[*apierrors.StatusError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case failure == nil:
		return ""
	case finding != nil:
		return finding.Reason
	case state == watchlist.Unserved:
		return trouble.Waiting // for the second try
	case failure.Phase == watchlist.PhaseConnect, errors.Is(err, transport.ErrHostNotAllowed):
		return trouble.BadURL
	case errors.Is(err, transport.ErrNoCredentials):
		return trouble.NoCredentials
	case untrusted:
		return trouble.BadCertificate
	case errors.Is(err, wire.ErrMalformed), errors.Is(err, watchlist.ErrTooLarge), errors.Is(err, wire.ErrWrongType):
		return trouble.BadAnswer
	case errors.Is(err, shardset.ErrNoIdentity):
		return trouble.MissingIdentity
	case !answered:
		return trouble.Unreachable
	}
	switch status.ErrStatus.Code {
	case http.StatusBadRequest, http.StatusUnprocessableEntity:
		// An export's virtual workspace passes on this refusal for a cached resource.
		if strings.Contains(url, "/services/replication/") || strings.Contains(status.ErrStatus.Message, "Wildcard request not supported") {
			return trouble.NoWildcard
		}
		return trouble.BadRequest
	case http.StatusUnauthorized:
		return trouble.Unauthorized
	case http.StatusForbidden:
		return trouble.Forbidden
	case http.StatusTooManyRequests:
		return trouble.Throttled
	case http.StatusBadGateway:
		return trouble.Unreachable
	}
	return trouble.ServerError
}
