package holdback_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/internal/holdback"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/ownership"
)

type change = ownership.Change[int]

func TestRandomOperationsMatchAPlainList(t *testing.T) {
	var shown, plain []change
	holding := map[string]bool{}
	q := holdback.New[int, int](func(c change) { shown = append(shown, c) }, func(cluster string, holds bool) {
		if holding[cluster] == holds {
			t.Fatalf("told twice that holding %s is %t", cluster, holds)
		}
		if holding[cluster] = holds; !holds {
			delete(holding, cluster)
		}
	})
	r := rand.New(rand.NewPCG(1, 1))
	for n := range 20_000 {
		c := change{Key: fmt.Sprint("c", r.IntN(2), "|", r.IntN(4)), UID: types.UID(fmt.Sprint(r.IntN(2))), Object: n}
		at := slices.IndexFunc(plain, func(held change) bool { return held.Key == c.Key })
		// Each removal's note is its number, and a third of those are deletes at any time.
		isDelete := func(_ *change, note *int) bool { return (*note+n/7)%3 == 0 }
		var want []change
		shown = nil
		switch op := r.IntN(40); {
		case op < 20 && at < 0:
			c.Removed = true
			if q.Hold(c, n, isDelete); isDelete(&c, &n) {
				want = append(want, c)
			} else {
				plain = append(plain, c)
			}
		case op < 30:
			if at >= 0 && plain[at].UID != c.UID {
				want = append(want, plain[at])
			}
			want, plain = append(want, c), slices.DeleteFunc(plain, func(held change) bool { return held.Key == c.Key })
			q.Pass(c)
		case op < 39:
			q.Review(keys.Cluster(c.Key), isDelete)
			plain = slices.DeleteFunc(plain, func(held change) bool {
				due := keys.Cluster(held.Key) == keys.Cluster(c.Key) && isDelete(&held, &held.Object)
				if due {
					want = append(want, held)
				}
				return due
			})
		default:
			q.Discard("c0", func(string) {})
			q.Discard("c1", func(string) {})
			plain = nil
		}

		clusters, holds := map[string]bool{}, false
		for _, held := range plain {
			clusters[keys.Cluster(held.Key)], holds = true, holds || held.Key == c.Key
		}
		if !slices.Equal(shown, want) || q.Holds(c.Key) != holds || q.Len() != len(plain) || !maps.Equal(holding, clusters) || clusters[q.AnyCluster()] != (len(plain) > 0) {
			t.Fatalf("operation %d showed %+v, want %+v; %d are held in %v, want %+v", n, shown, want, q.Len(), holding, plain)
		}
	}
}
