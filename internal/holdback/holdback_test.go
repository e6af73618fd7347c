package holdback_test

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/internal/holdback"
	"github.com/shardwatch/shardwatch/internal/ownership"
)

type change = ownership.Change[int]

var epoch = time.Unix(1000, 0)

func TestRandomOperationsMatchAPlainMap(t *testing.T) {
	type held struct {
		change change
		due    time.Time
	}
	var shown []change
	q := holdback.New(func(c change) { shown = append(shown, c) })
	plain, now, r := map[string]*held{}, epoch, rand.New(rand.NewPCG(1, 1))
	for n := range 20_000 {
		c := change{Key: fmt.Sprint(r.IntN(5)), UID: types.UID(fmt.Sprint(r.IntN(2))), Object: n}
		h, wait := plain[c.Key], time.Duration(r.IntN(10))*time.Second
		var want []change
		shown = nil
		switch op := r.IntN(4); {
		case op < 2 && h == nil:
			c.Removed = true
			h = &held{c, now.Add(wait)}
			plain[c.Key] = h
			q.Hold(c, now, func(time.Time) time.Time { return h.due })
		case op == 0:
			h.due = h.due.Add(wait)
		case op == 2:
			if h != nil && h.change.UID != c.UID {
				want = append(want, h.change)
			}
			want = append(want, c)
			delete(plain, c.Key)
			q.Pass(c)
		default:
			now = now.Add(wait / 2)
			next := q.Release(now)
			maps.DeleteFunc(plain, func(_ string, h *held) bool {
				if h.due.After(now) {
					if !next.After(now) || next.After(h.due) {
						t.Fatalf("operation %d: at %v the next release is at %v, and one is due at %v", n, now, next, h.due)
					}
					return false
				}
				want = append(want, h.change)
				return true
			})
			for _, changes := range [][]change{shown, want} {
				slices.SortFunc(changes, func(a, b change) int { return cmp.Compare(a.Key, b.Key) })
			}
		}
		if !slices.Equal(shown, want) || q.Holds(c.Key) != (plain[c.Key] != nil) {
			t.Fatalf("operation %d showed %+v, want %+v; Holds is %t", n, shown, want, q.Holds(c.Key))
		}
	}
}

func TestRemovalsDueTogetherKeepTheirOrder(t *testing.T) {
	var shown []string
	q := holdback.New(func(c change) { shown = append(shown, c.Key) })
	want := []string{"c", "a", "d", "b"}
	for _, key := range want {
		q.Hold(change{Key: key, Removed: true}, epoch, func(now time.Time) time.Time { return now })
	}
	if next := q.Release(epoch.Add(time.Nanosecond)); !slices.Equal(shown, want) || !next.IsZero() {
		t.Errorf("shown %q with the next release at %v, want %q and none", shown, next, want)
	}
}
