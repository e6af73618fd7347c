package informer_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/identity"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

var gadgets = fake.Resource{GVR: schema.GroupVersionResource{Group: "other.example", Version: "v1", Resource: "gadgets"}, Kind: "Gadget"}

func (r *rig) identities() informer.FactoryOption {
	return informer.WithIdentities(must(identity.NewResolver(r.config, identity.Group(gvr.Group, identity.FromExport(r.export.Path(), r.export.Name())))))
}

func gateway(contentType, body string) func(*rig) {
	return func(r *rig) {
		r.b.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			w.Header().Set("Content-Type", contentType)
			w.WriteHeader(http.StatusNotFound)
			_, _ = io.WriteString(w, body)
		})
		r.b.Cut()
	}
}

func TestABare404DeletesNothingAndItsCauseIsNamed(t *testing.T) {
	for name, test := range map[string]struct {
		cause  func(*rig)
		reason informer.Reason
	}{
		"the version is withdrawn": {func(r *rig) { r.export.SetServed(gvr, false) }, informer.ReasonWrongVersion},
		"a binding is not served":  {func(r *rig) { r.b.Unserve(gvr, fake.PlainNotFound) }, informer.ReasonNotServedYet},
		"silently":                 {func(r *rig) { r.b.Unserve(gvr, fake.Silent) }, informer.ReasonNotServedYet},
		"a gateway's text":         {gateway("text/plain", "404 page not found\n"), informer.ReasonGatewayNotFound},
		"a gateway's JSON":         {gateway("application/json", `{"message":"no route"}`), informer.ReasonGatewayNotFound},
		"a gateway's empty answer": {gateway("", ""), informer.ReasonGatewayNotFound},
		"the bindings cannot be read": {func(r *rig) {
			r.b.Fail(http.StatusForbidden, fake.Only(bindingGVR))
			r.b.Unserve(gvr, fake.StatusNotFound)
		}, informer.ReasonUnexplained},
	} {
		for _, option := range []informer.FactoryOption{nil, grace, informer.WithStrictSync()} {
			t.Run(name, func(t *testing.T) {
				bubble(t, func(r *rig) {
					r.warm(option)
					test.cause(r)
					r.expect(10 * time.Minute)
					r.unknown(r.get("wb"), test.reason)
					equal(r, "the status", r.status(r.b).Reason, test.reason)
					equal(r, "objects", len(must(r.widgets.Lister().List(nil))), 3)
					for _, page := range []string{r.page("", "").Body.String(), r.page("?format=json", "").Body.String()} {
						equal(r, "the advice in "+page, strings.Contains(page, test.reason.Advice()), true)
					}

					r.wb.Delete(gvr, "ns", "x")
					r.export.SetServed(gvr, true)
					r.b.Heal()
					r.expect(time.Minute, "delete wb|ns/x")
				})
			})
		}
	}
}

func TestAMistakeAtTheStartSyncsButGivesNoEmptyAnswer(t *testing.T) {
	v2 := fake.Resource{GVR: gvr.GroupResource().WithVersion("v2"), Kind: "Widget"}
	for reason, test := range map[informer.Reason]struct {
		mistake func(*rig)
		detail  string
	}{
		informer.ReasonWrongVersion:    {func(r *rig) { r.resource = v2.GVR }, "offered in v1, and not in v2"},
		informer.ReasonNotInExport:     {func(r *rig) { r.resource.Resource = "widget" }, "neither has nor claims"},
		informer.ReasonMissingIdentity: {func(r *rig) { r.source = shards.Static(shards.Endpoint{URL: r.b.URL()}) }, "no identity"},
	} {
		t.Run(string(reason), func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.seed()
				test.mistake(r)
				r.start()
				equal(r, "the wait", r.factory.WaitForSync(r.within(time.Second)), nil)
				r.unknown(r.get("wb"), reason)
				r.unknown(errorOf(r.widgets.Lister().List(nil)), reason)
				r.unknown(errorOf(r.widgets.Lister().Cluster("wb").List(nil)), reason)
				equal(r, "a view has synced", r.widgets.Informer().Cluster("wb").HasSynced(), false)
				mentions(r, r.widgets.Status().Shards[0].Err, test.detail)
				equal[any](r, "the log", r.log().FilterMessageSnippet("may hold objects").All()[0].ContextMap()["reason"], string(reason))
			})
		})
	}
}

func TestOnePassing404DoesNotCountForTheSync(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		r.b.Fail(http.StatusNotFound, fake.Only(gvr), fake.Times(1))
		r.start()
		r.unknown(r.get("wb"), informer.ReasonWaiting)
		equal(r, "the wait", r.factory.WaitForSync(r.within(time.Second)), nil)
		must(r.widgets.Lister().GetByKey("wb|ns/x"))
	})
}

func TestAnUnservedResourceIsEmptyOnlyIfNoWorkspaceHasAcceptedAClaimOnIt(t *testing.T) {
	for _, how := range []fake.Unserved{fake.Silent, fake.SilentExceptWatchList, fake.StatusNotFound} {
		bubble(t, func(r *rig) {
			r.kcp.Export("root:other", "gadgets", fake.Resource{GVR: gadgets.GVR, Kind: "Widget"})
			r.export.Claim(gadgets.GVR)
			r.resource = gadgets.GVR
			r.start()
			equal(r, "the wait", r.factory.WaitForSync(r.within(3*time.Second)), nil)
			r.unknown(r.get("wa"), informer.ReasonNotServedYet)
			equal(r, "a list", errorOf(r.widgets.Lister().List(nil)), informer.ErrIncomplete)

			for _, ws := range []*fake.Workspace{r.wa, r.wb, r.wc} {
				ws.RejectClaim(r.export, gadgets.GVR)
			}
			pass(time.Minute)
			equal(r, "the reason", r.widgets.Status().Shards[0].Reason, informer.ReasonNotBound)
			equal(r, "objects", len(must(r.widgets.Lister().List(nil))), 0)
		}, fake.WithUnserved(how))
	}
}

func TestAClaimedBuiltInResourceIsNeverUnbound(t *testing.T) {
	bubble(t, func(r *rig) {
		r.resource = corev1.SchemeGroupVersion.WithResource("configmaps")
		r.export.Claim(r.resource)
		r.a.Unserve(r.resource, fake.StatusNotFound)
		r.start()
		pass(time.Second)
		equal(r, "the reason", r.widgets.Status().Shards[0].Reason, informer.ReasonNotServedYet)
	})
}

func TestObjectsLeaveOnceNothingHasBoundThemForTheWholeGrace(t *testing.T) {
	for _, strict := range []bool{false, true} {
		bubble(t, func(r *rig) {
			r.source = shards.Static(shards.Endpoint{URL: r.a.URL()}, shards.Endpoint{URL: r.b.URL()}, shards.Endpoint{URL: r.c.URL()})
			options, want := []informer.FactoryOption{r.identities()}, []string{"delete wb|ns/x"}
			if strict {
				options, want = append(options, informer.WithStrictSync()), nil
			}
			r.warm(options...)
			away(r.b, func() { r.wb.Unbind(r.export) })
			r.expect(59 * time.Second)
			r.expect(2*time.Second, want...)
			r.expect(time.Hour)
		})
	}
}

func TestAnUnbindIsEvidenceEvenUnderAStrictSync(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm(informer.WithStrictSync(), informer.WithMoveGrace(time.Hour))
		r.b.Stall(fake.Only(gvr))
		r.b.Cut(fake.Only(gvr))
		r.wb.Unbind(r.export)
		r.b.Heal()
		r.expect(5*time.Second, "delete wb|ns/x")
		r.absent(r.get("wb"))
	})
}

func TestMetadataOnAShardHasOneIdentitysObjects(t *testing.T) {
	bubble(t, func(r *rig) {
		rival := r.a.Workspace("root:rival")
		rival.Bind(r.kcp.Export("root:other", "widgets", widgets))
		rival.Create(widgets.New("ns", "x"))
		r.seed()
		r.source = shards.Static(shards.Endpoint{URL: r.a.URL()})
		r.start(r.identities())
		events := record(must(informer.For[*metav1.PartialObjectMetadata](r.factory, gvr)).Informer())
		r.heard(events, "add wa|ns/x")
		rival.Create(widgets.New("ns", "y"))
		r.wa.Create(widgets.New("ns", "y"))
		r.heard(events, "add wa|ns/y")
	})
}

func TestA404ForTheBindingsNeverSaysThatAShardHasNoWorkspaces(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		bindings := schema.GroupVersionResource{Group: "apis.kcp.io", Version: "v1alpha2", Resource: "apibindings"}
		// As behind a balancer with one server that has no route: only the search for the cause gets through.
		r.a.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			if req.URL.Query().Get("limit") == "500" {
				next.ServeHTTP(w, req)
			} else {
				http.NotFound(w, req)
			}
		}, fake.Only(bindings))
		r.a.Cut(fake.Only(bindings))
		r.expect(10 * time.Minute)
		for _, s := range r.factory.Status().Workspaces.Shards {
			if strings.HasPrefix(s.URL, r.a.URL()) {
				equal(r, "the reason", s.Reason, informer.ReasonUnexplained)
				equal(r, "its workspaces", s.Objects, 1)
			}
		}
	})
}
