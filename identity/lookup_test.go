package identity_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/identity"
)

func TestALookupOutlivesTheWaiterThatStartedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		s := newServer().handle(exportPath, func(w http.ResponseWriter, r *http.Request) {
			<-release
			export(hashA)(w, r)
		})
		r := newResolver(t, s.config(), fromExport)

		first, cancel := context.WithCancel(t.Context())
		var wg sync.WaitGroup
		wg.Go(func() {
			if _, err := r.Hash(first, widgets); !errors.Is(err, context.Canceled) {
				t.Errorf("the first waiter got %v", err)
			}
		})
		synctest.Wait()
		wg.Go(func() { wantHash(t, r, gadgets, hashA) })
		synctest.Wait()
		cancel()
		synctest.Wait()
		close(release)
		wg.Wait()
		if got := s.requests(); len(got) != 1 {
			t.Errorf("want one lookup, got %q", got)
		}
	})
}

func TestAFailedLookupSaysWhyAndIsRetried(t *testing.T) {
	for name, tc := range map[string]struct {
		handler http.HandlerFunc
		cause   string
	}{
		"missing":     {http.NotFound, "not found"},
		"no hash yet": {export(""), "no identity hash yet"},
		"bad hash":    {export("../x"), "64 hex digits"},
		"forbidden":   {answer(403, `{"kind":"Status","apiVersion":"v1","status":"Failure","code":403,"message":"access denied"}`), "access denied"},
		"HTML":        {answer(200, "<html>"), "JSON"},
		"silent":      {hang, "no response in 10s"},
		"redirect loop": {func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, exportPath, http.StatusFound)
		}, "redirects"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newServer().handle(exportPath, tc.handler)
				r := newResolver(t, s.config(), fromExport)

				_, err := r.Hash(within(t, 15*time.Second), widgets)
				wantError(t, err, "group demo.example", `APIExport "widgets" at https://kcp.example/clusters/root:provider`, tc.cause)
				if !errors.Is(err, context.DeadlineExceeded) || apierrors.IsNotFound(err) || apierrors.IsForbidden(err) != (name == "forbidden") {
					t.Errorf("%v unwraps to the wrong causes", err)
				}

				time.AfterFunc(30*time.Second, func() { s.handle(exportPath, export(hashA)) })
				wantHash(t, r, widgets, hashA)
			})
		})
	}
}

func TestLookupsBackOffAndStopWhenNobodyWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		r := newResolver(t, s.config(), fromExport)
		wantError(t, r.Resolve(within(t, time.Minute)), "not found")
		asked := len(s.requests())
		if asked < 12 || asked > 20 {
			t.Errorf("%d lookups in a minute", asked)
		}
		time.Sleep(time.Hour)
		if got := len(s.requests()); got != asked {
			t.Errorf("%d more lookups with nobody waiting", got-asked)
		}
	})
}

func TestResolveNamesEachOpenRuleAndKeepsTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := rootShard().handle(exportPath, hang).handle(bindingPath, binding)
		r := newResolver(t, s.config(), fromExport, identity.RootExports(nil),
			identity.Resource(gadgets, identity.FromBinding(consumer, "widgets")))
		ctx := within(t, time.Second)
		wantError(t, r.Resolve(ctx), "group demo.example", "no response yet", "it has not bound gadgets.demo.example")
		if got, err := r.Hash(ctx, workspaces); got != hashA || err != nil {
			t.Errorf("got %q, %v for a rule that was resolved", got, err)
		}
	})
}

func TestALookupFollowsRedirectsOnlyOnItsHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer().handle("/moved", export(hashA))
		r := newResolver(t, s.config(), fromExport)

		s.handle(exportPath, http.RedirectHandler("https://other.example/moved?key=SECRET", http.StatusFound).ServeHTTP)
		wantError(t, r.Resolve(within(t, time.Second)), "redirect", "https://other.example")
		s.handle(exportPath, http.RedirectHandler("http://kcp.example/moved", http.StatusFound).ServeHTTP)
		wantError(t, r.Resolve(within(t, time.Second)), "redirect", "http://kcp.example")

		s.handle(exportPath, http.RedirectHandler("/moved", http.StatusFound).ServeHTTP)
		wantHash(t, r, widgets, hashA)
	})
}

func TestALookupLeavesNoConnection(t *testing.T) {
	for _, answered := range []bool{true, false} {
		ctx, cancel := context.WithCancel(t.Context())
		listener := httptest.NewUnstartedServer(newServer().handle(exportPath, func(w http.ResponseWriter, r *http.Request) {
			if !answered {
				cancel()
				<-r.Context().Done()
			}
			export(hashA)(w, r)
		}))
		closed := make(chan struct{})
		listener.EnableHTTP2 = true
		listener.Config.ConnState = func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				close(closed)
			}
		}
		listener.StartTLS()
		t.Cleanup(listener.Close)

		r := newResolver(t, &rest.Config{Host: listener.URL, TLSClientConfig: rest.TLSClientConfig{Insecure: true}}, fromExport)
		if err := r.Resolve(ctx); (err == nil) != answered {
			t.Errorf("answered: %t, error: %v", answered, err)
		}
		select {
		case <-closed:
		case <-within(t, 30*time.Second).Done():
			t.Errorf("answered: %t, and the connection is still open", answered)
		}
		cancel()
	}
}

func TestAServerThatIsSlowerThanTheFirstTimeoutIsHeardInTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer().handle(exportPath, func(w http.ResponseWriter, r *http.Request) {
			select {
			case <-time.After(20 * time.Second):
				export(hashA)(w, r)
			case <-r.Context().Done():
			}
		})
		wantHash(t, newResolver(t, s.config(), fromExport), widgets, hashA)
	})
}
