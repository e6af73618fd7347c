package roundtripper

import "net/http"

// roundTripFunc is a function as an http.RoundTripper.
type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// refuse fails a request that was not sent. A RoundTripper must close the body
// even then.
func refuse(req *http.Request, err error) (*http.Response, error) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
	return nil, err
}

// withPath returns a copy of req for another path, given unescaped.
func withPath(req *http.Request, path string) *http.Request {
	req = req.Clone(req.Context())
	req.URL.Path, req.URL.RawPath = path, ""
	return req
}

// isRead reports whether req changes nothing, so that it may be sent twice.
func isRead(req *http.Request) bool {
	return req.Method == "" || req.Method == http.MethodGet || req.Method == http.MethodHead
}
