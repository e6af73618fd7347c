package dispatch_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"
	"testing/synctest"

	"github.com/shardwatch/shardwatch/internal/core/dispatch"
)

func TestNothingMergesUpToTheLimit(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		e, release := r.stick(dispatch.MergeAbove - 3)
		r.send(updated("a|x", 0, 1), updated("a|x", 1, 2), updated("a|x", 2, 3), updated("a|x", 3, 4))
		release()
		e.expect(updated("a|x", 0, 1), updated("a|x", 1, 2), updated("a|x", 2, 4))
	})
}

func TestChangesToAWaitingKeyMergePastTheLimit(t *testing.T) {
	const x = "a|x"
	tombstone := note{Kind: dispatch.Delete, Key: x, Object: 2, Inferred: true}
	for name, tc := range map[string]struct{ sent, heard []note }{
		"updates":            {[]note{updated(x, 1, 2), updated("b|x", 7, 8), updated(x, 2, 3)}, []note{updated(x, 1, 3), updated("b|x", 7, 8)}},
		"add and update":     {[]note{added(x, 1), updated(x, 1, 2)}, []note{added(x, 2)}},
		"never seen":         {[]note{added(x, 1), updated(x, 1, 2), deleted(x, 2)}, nil},
		"update and delete":  {[]note{updated(x, 1, 2), tombstone}, []note{{Kind: dispatch.Delete, Key: x, Old: 1, Object: 2, Inferred: true}}},
		"a seen delete":      {[]note{deleted(x, 1), added(x, 2), updated(x, 2, 3)}, []note{deleted(x, 1), added(x, 3)}},
		"and an unseen life": {[]note{deleted(x, 1), added(x, 2), deleted(x, 2), added(x, 3), deleted(x, 3)}, []note{deleted(x, 1)}},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(_ *testing.T, r *rig) {
				e, release := r.stick(dispatch.MergeAbove)
				r.send(tc.sent...)
				release()
				e.expect(tc.heard...)
			})
		})
	}
}

// The listener falls far behind and catches up, in part or whole, again and again.
func TestASlowListenersBacklogIsBoundedAndItsNotesStillReplay(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		const keyCount, life = 50, 1000 // an object divided by life is its UID
		e, _ := r.stick(0)
		e.expect(added("filler|0", 0))
		truth, random, lives := map[string]int{}, rand.New(rand.NewPCG(1, 1)), 0
		for _, progress := range []int{0, 100, 3000, 6000, 1, dispatch.MergeAbove - 10, 500} {
			for range 2 * dispatch.MergeAbove {
				key := fmt.Sprint("alpha|", random.IntN(keyCount))
				switch old, exists := truth[key]; {
				case !exists:
					lives++
					truth[key] = lives * life
					r.Send(added(key, truth[key]))
				case random.IntN(4) == 0:
					delete(truth, key)
					r.Send(deleted(key, old))
				default:
					truth[key]++
					r.Send(updated(key, old, old+1))
				}
			}
			r.send()
			if _, waiting := r.Backlog(); waiting > dispatch.MergeAbove+2*keyCount {
				t.Errorf("%d notes wait", waiting)
			}
			for range progress {
				e.gate <- struct{}{}
			}
		}
		close(e.gate)
		synctest.Wait()

		replayed := map[string]int{}
		for i, n := range e.heard {
			had, has := replayed[n.Key]
			if has != (n.Kind != dispatch.Add) || n.Kind == dispatch.Update && n.Old != had || has && n.Object/life != had/life {
				t.Fatalf("note %d is %+v, after %d", i, n, had)
			}
			if replayed[n.Key] = n.Object; n.Kind == dispatch.Delete {
				delete(replayed, n.Key)
			}
		}
		if !maps.Equal(replayed, truth) {
			t.Errorf("the notes replay to %v, want %v", replayed, truth)
		}
	})
}
