package transport

import (
	"errors"
	"net"
	"os"
)

// KeepTimeout is for an error that a RoundTripper returns. If it wraps a timeout, it is
// made one too, since os.IsTimeout and url.Error look no further than the first error.
func KeepTimeout(err error) error {
	if cause, ok := errors.AsType[net.Error](err); ok && cause.Timeout() && !os.IsTimeout(err) {
		return timeoutError{err}
	}
	return err
}

type timeoutError struct{ error }

func (e timeoutError) Unwrap() error { return e.error }
func (timeoutError) Timeout() bool   { return true }
