package fake

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// fault is a lasting fault: a step in front of the requests it covers.
type fault struct {
	*faultOptions
	watchListOnly bool
	serve         func(w http.ResponseWriter, r *http.Request, next http.Handler)
}

// serveFaulty passes a request through the faults, newest first.
func (s *Shard) serveFaulty(w http.ResponseWriter, r *http.Request, req *request) {
	s.k.mu.Lock()
	faults := slices.Clone(s.faults)
	s.k.mu.Unlock()
	var handler http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, req.user) })
	for _, f := range faults {
		if !f.coversRequest(req) || f.watchListOnly && !req.isWatchList() {
			continue
		}
		next := handler
		handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if s.spend(f) {
				f.serve(w, r, next)
			} else {
				next.ServeHTTP(w, r)
			}
		})
	}
	handler.ServeHTTP(w, r)
}

// spend counts a request against a fault, and is false if the fault has ended.
func (s *Shard) spend(f *fault) bool {
	s.k.mu.Lock()
	defer s.k.mu.Unlock()
	i := slices.Index(s.faults, f)
	if i < 0 {
		return false
	}
	if f.times--; f.times == 0 {
		s.faults = slices.Delete(s.faults, i, i+1)
	}
	return true
}

func (s *Shard) addFault(f *fault, alsoAllowed ...string) error {
	if err := f.validate(s.k, append(alsoAllowed, optionVerbs, optionTimes)...); err != nil {
		return err
	}
	s.faults = append(s.faults, f)
	return nil
}

// Intercept puts middleware in front of the shard, for responses that no other fault produces. The middleware runs for new
// requests, after they are recorded and their token is checked. It may call the fake, and must return once r's context is done.
// A ResponseWriter that it passes to next needs a Flush or an Unwrap method.
func (s *Shard) Intercept(middleware func(w http.ResponseWriter, r *http.Request, next http.Handler), opts ...FaultOption) {
	s.k.t.Helper()
	f := &fault{faultOptions: newFaultOptions(opts), serve: middleware}
	s.must("Intercept", func() error {
		if middleware == nil {
			return errors.New("the middleware is nil")
		}
		return s.addFault(f)
	})
}

// Stall accepts new requests and sends nothing, not even headers. Requests that are still waiting at [Shard.Heal] then get
// their responses.
func (s *Shard) Stall(opts ...FaultOption) {
	s.k.t.Helper()
	f := &fault{faultOptions: newFaultOptions(opts)}
	s.must("Stall", func() error {
		healed := s.healed
		f.serve = func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			select {
			case <-healed:
				next.ServeHTTP(w, r)
			case <-r.Context().Done():
			}
		}
		return s.addFault(f)
	})
}

// Fail responds to new requests with a Status that has this code, from 400 to 599.
func (s *Shard) Fail(code int, opts ...FaultOption) {
	s.k.t.Helper()
	f := &fault{faultOptions: newFaultOptions(opts)}
	f.serve = func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		if code == http.StatusForbidden && f.retryAfter == 0 {
			writeError(w, denied(parseRequest(r)))
		} else {
			writeError(w, injected(code, f.faultOptions))
		}
	}
	s.must("Fail", func() error {
		if err := validateCode(code); err != nil {
			return err
		}
		return s.addFault(f, optionRetryAfter)
	})
}

func validateCode(code int) error {
	if code < 400 || code > 599 {
		return fmt.Errorf("%d is not the code of a failure", code)
	}
	return nil
}

func injected(code int, o *faultOptions) error {
	err := failure(code, "injected fault: %d %s", code, http.StatusText(code))
	err.ErrStatus.Details.RetryAfterSeconds = o.retryAfterSeconds()
	return err
}

// Flap acts like two API servers behind a load balancer, one of which serves nothing. The first new request for a resource gets
// 404, the next is served, and so on.
func (s *Shard) Flap(opts ...FaultOption) {
	s.k.t.Helper()
	var turn atomic.Uint64
	f := &fault{faultOptions: newFaultOptions(opts)}
	f.serve = func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		switch req := parseRequest(r); {
		case req.Resource.Resource == "" || turn.Add(1)%2 == 0:
			next.ServeHTTP(w, r)
		case req.Export != "":
			writeError(w, errNoResource)
		default:
			writeError(w, errNoPage)
		}
	}
	s.must("Flap", func() error { return s.addFault(f) })
}

type withholdBookmarkKey struct{}

// WithholdBookmark makes new WatchLists send their objects and later changes,
// but never the bookmark that ends the initial events.
func (s *Shard) WithholdBookmark(opts ...FaultOption) {
	s.k.t.Helper()
	f := &fault{faultOptions: newFaultOptions(opts), watchListOnly: true}
	f.serve = func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), withholdBookmarkKey{}, true)))
	}
	s.must("WithholdBookmark", func() error { return s.addFault(f) })
}

// RefuseWatchList responds to new WatchLists with 422, like a server that has the feature turned off.
func (s *Shard) RefuseWatchList(opts ...FaultOption) {
	s.k.t.Helper()
	f := &fault{faultOptions: newFaultOptions(opts), watchListOnly: true}
	f.serve = func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		writeError(w, apierrors.NewInvalid(listOptionsKind, "", field.ErrorList{
			field.Forbidden(field.NewPath("sendInitialEvents"), "sendInitialEvents is forbidden for watch unless the WatchList feature gate is enabled"),
		}))
	}
	s.must("RefuseWatchList", func() error { return s.addFault(f) })
}

// Down breaks the shard's connections and refuses new ones. The front-proxy responds with 502 for its workspaces. With
// [WithLoopback], new connections are accepted and closed at once.
func (s *Shard) Down() {
	s.k.t.Helper()
	s.must("Down", func() error {
		s.server.setDown(true)
		s.server.cut()
		s.endWatches(nil, (*watcher).abort)
		return nil
	})
}

// Heal ends all lasting faults, and the effect of [Shard.Serve].
func (s *Shard) Heal() {
	s.k.t.Helper()
	s.must("Heal", func() error {
		s.heal()
		return nil
	})
}

func (s *Shard) heal() {
	s.faults = nil
	clear(s.forced)
	s.endUnservedWatches()
	s.server.setDown(false)
	close(s.healed)
	s.healed = make(chan struct{})
}
