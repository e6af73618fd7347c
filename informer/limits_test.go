package informer_test

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/watchlist"
)

func TestAnObjectOverTheLimitIsNamedAndItsShardGoesOn(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm(informer.WithLimits(watchlist.Limits{MaxObjectBytes: 64 << 10}))
		large := widgets.New("ns", "large")
		large.SetAnnotations(map[string]string{"text": strings.Repeat("x", 128<<10)})
		r.wb.Create(large)
		r.wb.Create(widgets.New("ns", "y"))
		r.expect(0, "add wb|ns/y")
		r.widgets.Informer().ForceRelist()
		r.expect(time.Minute)
		r.expectState(r.b, watchlist.Synced)
		equal(r, "the cause", r.status(r.b).Skipped["wb|ns/large"], watchlist.ErrTooLarge)
		mentions(r, r.status(r.b).Err, "wb|ns/large")
		_, err := r.widgets.Lister().GetByKey("wb|ns/large")
		equal(r, "the reason", informer.ReasonOf(err), informer.ReasonUndecodable)

		r.wb.Update(widgets.New("ns", "large"))
		r.expect(0, "add wb|ns/large")
		equal(r, "the cause", r.status(r.b).Err, nil)
	})
}

func TestTheLargestIntIsALimitLikeAnyOther(t *testing.T) {
	bubble(t, func(r *rig) { r.warm(informer.WithLimits(watchlist.Limits{MaxObjectBytes: math.MaxInt})) })
}

func TestAnEndlessFrameIsRefusedAndTheOtherShardsCarryOn(t *testing.T) {
	if testing.Short() {
		t.Skip("it is long")
	}
	for cause, frame := range map[string][2]string{"over the limit of 16777216 bytes": {`"`, "x"}, "depth": {"", "["}} {
		bubble(t, func(r *rig) {
			r.seed()
			r.b.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
				_, err := io.WriteString(w, `{"type":"ADDED","object":{"other":`+frame[0])
				for more := strings.Repeat(frame[1], 1<<16); err == nil; {
					_, err = io.WriteString(w, more)
				}
			})
			r.start()
			r.expect(time.Second, "add wa|ns/x", "add wc|ns/x")
			mentions(r, r.status(r.b).Err, cause)
			r.b.Heal()
			r.expect(10*time.Second, "add wb|ns/x")
		})
	}
}

func TestTheMostEndpointsAreWatched(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		endpoints := []shards.Endpoint{r.endpoint(r.a)}
		for len(endpoints) < 1024 {
			endpoints = append(endpoints, shards.Endpoint{URL: fmt.Sprintf("https://down-%d.kcp.test", len(endpoints))})
		}
		r.source = shards.Static(endpoints...)
		r.start()
		r.expect(0, "add wa|ns/x")
		equal(r, "missing shards", len(r.factory.Status().Resources[0].Missing), 1023)
	})
}
