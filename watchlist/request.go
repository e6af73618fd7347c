package watchlist

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/shardwatch/shardwatch/internal/codec/wire"
	"github.com/shardwatch/shardwatch/internal/net/pace"
	"github.com/shardwatch/shardwatch/internal/net/transport"
)

var (
	errNoHeaders = errors.New("no response headers")
	errTimeout   = errors.New("timeout")
)

// get sends one request. Any response but a 200 with API data is an error. slot is
// nil unless the request is for a snapshot.
func (m *machine[T]) get(ctx context.Context, accept string, query url.Values, slot *slot) (*response, error) {
	maps.Copy(query, m.selectors)
	target := *m.url
	target.RawQuery = query.Encode()

	ctx, abort := context.WithCancelCause(ctx)
	watched, paced := pace.Watch(ctx)
	req, err := http.NewRequestWithContext(watched, http.MethodGet, target.String(), nil)
	if err != nil {
		abort(nil)
		return nil, err
	}
	req.Header.Set("Accept", accept)

	timeout := m.timeout
	if query.Get("limit") == probeSize {
		timeout = m.probeTimeout
	}
	sent, limit := time.Now(), timeout.Get()
	watchdog := time.AfterFunc(limit, func() { abort(errTimeout) })
	resp, err := m.client.http.Do(req) //nolint:bodyclose // The response closes it.
	watchdog.Stop()
	if err != nil {
		defer abort(nil)
		// With the URL in it, the same failure would have a different text in each phase.
		if wrapped, ok := errors.AsType[*url.Error](err); ok {
			err = wrapped.Err
		}
		if !errors.Is(context.Cause(ctx), errTimeout) {
			return nil, err
		}
		timeout.Expired(limit)
		if err == errTimeout || err == context.Canceled { //nolint:errorlint // A wrapped one has more to say.
			return nil, fmt.Errorf("%w in %v", errNoHeaders, limit)
		}
		return nil, fmt.Errorf("%w in %v: %w", errNoHeaders, limit, err)
	}

	m.secrets.Store(new(transport.SecretsOf(cmp.Or(resp.Request, req))))
	// A warning that is malformed is left out, as in client-go.
	warnings, _ := utilnet.ParseWarningHeaders(resp.Header.Values("Warning"))
	for _, w := range warnings {
		m.client.warnings.HandleWarningHeaderWithContext(ctx, w.Code, w.Agent, w.Text)
	}
	r := &response{
		contentType: strings.ToLower(resp.Header.Get("Content-Type")),
		sent:        sent, gotHeaders: time.Now(), longestWait: time.Since(sent),
		limit: limit, timeout: timeout, slot: slot, paced: paced,
		abort: abort, cause: func() error { return context.Cause(ctx) }, body: resp.Body, watchdog: watchdog,
	}
	if err := m.refusal(resp, r); err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

// refusal returns the error that a response stands for, if any.
func (s *Stream[T]) refusal(resp *http.Response, r *response) error {
	html := strings.HasPrefix(r.contentType, "text/html")
	switch {
	case html && (resp.StatusCode == http.StatusOK || resp.StatusCode == http.StatusNotFound):
		// This 404 comes from something in front of the server. Taking it for
		// "unserved" would drop objects that still exist.
		return fmt.Errorf("%w: status %d with HTML where JSON should be", wire.ErrMalformed, resp.StatusCode)
	case resp.StatusCode == http.StatusOK:
		return nil
	}

	body, _ := io.ReadAll(io.LimitReader(r, 16<<10)) // The status code is enough if the body fails.
	seconds, _ := strconv.ParseInt(resp.Header.Get("Retry-After"), 10, 32)
	failure := new(apierrors.StatusError)
	status := &failure.ErrStatus
	if !wire.ReadStatus(body, status) {
		message := fmt.Sprintf("%.300s", strings.TrimSpace(string(body)))
		if html {
			message = "HTML where JSON should be"
		}
		failure = apierrors.NewGenericServerResponse(resp.StatusCode, "get", s.resource.GroupResource(), "", "", 0, false)
		status = &failure.ErrStatus
		status.Message = message
	}
	status.Code = int32(resp.StatusCode)
	if status.Details == nil {
		status.Details = new(metav1.StatusDetails)
	}
	status.Details.RetryAfterSeconds = max(status.Details.RetryAfterSeconds, int32(seconds))
	return failure
}

// statusOf returns the API status in err, or an empty one.
func statusOf(err error) metav1.Status {
	if failure, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return failure.ErrStatus
	}
	return metav1.Status{}
}
