package fake_test

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shardwatch/shardwatch/fake"
)

func (w *world) expectRefusal() {
	w.Helper()
	resp, err := w.send(http.MethodGet, w.vw+allWidgets, "")
	if err == nil {
		_ = resp.Body.Close()
	}
	if !errors.Is(err, syscall.ECONNREFUSED) {
		w.Errorf("got %v, want a refused connection", err)
	}
}

func (w *world) expectAnswers(url string, want ...string) {
	w.Helper()
	var got []string
	for range want {
		got = append(got, w.get(url).String())
	}
	equal(w, url, got, want)
}

func TestEachWayToBeUnserved(t *testing.T) {
	for how, want := range map[fake.Unserved][3]string{ // list, watch, WatchList
		fake.PlainNotFound:         {"404 text", "404 text", "404 text"},
		fake.StatusNotFound:        {"404 NotFound", "404 NotFound", "404 NotFound"},
		fake.Silent:                {"empty", "silent", "silent"},
		fake.SilentExceptWatchList: {"empty", "silent", "404 NotFound"},
	} {
		check := func(w *world, url string, serve func()) {
			var silent []*stream
			for i, query := range []string{"?limit=1", "?watch=true", watchList} {
				switch want[i] {
				case "empty":
					equal(w, "list", w.get(url+query).body, `{"apiVersion":"demo.example/v1","items":[],"kind":"WidgetList"}`+"\n")
				case "silent":
					silent = append(silent, w.watch(url+query))
				default:
					w.expectAnswers(url+query, want[i])
				}
			}
			serve()
			w.watch(url+watchList).expect("ADDED alpha/y", "END")
			time.Sleep(10 * time.Minute)
			for _, s := range silent {
				s.expect()
			}
		}
		t.Run(how.String()+" for lack of a binding", func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.alpha.Unbind(w.export)
				check(w, w.vw+allWidgets, func() {
					w.alpha.Bind(w.export)
					w.alpha.Create(sized("y", 1))
				})
			}, fake.WithUnserved(how))
		})
		t.Run(how.String()+" by force", func(t *testing.T) {
			inWorld(t, func(w *world) {
				url := w.b.URL() + allWidgets + ":" + w.export.Identity()
				open := w.follow(url)
				w.b.Unserve(widgets.GVR, how)
				w.alpha.Delete(widgets.GVR, "", "x")
				open.expect("closed")
				check(w, url, func() {
					w.b.Serve(widgets.GVR)
					w.alpha.Create(sized("y", 1))
				})
			})
		})
	}
}

func TestServeNeedsNoBindingUntilHeal(t *testing.T) {
	inWorld(t, func(w *world) {
		w.c.Serve(widgets.GVR)
		s := w.watch(w.export.URL(w.c) + allWidgets + watchList)
		w.c.Heal()
		s.expect("END", "closed")
	})
}

func TestCutBreaksWatches(t *testing.T) {
	inWorld(t, func(w *world) {
		objects, bound := w.follow(w.vw+allWidgets), w.follow(w.vw+allBindings)
		proxied, elsewhere := w.follow(w.k.Config().Host+"/clusters/alpha/api/v1/secrets"), w.follow(w.c.URL()+allConfigMaps)
		w.b.Cut(fake.Only(widgets.GVR))
		objects.expect("broken")
		bound.expect()
		equal(w, "connections", w.b.Connections(), 1)

		w.b.Cut()
		bound.expect("broken")
		proxied.expect("broken")
		elsewhere.expect()
		equal(w, "connections and watches", w.b.Connections()+w.b.Watches(), 0)
		w.expectAnswers(w.vw+allWidgets, "200")
	})
}

func TestWatchesEndAfterTheChangesSoFar(t *testing.T) {
	inWorld(t, func(w *world) {
		objects, bound := w.follow(w.vw+allWidgets), w.follow(w.vw+allBindings)
		w.alpha.Create(sized("y", 1))
		w.b.Compact()
		w.b.SendError(http.StatusTooManyRequests, fake.RetryAfter(2500*time.Millisecond), fake.Only(widgets.GVR))
		w.alpha.Create(sized("z", 1))
		objects.expect("ADDED alpha/y", "ERROR 429 TooManyRequests", "closed")
		equal(w, "wait", field(objects.last(1), "details", "retryAfterSeconds"), "3")
		bound.expect()
		w.b.CloseWatches()
		bound.expect("closed")
	})
}

func TestCompactExpiresEvenTheLatestVersion(t *testing.T) {
	inWorld(t, func(w *world) {
		version := w.version()
		w.b.Compact(fake.Only(widgets.GVR))
		w.watch(w.vw+allWidgets+watchFrom+version).expect("ERROR 410 Expired", "closed")
		w.watch(w.vw + allBindings + watchFrom + version).expect()
		w.watch(w.vw + allWidgets + watchFrom + w.version()).expect()
	})
}

func TestStallHoldsRequestsUntilHeal(t *testing.T) {
	inWorld(t, func(w *world) {
		w.b.Stall(fake.Only(widgets.GVR))
		answers := make(chan string, 1)
		go func() { answers <- w.get(w.vw + allWidgets).String() }()
		time.Sleep(time.Hour)
		w.expectAnswers(w.vw+allBindings, "200")
		equal(w, "answers", len(answers), 0)
		w.b.Heal()
		equal(w, "answer", <-answers, "200")
	})
}

func TestADeadConnectionIsFoundByPings(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.follow(w.vw + allWidgets)
		w.b.GoDead()
		w.alpha.Create(sized("y", 1))
		time.Sleep(40 * time.Second)
		s.expect()
		time.Sleep(10 * time.Second)
		s.expect("broken")
		equal(w, "connections and watches", w.b.Connections()+w.b.Watches(), 0)
		equal(w, "keys", w.get(w.vw+allWidgets).keys(), []string{"alpha/x", "alpha/y"})
	})
}

func TestDownRefusesConnections(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.follow(w.vw + allWidgets)
		w.b.Down()
		s.expect("broken")
		w.expectRefusal()
		w.expectAnswers(w.k.Config().Host+alphaWidgets, "502 text")
		w.b.Heal()
		w.expectAnswers(w.vw+allWidgets, "200")
	})
}

func TestFail(t *testing.T) {
	inWorld(t, func(w *world) {
		w.b.Fail(http.StatusForbidden, fake.Only(widgets.GVR), fake.Verbs("list"))
		w.b.Fail(http.StatusTooManyRequests, fake.Times(2), fake.RetryAfter(7*time.Second))
		equal(w, "Retry-After", w.get(w.vw+allBindings).header.Get("Retry-After"), "7")
		w.expectAnswers(w.k.Config().Host+alphaWidgets, "429 TooManyRequests", "403 Forbidden", "403 Forbidden")
		contains(w, w.get(w.vw+allWidgets).body, `cannot list resource \"widgets\" in API group \"demo.example\" at the cluster scope`)
		w.expectAnswers(w.vw+alphaWidgets+"/x", "200")
		w.expectAnswers(w.vw+allBindings, "200")
		w.b.Heal()
		w.expectAnswers(w.vw+allWidgets, "200")
	})
}

func TestFlapAlternates(t *testing.T) {
	inWorld(t, func(w *world) {
		w.b.Flap()
		w.expectAnswers(w.vw+allWidgets, "404 NotFound", "200", "404 NotFound", "200")
		w.expectAnswers(w.b.URL()+allConfigMaps, "404 text", "200")
	})
}

func TestWatchListFaultsLeaveListAndWatchAlone(t *testing.T) {
	inWorld(t, func(w *world) {
		w.b.WithholdBookmark(fake.Times(1))
		plain := w.watch(w.vw + allWidgets + watchFrom + w.version())
		withheld := w.watch(w.vw + allWidgets + watchList)
		w.alpha.Create(sized("y", 1))
		plain.expect("ADDED alpha/y")
		withheld.expect("ADDED alpha/x", "ADDED alpha/y")
		w.watch(w.vw+allWidgets+watchList).expect("ADDED alpha/x", "ADDED alpha/y", "END")

		w.b.RefuseWatchList()
		w.expectAnswers(w.vw+allWidgets+watchList, "422 Invalid")
		w.watch(w.vw + allWidgets + watchFrom + w.version()).expect()
	})
}

func TestRollBackLowersTheVersion(t *testing.T) {
	inWorld(t, func(w *world) {
		before, s := w.version(), w.follow(w.vw+allWidgets)
		w.b.RollBack()
		equal(w, "object's version", w.alpha.Get(widgets.GVR, "", "x").GetResourceVersion(), w.version())
		w.alpha.Create(sized("y", 1))
		equal(w, "lower", must(strconv.Atoi(w.version())) < must(strconv.Atoi(before)), true)
		resumed := w.watch(w.vw + allWidgets + watchFrom + before)
		time.Sleep(5 * time.Minute)
		s.expect()
		resumed.expect()
		w.watch(w.vw+allWidgets+watchList+"&resourceVersion="+before).expect("ERROR 504 Timeout", "closed")
		equal(w, "keys", w.get(w.vw+allWidgets).keys(), []string{"alpha/x", "alpha/y"})
	})
}

func TestInterceptCanAnswerOrPassOn(t *testing.T) {
	inWorld(t, func(w *world) {
		w.b.Intercept(func(out http.ResponseWriter, r *http.Request, next http.Handler) {
			w.alpha.Create(sized("y", 1))
			next.ServeHTTP(out, r)
		}, fake.Times(1))
		w.b.Intercept(func(out http.ResponseWriter, _ *http.Request, _ http.Handler) {
			_, _ = fmt.Fprint(out, "<html>")
		}, fake.Times(1))
		equal(w, "first", w.get(w.vw+allWidgets).body, "<html>")
		equal(w, "second", w.get(w.vw+allWidgets).keys(), []string{"alpha/x", "alpha/y"})
	})
}

func TestAnEndlessAnswerWaitsForItsReader(t *testing.T) {
	inWorld(t, func(w *world) {
		ended := make(chan struct{})
		w.b.Intercept(func(out http.ResponseWriter, _ *http.Request, _ http.Handler) {
			defer close(ended)
			for chunk := make([]byte, 1<<16); ; {
				if _, err := out.Write(chunk); err != nil {
					return
				}
			}
		})
		body := w.open(w.vw + allWidgets + watchList)
		synctest.Wait()
		select {
		case <-ended:
			w.Error("the answer ended while its reader was there")
		default:
		}
		_ = body.Close()
		<-ended
	})
}
