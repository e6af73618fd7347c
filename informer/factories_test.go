package informer_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/identity"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/roundtripper"
)

func TestFactoriesShareACheckAndAPage(t *testing.T) {
	bubble(t, func(r *rig) {
		r.start()
		logged := new(notes)
		other := must(informer.NewFactory(r.config, shards.APIExport(r.export.Path(), "later"),
			informer.WithLogr(funcr.New(func(_, line string) { logged.Add(line) }, funcr.Options{}))))
		defer other.Shutdown()
		other.Start(r.Context())
		all := informer.Factories{"widgets": r.factory, "later": other}
		pass(time.Second)
		if err := all.Ready(); !errors.Is(err, informer.ErrNotSynced) || !strings.HasPrefix(err.Error(), `factory "later"`) {
			r.Fatalf("got %v", err)
		}
		mentions(r, errors.New(strings.Join(logged.take(), "\n")), "does not exist")
		r.kcp.Export("root:provider", "later")
		pass(time.Second)
		must(0, errors.Join(all.WaitForSync(r.within(time.Second)), all.Ready()))

		page := func(query string) string {
			w := httptest.NewRecorder()
			all.StatusHandler().ServeHTTP(w, httptest.NewRequestWithContext(r.Context(), http.MethodGet, "/"+query, nil))
			return w.Body.String()
		}
		mentions(r, errors.New(page("")), "== later\nSource: no endpoints", "== widgets\nSource: 3 endpoints", "a.kcp.test (a)")
		var byName map[string]struct{ Source struct{ Endpoints int } }
		must(0, json.Unmarshal([]byte(page("?format=json")), &byName))
		equal(r, "endpoints", byName["widgets"].Source.Endpoints, 3)
	})
}

func TestShardsHaveKCPsNamesOnlyIfThoseCanBeRead(t *testing.T) {
	for _, want := range []string{"a", ""} {
		bubble(t, func(r *rig) {
			if want == "" {
				r.kcp.Shard("root").Fail(http.StatusForbidden, fake.Only(corev1alpha1.SchemeGroupVersion.WithResource("shards")))
			}
			r.warm()
			r.factory.Status()
			pass(0)
			equal(r, "the names", []string{r.status(r.a).Shard, r.status(r.a).KCPName}, []string{"a.kcp.test", want})
		})
	}
}

func TestIdentitiesAsAPoolOptionAreFollowedToo(t *testing.T) {
	bubble(t, func(r *rig) {
		r.source = shards.All()
		resolver := must(identity.NewResolver(r.config, identity.Group(gvr.Group, identity.FromExport(r.export.Path(), r.export.Name()))))
		r.start(informer.WithPoolOptions(roundtripper.WithIdentities(resolver)))
		pass(time.Minute)
		equal(r, "the reason where nothing binds it", r.status(r.kcp.Shard("root")).Reason, informer.ReasonNotBound)
	})
}

func TestACachedResourcesEndpointSaysWhatToUse(t *testing.T) {
	bubble(t, func(r *rig) {
		r.a.Fail(http.StatusBadRequest)
		r.source = shards.Static(shards.Endpoint{URL: r.a.URL() + "/services/replication/provider/widgets"})
		r.start()
		equal(r, "the reason", r.status(r.a).Reason, informer.ReasonNoWildcard)
		mentions(r, r.factory.Ready(), "shards.CacheServer")
	})
}

func TestShardNamesAreAskedForAgainAfterAFailure(t *testing.T) {
	bubble(t, func(r *rig) {
		r.start()
		root := r.kcp.Shard("root")
		root.Fail(http.StatusInternalServerError, fake.Only(corev1alpha1.SchemeGroupVersion.WithResource("shards")))
		r.factory.Status()
		pass(time.Minute)
		root.Heal()
		pass(time.Hour)
		r.factory.Status()
		pass(time.Minute)
		equal(r, "kcp's name", r.status(r.a).KCPName, "a")
	})
}
