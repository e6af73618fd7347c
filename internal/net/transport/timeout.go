package transport

import (
	"errors"
	"net"
	"net/http"
	"os"
)

// KeepTimeout is for an error that a RoundTripper returns. If it wraps a timeout, it is
// made one too, since os.IsTimeout and url.Error look no further than the first error.
//
// A watch's error stays as it is: client-go answers a timeout with an empty watch, and the cause is lost.
func KeepTimeout(req *http.Request, err error) error {
	if req.URL.Query().Get("watch") == "true" {
		return err
	}
	if cause, ok := errors.AsType[net.Error](err); ok && cause.Timeout() && !os.IsTimeout(err) {
		return timeoutError{err}
	}
	return err
}

type timeoutError struct{ error }

func (e timeoutError) Unwrap() error { return e.error }
func (timeoutError) Timeout() bool   { return true }
