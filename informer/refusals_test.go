package informer_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

// refuseWith is middleware that responds with a Status.
func refuseWith(code int, message string) func(http.ResponseWriter, *http.Request, http.Handler) {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(code)
		must(0, json.NewEncoder(w).Encode(metav1.Status{
			TypeMeta: metav1.TypeMeta{Kind: "Status", APIVersion: "v1"}, Status: metav1.StatusFailure, Code: int32(code), Message: message,
		}))
	}
}

func TestARetryAfterOfADayStopsAShardForAMinute(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		r.a.Fail(http.StatusTooManyRequests, fake.RetryAfter(24*time.Hour))
		r.start()
		r.a.Heal()
		r.expect(50*time.Second, "add wb|ns/x", "add wc|ns/x")
		r.expect(time.Minute, "add wa|ns/x")
	})
}

func TestACachedResourceOfAnExportHasTheReasonNoWildcard(t *testing.T) {
	bubble(t, func(r *rig) {
		r.a.Intercept(refuseWith(http.StatusBadRequest, "Wildcard request not supported"), fake.Only(gvr))
		r.start()
		pass(time.Minute)
		equal(r, "the reason", r.status(r.a).Reason, informer.ReasonNoWildcard)
	})
}

func TestForbiddenNamesTheMissingRight(t *testing.T) {
	for path, want := range map[string]string{
		"":                                     "the group system:masters",
		"/services/apiexport/provider/widgets": `the verb watch on apiexports/content, for "widgets" in workspace provider`,
		"/services/initializingworkspaces/root:org:team": `the verb initialize on workspacetypes, for "team" in workspace root:org`,
		"/services/terminatingworkspaces/root:org:team":  `the verb terminate on workspacetypes, for "team" in workspace root:org`,
	} {
		bubble(t, func(r *rig) {
			r.config.Wrap(func(http.RoundTripper) http.RoundTripper {
				return transportFunc(func(req *http.Request) (*http.Response, error) {
					w := httptest.NewRecorder()
					refuseWith(http.StatusForbidden, "access denied")(w, req, nil)
					return w.Result(), nil
				})
			})
			r.source = shards.Static(shards.Endpoint{URL: r.a.URL() + path})
			r.start()
			pass(time.Minute)
			equal(r, "the reason", r.status(r.a).Reason, informer.ReasonForbidden)
			mentions(r, r.status(r.a).Err, "access denied", want)
		})
	}
}
