package shards_test

import (
	"testing"

	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/informer/shards"
)

func TestCacheServerTakesItsURLAsPeopleCopyIt(t *testing.T) {
	for _, url := range []string{"https://cache:8012", " https://cache:8012/\n", "https://cache:8012/services/cache", "https://cache:8012/services/cache/shards/*/clusters/*"} {
		shards.CacheServer(url).Run(t.Context(), nil, func(got []shards.Endpoint, _ error) {
			if want := (shards.Endpoint{Name: "cache", URL: "https://cache:8012/services/cache/shards/*"}); len(got) != 1 || got[0] != want {
				t.Errorf("%q gives %v", url, got)
			}
		})
	}
	if shards.CacheServer(" ").Validate(new(rest.Config)) == nil {
		t.Error("an empty URL is accepted")
	}
}
