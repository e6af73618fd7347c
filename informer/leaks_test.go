package informer_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/roundtripper"
)

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestOnlyTheUserCanSendCredentialsToAnotherDomain(t *testing.T) {
	elsewhere := shards.Endpoint{Name: "other", URL: "https://shard.example.net"}
	for name, test := range map[string]struct {
		static  bool
		opts    []roundtripper.Option
		reaches bool
	}{
		"a source names it":  {},
		"it is allowed":      {opts: []roundtripper.Option{roundtripper.WithExtraHosts("*.example.net")}, reaches: true},
		"the user names it":  {static: true, reaches: true},
		"a list excludes it": {static: true, opts: []roundtripper.Option{roundtripper.WithAllowedHosts()}},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				var hosts notes
				r.config = &rest.Config{Host: "https://kcp.example.com", BearerToken: "token", Transport: transportFunc(func(req *http.Request) (*http.Response, error) {
					hosts.Add(req.URL.Host)
					return nil, errors.New("no route")
				})}
				if r.source = shards.Static(elsewhere); !test.static {
					r.source = shards.Func(r.source.Run)
				}
				r.start(informer.WithPoolOptions(test.opts...))
				pass(time.Minute)
				equal(r, "a request went there", strings.Contains(fmt.Sprint(hosts.take()), "example.net"), test.reaches)
				if !test.reaches {
					r.unknown(errorOf(r.widgets.Lister().List(nil)), informer.ReasonBadURL)
				}
			})
		})
	}
}

func TestATokenThatAGatewayQuotesIsShownNowhere(t *testing.T) {
	for name, refuse := range map[string]func(w http.ResponseWriter, header string){
		"as text": func(w http.ResponseWriter, header string) { http.Error(w, "bad "+header, http.StatusUnauthorized) },
		"cut short": func(w http.ResponseWriter, header string) {
			http.Error(w, "bad "+header[:len(header)-1], http.StatusBadGateway)
		},
		"in a Status": func(w http.ResponseWriter, header string) {
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Warning", `299 - "`+header+`"`)
			w.WriteHeader(http.StatusForbidden)
			must(0, json.NewEncoder(w).Encode(metav1.Status{
				TypeMeta: metav1.TypeMeta{Kind: "Status", APIVersion: "v1"}, Status: metav1.StatusFailure, Code: http.StatusForbidden, Message: "bad " + header,
			}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.warm()
				r.a.Intercept(func(w http.ResponseWriter, req *http.Request, _ http.Handler) {
					refuse(w, req.Header.Get("Authorization"))
				})
				r.a.CloseWatches()
				pass(time.Minute)
				config := r.factory.Config()
				config.Host += r.wa.Path().RequestPath()
				err := must(dynamic.NewForConfig(config)).Resource(gvr).Namespace("ns").Delete(r.Context(), "x", metav1.DeleteOptions{})
				page := httptest.NewRecorder()
				r.factory.StatusHandler().ServeHTTP(page, httptest.NewRequestWithContext(r.Context(), http.MethodGet, "/", nil))
				var logs []string
				for _, entry := range r.log().All() {
					logs = append(logs, fmt.Sprint(entry.Message, entry.ContextMap()))
				}

				mentions(r, r.status(r.a).Err, "bad Bearer ***")
				token := r.config.BearerToken
				if shown := fmt.Sprint(err, page.Body, logs); err == nil || strings.Contains(shown, token[:len(token)-1]) {
					r.Errorf("want a failed write and no token, got %s", shown)
				}
			})
		})
	}
}

func TestATokenThatAWatchQuotesInItsErrorIsShownNowhere(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		r.a.Intercept(func(w http.ResponseWriter, req *http.Request, _ http.Handler) {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"type":"ERROR","object":{"kind":"Status","code":401,"message":"expired: %s"}}`, req.Header.Get("Authorization"))
		})
		r.a.CloseWatches()
		pass(time.Minute)
		shown := fmt.Sprint(r.status(r.a).Err, r.get("wa"))
		for _, entry := range r.log().All() {
			shown += fmt.Sprint(entry.Message, entry.ContextMap())
		}
		if strings.Contains(shown, r.config.BearerToken) || !strings.Contains(shown, "expired: Bearer ***") {
			r.Errorf("want the cause and no token in %s", shown)
		}
	})
}

func TestAWorkspaceThatNoEndpointNamesIsNotCached(t *testing.T) {
	for _, name := range []string{"wa", "root:wa"} {
		bubble(t, func(r *rig) {
			r.seed()
			r.source = shards.Static(shards.Endpoint{URL: r.a.URL() + "/clusters/" + name})
			r.start()
			pass(time.Minute)
			if err := errorOf(r.widgets.Lister().GetByKey("wb|ns/x")); !errors.Is(err, informer.ErrNotCached) {
				r.Errorf("another workspace than %s: got %v", name, err)
			}
			if err := errorOf(r.widgets.Lister().GetByKey("wa|ns/absent")); !apierrors.IsNotFound(err) {
				r.Errorf("an absent object in %s: got %v", name, err)
			}
			if _, err := r.factory.Workspaces().Wait(r.Context(), r.wa.Path()); informer.ReasonOf(err) != informer.ReasonBadURL {
				r.Errorf("the workspaces of %s: got %v", name, err)
			}
		})
	}
}

func TestAnEndpointThatIsNarrowedToOneWorkspaceLosesNoDelete(t *testing.T) {
	for _, name := range []string{"", "named"} {
		bubble(t, func(r *rig) {
			r.seed()
			r.bound(r.a, "other")
			r.source = shards.Func(func(ctx context.Context, _ *rest.Config, report func([]shards.Endpoint, error)) {
				report([]shards.Endpoint{{Name: name, URL: r.export.URL(r.a)}}, nil)
				time.Sleep(time.Minute)
				report([]shards.Endpoint{{Name: name, URL: r.export.URL(r.a) + "/clusters/other"}}, nil)
				<-ctx.Done()
			})
			r.start()
			pass(10 * time.Minute)
			r.wa.Delete(gvr, "ns", "x")
			pass(time.Minute)
			if err := errorOf(r.widgets.Lister().GetByKey("wa|ns/x")); err == nil {
				r.Errorf("with the name %q, the deleted object is still there", name)
			}
		})
	}
}

func TestAnEndpointThatNamesAWorkspaceShowsNoOther(t *testing.T) {
	for _, ending := range []string{"/clusters/wa", "/clusters/wa/"} {
		bubble(t, func(r *rig) {
			other := r.bound(r.a, "other")
			other.Create(widgets.New("ns", "theirs"))
			r.wa.Create(widgets.New("ns", "x"))
			r.source = shards.Static(shards.Endpoint{URL: r.export.URL(r.a) + ending})
			r.start()
			r.expect(time.Minute, "add wa|ns/x")
			r.wa.Delete(gvr, "ns", "x")
			other.Create(widgets.New("ns", "more"))
			r.expect(time.Minute, "delete wa|ns/x")
			for _, req := range r.kcp.Requests() {
				equal(r, "the workspace of a request", fmt.Sprint(req.Cluster), "wa")
			}
		})
	}
}

func TestAShardsURLWithAWorkspaceShowsNoOthersSecrets(t *testing.T) {
	bubble(t, func(r *rig) {
		for _, ws := range []*fake.Workspace{r.wa, r.a.Workspace("root:other")} {
			ws.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "key"}})
		}
		f := must(informer.NewFactory(r.a.Config(), shards.Static(shards.Endpoint{URL: r.a.URL() + "/clusters/wa"})))
		r.Cleanup(f.Shutdown)
		events := record(must(informer.For[*corev1.Secret](f, secretsGVR)).Informer())
		f.Start(r.Context())
		equal(r, "the sync", f.WaitForSync(r.within(time.Minute)), nil)
		r.heard(events, "add wa|ns/key")
	})
}
