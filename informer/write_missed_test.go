package informer_test

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

func TestAWaitGoesOnIfItsWorkspaceLeavesAShardThatNeverSentTheWrite(t *testing.T) {
	for name, option := range map[string]informer.FactoryOption{
		"default": nil, "strict": informer.WithStrictSync(), "grace": informer.WithMoveGrace(30 * time.Second),
	} {
		for _, layout := range []string{"alone", "with a neighbour", "straight on the shards"} {
			t.Run(name+" "+layout, func(t *testing.T) {
				bubble(t, func(r *rig) {
					r.seed()
					r.source = shards.Static(r.endpoint(r.a), r.endpoint(r.c))
					options := []informer.FactoryOption{option}
					switch layout {
					case "with a neighbour":
						r.bound(r.a, "neighbour")
					case "straight on the shards":
						r.source, options = shards.All(), append(options, r.identities())
					}
					r.start(options...)
					pass(time.Minute)
					r.a.Fail(http.StatusServiceUnavailable, fake.Only(gvr))
					r.a.CloseWatches()
					r.c.Fail(http.StatusForbidden)
					r.c.CloseWatches()
					pass(time.Second)

					endsOnlyAfter := r.beginWait(r.created(r.wa, "y"), "wa|ns/y")
					pass(10 * time.Second)
					r.move(r.wa, r.c)
					r.a.Compact()
					r.a.Heal()
					pass(5 * time.Minute)
					endsOnlyAfter(r.c.Heal)
				})
			})
		}
	}
}

func TestAWaitGoesOnIfItsWorkspaceComesBackToAShardThatNeverSentTheWrite(t *testing.T) {
	for name, option := range map[string]informer.FactoryOption{"default": nil, "strict": informer.WithStrictSync()} {
		for layout, world := range map[string]struct{ neighbour, lateBindings bool }{
			"alone":                           {false, false},
			"with a neighbour":                {true, false},
			"alone, late bindings":            {false, true},
			"with a neighbour, late bindings": {true, true},
		} {
			t.Run(name+" "+layout, func(t *testing.T) {
				bubble(t, func(r *rig) {
					if world.neighbour {
						r.bound(r.a, "neighbour")
					}
					held, closed := holding(r.a, bindingGVR), []fake.FaultOption{}
					if world.lateBindings {
						closed = append(closed, fake.Only(gvr))
					}
					r.source = shards.Static(r.endpoint(r.a), r.endpoint(r.c))
					r.start(option)
					pass(time.Minute)
					r.a.Fail(http.StatusServiceUnavailable, fake.Only(gvr))
					r.a.CloseWatches(closed...)
					r.c.Down()
					pass(time.Second)

					endsOnlyAfter := r.beginWait(r.created(r.wa, "y"), "wa|ns/y")
					pass(10 * time.Second)
					held.Store(world.lateBindings)
					r.move(r.wa, r.c)
					r.a.Compact(closed...)
					r.a.Heal()
					pass(time.Minute) // The informer gets a snapshot, or finds that nothing on the shard binds widgets.
					r.a.Stall(fake.Only(gvr))
					r.a.CloseWatches(fake.Only(gvr))
					pass(time.Second)
					r.move(r.wa, r.a)
					pass(10 * time.Second)
					endsOnlyAfter(func() { held.Store(false); r.a.Heal() })
				})
			})
		}
	}
}

func TestAWaitEndsIfItsWorkspaceUnbindsOnAShardThatNeverSentTheWrite(t *testing.T) {
	for name, option := range map[string]informer.FactoryOption{
		"default": nil, "strict": informer.WithStrictSync(), "grace": informer.WithMoveGrace(30 * time.Second),
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.seed()
				r.source = shards.Static(r.endpoint(r.a))
				r.start(option)
				pass(time.Minute)
				r.a.Fail(http.StatusServiceUnavailable, fake.Only(gvr))
				r.a.CloseWatches()
				written := r.created(r.wa, "y")
				time.AfterFunc(time.Second, func() { r.wa.Unbind(r.export); r.a.Compact(); r.a.Heal() })
				equal(r, "the wait", r.widgets.WaitForWrite(r.within(5*time.Minute), written), nil)
			})
		})
	}
}

// hiding returns an informer, and an object that its selector hides.
func (r *rig) hiding() (*informer.Informer[*unstructured.Unstructured], *unstructured.Unstructured) {
	selected := must(informer.For[*unstructured.Unstructured](r.factory, gvr, informer.WithLabelSelector("!hidden")))
	pass(time.Minute)
	hidden := widgets.New("ns", "y")
	hidden.SetLabels(map[string]string{"hidden": "yes"})
	return selected, hidden
}

func TestAWaitForAHiddenWriteEndsAtOnceIfItsWorkspaceUnbinds(t *testing.T) {
	for name, start := range map[string]func(*rig){
		"all is well":                   func(r *rig) { r.start() },
		"a claimed object stays cached": func(r *rig) { r.startWithGadgets() },
		"bindings are forbidden": func(r *rig) {
			for _, s := range []*fake.Shard{r.a, r.b, r.c} {
				s.Fail(http.StatusForbidden, fake.Only(bindingGVR))
			}
			r.start()
			r.factory.Workspaces()
		},
		"the source fails": func(r *rig) {
			report := r.manual()
			r.start()
			report(nil, r.endpoint(r.a), r.endpoint(r.b))
			pass(time.Second)
			report(errors.New("the source is down"))
		},
		"another shard is down": func(r *rig) { r.start(); r.c.Down() },
	} {
		for _, who := range []string{"the factory", "another client"} {
			t.Run(name+"/"+who, func(t *testing.T) {
				bubble(t, func(r *rig) {
					r.seed()
					r.bound(r.a, "neighbour")
					start(r)
					selected, written := r.hiding()
					if who == "the factory" {
						written = must(r.client("wa").Create(r.Context(), written, metav1.CreateOptions{}))
						r.wa.Unbind(r.export)
					} else {
						written = r.wa.Create(written)
						time.AfterFunc(100*time.Millisecond, func() { r.wa.Unbind(r.export) })
					}
					err := selected.WaitForWrite(r.within(time.Second), written)
					if name == "bindings are forbidden" && who != "the factory" {
						mentions(r, err, "apibindings", "403") // Nothing tells an unbind from a move.
					} else {
						equal(r, "the wait", err, nil)
					}
				})
			})
		}
	}
}

func TestAWaitForTheFactorysOwnHiddenWriteNeedsNoRightToAsk(t *testing.T) {
	for name, start := range map[string]func(*rig){
		"no list": func(r *rig) { r.a.Fail(http.StatusForbidden, fake.Verbs("list")); r.start() },
		"no logicalclusters": func(r *rig) {
			r.a.Fail(http.StatusForbidden, fake.Only(clusterGVR))
			r.source = shards.All()
			r.start(r.identities())
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.seed()
				start(r)
				selected, written := r.hiding()
				written = must(r.client("wa").Create(r.Context(), written, metav1.CreateOptions{}))
				r.wa.Update(sized("x", int64(2)))
				equal(r, "the wait", selected.WaitForWrite(r.within(time.Second), written), nil)
			})
		})
	}
}

func TestAWaitGoesOnIfItsWorkspaceMovesToAShardThatTheSourceHasNotNamed(t *testing.T) {
	for name, source := range map[string]struct {
		err  error
		late time.Duration
	}{"late": {nil, 2 * time.Second}, "failing": {errors.New("the source is down"), 5 * time.Minute}} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.seed()
				r.bound(r.a, "neighbour")
				report := r.manual()
				r.start()
				report(nil, r.endpoint(r.a))
				pass(time.Minute)
				if source.err != nil {
					report(source.err)
				}
				r.a.Stall(fake.Only(gvr), fake.Verbs("watch"))
				r.a.CloseWatches()
				pass(time.Second)

				endsOnlyAfter := r.beginWait(r.created(r.wa, "y"), "wa|ns/y")
				pass(2 * time.Second)
				r.move(r.wa, r.c)
				r.a.Compact()
				r.a.Heal()
				pass(source.late)
				endsOnlyAfter(func() { report(nil, r.endpoint(r.a), r.endpoint(r.c)) })
			})
		})
	}
}

// The shard's last workspace leaves between two watches, so the second one is silent.
func TestAWaitTakesNoBookmarkFromAShardThatHasStoppedServing(t *testing.T) {
	for _, name := range []string{"x", "new"} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.warm()
				pass(3 * time.Second)
				r.c.Stall(fake.Verbs("watch"))
				r.c.CloseWatches()
				r.a.CloseWatches()
				var written *Widget
				if name == "new" {
					written = r.created(r.wa, name)
				} else {
					written = must(r.widgets.Lister().GetByKey("wa|ns/x")).DeepCopyObject().(*Widget)
					written.ResourceVersion = r.wa.Update(sized(name, int64(2))).GetResourceVersion()
				}
				time.AfterFunc(55*time.Millisecond, func() { r.move(r.wa, r.c) })
				if r.widgets.WaitForWrite(r.within(4*time.Second), written) == nil {
					r.Fatal("the wait ended, and no shard has sent the write")
				}
				r.c.Heal()
				equal(r, "the wait", r.widgets.WaitForWrite(r.within(5*time.Minute), written), nil)
			})
		})
	}
}

// The probe after the silent watch succeeds, as the shard serves the resource again by then.
func TestAWaitTakesNoBookmarkFromAWatchThatWasOpenedWhileUnserved(t *testing.T) {
	for name, interrupt := range map[string]struct{ begin, end func(*rig) }{
		"a gap":      {func(r *rig) { r.a.Unserve(gvr, fake.Silent) }, func(r *rig) { r.a.Serve(gvr) }},
		"a newcomer": {func(r *rig) { r.move(r.wa, r.c) }, func(r *rig) { r.bound(r.a, "newcomer") }},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.warm()
				pass(3 * time.Second)
				r.c.Stall(fake.Verbs("watch"))
				r.c.CloseWatches()
				r.a.CloseWatches()
				written := must(r.widgets.Lister().GetByKey("wa|ns/x")).DeepCopyObject().(*Widget)
				written.ResourceVersion = r.wa.Update(sized("x", int64(2))).GetResourceVersion()
				time.AfterFunc(55*time.Millisecond, func() { interrupt.begin(r) })
				time.AfterFunc(2*time.Second, func() { interrupt.end(r) })
				time.AfterFunc(20*time.Second, r.c.Heal)
				equal(r, "the wait", r.widgets.WaitForWrite(r.within(5*time.Minute), written), nil)
				// With no move grace, the later state can be the delete of the move.
				if got, err := r.widgets.Lister().GetByKey("wa|ns/x"); err == nil {
					equal(r, "the size", got.Spec.Size, 2)
				} else {
					r.absent(err)
				}
			})
		})
	}
}

func TestAWaitGoesOnIfItsShardLeavesTheSliceAndItsWorkspaceMayBeOnAFailingOne(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		for _, s := range []*fake.Shard{r.a, r.c} {
			s.Fail(http.StatusServiceUnavailable, fake.Verbs("watch", "list"))
			s.CloseWatches()
		}
		endsOnlyAfter := r.beginWait(r.created(r.wa, "y"), "wa|ns/y")
		pass(time.Second)
		r.move(r.wa, r.c)
		pass(5 * time.Minute)
		endsOnlyAfter(r.c.Heal)
	})
}

func TestACatchUpFromBeforeAMoveEndsNoWait(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		pass(time.Minute)
		r.a.Fail(http.StatusServiceUnavailable, fake.Verbs("watch"))
		r.a.CloseWatches()
		endsOnlyAfter := r.beginWait(r.created(r.wa, "y"), "wa|ns/y")
		pass(300 * time.Millisecond)
		r.a.Fail(http.StatusServiceUnavailable, fake.Verbs("list"))

		r.move(r.wb, r.c) // A read of the newcomer has c prove that it has caught up.
		pass(10 * time.Second)
		_ = r.get("wb")
		pass(10 * time.Second)
		r.absent(r.get("wb"))

		r.c.Fail(http.StatusServiceUnavailable, fake.Verbs("watch", "list"))
		r.c.CloseWatches()
		pass(time.Second)
		r.move(r.wa, r.c)
		pass(5 * time.Minute)
		endsOnlyAfter(r.c.Heal)
	})
}

// The shard goes on serving the resource, and the watches never agree that the workspace is gone.
func TestAWaitForASkippedWriteEndsIfItsWorkspaceUnbindsBesideANeighbour(t *testing.T) {
	for name, start := range map[string]func(*rig){
		"nothing else":           func(r *rig) { r.start() },
		"a claimed object stays": func(r *rig) { r.startWithGadgets() },
		"bindings are forbidden for a while": func(r *rig) {
			for _, s := range []*fake.Shard{r.a, r.b, r.c} {
				s.Fail(http.StatusForbidden, fake.Only(bindingGVR))
			}
			r.start()
			time.AfterFunc(90*time.Second, func() { r.a.Heal(); r.b.Heal(); r.c.Heal() })
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.seed()
				r.bound(r.a, "neighbour")
				start(r)
				pass(time.Minute)
				r.a.Stall(fake.Only(gvr), fake.Verbs("watch"))
				r.a.CloseWatches()
				pass(time.Second)
				written := r.created(r.wa, "y")
				time.AfterFunc(2*time.Second, func() { r.wa.Unbind(r.export); r.a.Compact(); r.a.Heal() })
				equal(r, "the wait", r.widgets.WaitForWrite(r.within(2*time.Minute), written), nil)
			})
		})
	}
}

// Only for the factory's own write is it known that the unbind came later, and on the same shard.
func TestAWaitNeedsNoOtherShardIfItsWorkspaceWasSeenToUnbindAfterTheFactorysWrite(t *testing.T) {
	for _, own := range []bool{true, false} {
		bubble(t, func(r *rig) {
			r.warm()
			r.factory.Workspaces()
			pass(time.Minute)
			r.c.Down()
			r.a.Stall(fake.Only(gvr), fake.Verbs("watch", "list"))
			r.a.Stall(fake.Only(bindingGVR), fake.Verbs("list"))
			r.a.CloseWatches()
			pass(5 * time.Second)
			written := r.created(r.wa, "y")
			if own {
				written.ResourceVersion = must(r.client("wa").Patch(r.Context(), "y", types.MergePatchType, []byte(`{"spec":{"size":2}}`), metav1.PatchOptions{})).GetResourceVersion()
			}
			time.AfterFunc(2*time.Second, func() { r.wa.Unbind(r.export) })
			equal(r, "the end of the wait", r.widgets.WaitForWrite(r.within(time.Minute), written) == nil, own)
			r.a.Heal()
			r.c.Heal()
			equal(r, "the wait", r.widgets.WaitForWrite(r.within(5*time.Minute), written), nil)
		})
	}
}

func TestAWaitGoesOnWhileTheDestinationForbidsRequestsAndItsOpenWatchIsLate(t *testing.T) {
	for _, wantsBindings := range []bool{false, true} {
		bubble(t, func(r *rig) {
			held := holding(r.c, gvr)
			r.bound(r.a, "neighbour")
			r.warm()
			if wantsBindings {
				r.a.Fail(http.StatusForbidden, fake.Only(bindingGVR))
				r.c.Fail(http.StatusForbidden, fake.Only(bindingGVR))
				r.factory.Workspaces()
			}
			pass(time.Minute)
			r.c.Fail(http.StatusForbidden)
			held.Store(true)
			r.a.Stall(fake.Only(gvr), fake.Verbs("watch"))
			r.a.CloseWatches()
			pass(time.Second)
			endsOnlyAfter := r.beginWait(r.created(r.wa, "y"), "wa|ns/y")
			pass(2 * time.Second)
			r.move(r.wa, r.c)
			r.a.Compact()
			r.a.Heal()
			pass(40 * time.Second)
			endsOnlyAfter(func() {
				held.Store(false)
				r.c.Heal()
			})
		})
	}
}

func TestAWaitNamesTheShardThatCannotBeListedAndAsksItLessAndLess(t *testing.T) {
	bubble(t, func(r *rig) {
		r.bound(r.a, "neighbour")
		r.warm()
		selected, w := r.hiding()
		r.c.Fail(http.StatusForbidden, fake.Verbs("list"), fake.Only(bindingGVR))
		w = r.wa.Create(w)
		time.AfterFunc(10*time.Millisecond, func() { r.wa.Unbind(r.export) })
		if err := selected.WaitForWrite(r.within(time.Minute), w); err == nil || !strings.Contains(err.Error(), "shard c.") {
			r.Errorf("the wait ended with %v, want an error that names shard c", err)
		}
		pass(10 * time.Minute)
		r.kcp.ForgetRequests()
		pass(10 * time.Minute)
		// Watches are renewed at random times. The longest backoff is at least 16 s.
		others := slices.DeleteFunc(r.kcp.Requests(), func(req fake.Request) bool { return req.Verb == "watch" })
		if len(others) > 600/16+1 {
			r.Errorf("%d requests in ten minutes", len(others))
		}
	})
}
