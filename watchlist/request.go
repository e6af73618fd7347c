package watchlist

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardwatch/shardwatch/internal/wire"
)

var (
	errNoHeaders = errors.New("no response headers")
	errNoData    = errors.New("no data")
)

// response is a 200 whose body fails when the server keeps it waiting. Only
// time spent in Read counts, so a slow consumer never looks like a dead server.
type response struct {
	contentType string
	// patience is how long one Read may wait.
	patience time.Duration
	// spoke is set by the first byte.
	spoke atomic.Bool
	// abort makes Read fail with the cause. Any goroutine may call it.
	abort context.CancelCauseFunc

	cause    func() error
	body     io.ReadCloser
	watchdog *time.Timer
}

func (r *response) Read(p []byte) (int, error) {
	r.watchdog.Reset(r.patience)
	n, err := r.body.Read(p)
	r.watchdog.Stop()
	if n > 0 {
		r.spoke.Store(true)
	}
	if err != nil {
		if cause := r.cause(); errors.Is(cause, errNoData) {
			err = fmt.Errorf("%w for %v", cause, r.patience)
		} else if cause != nil {
			err = cause
		}
	}
	return n, err
}

func (r *response) close() {
	_ = r.body.Close() // Nothing was written, so nothing can be lost.
	r.abort(nil)
}

// get sends one request. Any answer but a 200 with API data is an error.
func (s *Stream[T]) get(ctx context.Context, accept string, query url.Values) (*response, error) {
	maps.Copy(query, s.selectors)
	target := *s.url
	target.RawQuery = query.Encode()

	ctx, abort := context.WithCancelCause(ctx)
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		abort(nil)
		return nil, err
	}
	req.Header.Set("Accept", accept)

	watchdog := time.AfterFunc(s.limits.Stall, func() { abort(errNoData) })
	resp, err := s.client.http.Do(req) //nolint:bodyclose // The response closes it.
	watchdog.Stop()
	if err != nil {
		defer abort(nil)
		// The URL would make each phase's failure read as a different cause.
		if wrapped, ok := errors.AsType[*url.Error](err); ok {
			err = wrapped.Err
		}
		switch {
		case !errors.Is(context.Cause(ctx), errNoData):
			return nil, err
		case err == errNoData || err == context.Canceled: //nolint:errorlint // A wrapped one has more to say.
			return nil, fmt.Errorf("%w in %v", errNoHeaders, s.limits.Stall)
		}
		return nil, fmt.Errorf("%w in %v: %w", errNoHeaders, s.limits.Stall, err)
	}

	r := &response{
		contentType: strings.ToLower(resp.Header.Get("Content-Type")),
		patience:    s.limits.Stall,
		abort:       abort,
		cause:       func() error { return context.Cause(ctx) },
		body:        resp.Body,
		watchdog:    watchdog,
	}
	if err := s.refusal(resp, r); err != nil {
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

	body, _ := io.ReadAll(io.LimitReader(r, 16<<10)) // The status code stands without it.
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
