package transport

import (
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/shardwatch/shardwatch/internal/leaf/secret"
)

const (
	// MaxRetryAfter is the longest that one response can make a client wait.
	MaxRetryAfter = time.Minute
	// maxRefusalBytes is where the body of a refusal is cut off.
	maxRefusalBytes = 1 << 20
)

// safeResponses is the lowest wrapper, where a request has all its credentials. A gateway may quote
// those in a refusal, a warning or a redirect, which then end up in errors, logs and statuses.
type safeResponses struct{ next http.RoundTripper }

func makeResponsesSafe(next http.RoundTripper) http.RoundTripper { return safeResponses{next} }

// WrappedRoundTripper lets client-go's helpers reach the real transport.
func (s safeResponses) WrappedRoundTripper() http.RoundTripper { return s.next }

func (s safeResponses) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := s.next.RoundTrip(req)
	if err != nil {
		// net/http quotes a response that it cannot parse.
		return nil, secret.HideIn(err, SecretsOf(req)...)
	}
	if resp.Request != nil && resp.Request.Header.Get("Authorization") != "" {
		req = resp.Request // A config's own Transport can add the credentials further down.
	}
	resp.Request = req
	for _, name := range []string{"Warning", "Location"} {
		for n, value := range resp.Header[name] {
			resp.Header[name][n] = secret.Hide(value, SecretsOf(req)...)
		}
	}
	if resp.StatusCode < http.StatusMultipleChoices {
		return resp, nil
	}
	if seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After")); seconds > int(MaxRetryAfter.Seconds()) {
		resp.Header.Set("Retry-After", strconv.Itoa(int(MaxRetryAfter.Seconds())))
	}
	if resp.Body != nil {
		resp.Body = &refusal{ReadCloser: resp.Body, secrets: SecretsOf(req)}
	}
	return resp, nil
}

// SecretsOf returns the credentials in a request. A response has the request as it was sent.
func SecretsOf(req *http.Request) []string {
	header := req.Header.Get("Authorization")
	_, token, _ := strings.Cut(header, " ")
	if len(token) < secret.Shortest {
		token = header
	}
	if _, password, _ := req.BasicAuth(); len(password) >= secret.Shortest {
		return []string{token, password}
	}
	return []string{token}
}

// refusal is a body with no secrets in it. The first Read takes all of the original.
type refusal struct {
	io.ReadCloser
	secrets []string
	text    *strings.Reader
	err     error
}

func (r *refusal) Read(p []byte) (int, error) {
	if r.text == nil {
		var body []byte
		body, r.err = io.ReadAll(io.LimitReader(r.ReadCloser, maxRefusalBytes))
		r.text = strings.NewReader(secret.Hide(string(body), r.secrets...))
	}
	if r.text.Len() == 0 && r.err != nil {
		return 0, r.err
	}
	return r.text.Read(p)
}
