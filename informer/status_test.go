package informer_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

func (r *rig) page(query, accept string) *httptest.ResponseRecorder {
	req, response := httptest.NewRequest(http.MethodGet, "/status"+query, nil), httptest.NewRecorder()
	req.Header.Set("Accept", accept)
	r.factory.StatusHandler().ServeHTTP(response, req)
	return response
}

func TestStatusEventsComeOnEachChangeOfStateOrCause(t *testing.T) {
	bubble(t, func(r *rig) {
		report := r.manual()
		r.start()
		events := new(notes)
		equal(r, "OnStatus", r.factory.OnStatus(r.Context(), ofWidgets(func(s informer.ShardStatus) { events.Add(s.Shard + " " + string(s.State)) })), nil)
		step := func(change func(), want ...string) {
			r.Helper()
			change()
			pass(time.Minute)
			equal(r, "events", events.take(), want)
		}
		r.a.Fail(http.StatusForbidden)
		step(func() { report(nil, r.endpoint(r.a)) }, "a Syncing", "a Failing")
		step(func() { r.a.Fail(http.StatusInternalServerError) }, "a Failing")
		step(r.a.Heal, "a Synced")
		step(r.a.Down, "a Stale", "a Stale")
		step(func() { report(nil); pass(10 * time.Minute) }, "a Stopped")
	})
}

func TestTheStatusPageIsATableOrJSON(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		r.source = shards.Static(r.endpoint(r.a), r.endpoint(r.b))
		r.b.Fail(http.StatusForbidden)
		r.start()
		pass(5 * time.Second)
		version := r.status(r.a).Version
		lines := strings.Split(r.page("", "").Body.String(), "\n")
		equal(r, "the head", lines[:3], []string{"Source: 2 endpoints", "", "widgets.v1.demo.example: synced false, 1 handlers, backlog 0"})
		equal(r, "a's row", strings.Fields(lines[4]), []string{"a", "Synced", "5s", "1", version, "-"})
		equal(r, "b's row", strings.Fields(lines[5])[:7], []string{"b", "Failing", "5s", "0", "-", "403", "Forbidden:"})

		for _, encoded := range [][]byte{
			r.page("?format=+JSON", "").Body.Bytes(), r.page("", "application/json").Body.Bytes(), must(json.Marshal(r.factory.Status())),
		} {
			var status struct {
				Resources []struct {
					Missing []string
					Shards  []struct{ State, Version, Error string }
				}
			}
			equal(r, "decoding", json.Unmarshal(encoded, &status), nil)
			resource := status.Resources[0]
			equal(r, "missing", resource.Missing, []string{"b"})
			equal(r, "a's version", resource.Shards[0].Version, version)
			equal(r, "b's error", resource.Shards[1].Error, r.status(r.b).Err.Error())
		}
		equal(r, "another format", r.page("?format=xml", "").Code, http.StatusBadRequest)
	})
}

func TestNoTokenAndNoControlCharacterReachesALogAnErrorOrAStatus(t *testing.T) {
	bubble(t, func(r *rig) {
		odd := r.endpoint(r.a)
		odd.Name = "a\x1b[2J\n"
		r.source = shards.Static(odd, r.endpoint(r.b), r.endpoint(r.c))
		r.a.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			w.WriteHeader(http.StatusInternalServerError)
			_, _ = io.WriteString(w, "\x1b[31mred\r\n\u009bmore")
		})
		r.b.Fail(http.StatusUnauthorized)
		r.c.Unserve(gvr, fake.PlainNotFound)
		r.start()
		shown := fmt.Sprint(r.factory.WaitForSync(r.within(time.Minute)), r.page("", "").Body, r.page("?format=json", "").Body)
		for _, entry := range r.log().All() {
			shown += fmt.Sprint(entry.Message, entry.ContextMap())
		}
		for _, secret := range []string{r.config.BearerToken, "\x1b", "\r", "\u009b"} {
			if strings.Contains(shown, secret) {
				r.Fatalf("%q is in:\n%q", secret, shown)
			}
		}
		mentions(r, r.status(r.a).Err, `\x1b[31mred`)
	})
}

func TestAStoppedInformersLastWordsDoNotHideItsSuccessor(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		r.widgets.Stop()
		slow := must(informer.For[*Widget](r.factory, gvr, informer.WithTransform(func(w *Widget) (*Widget, error) {
			time.Sleep(time.Second)
			return w, nil
		})))
		pass(0)
		slow.Stop()
		must(informer.For[*Widget](r.factory, gvr))
		pass(time.Minute)
		events := new(notes)
		equal(r, "OnStatus", r.factory.OnStatus(r.Context(), ofWidgets(func(s informer.ShardStatus) { events.Add(string(s.State)) })), nil)
		equal(r, "the replay", events.take(), []string{"Synced", "Synced", "Synced"})
	})
}

// ofWidgets leaves out the watches of workspaces.
func ofWidgets(handle func(informer.ShardStatus)) func(informer.ShardStatus) {
	return func(s informer.ShardStatus) {
		if strings.HasPrefix(s.Resource, "widgets") {
			handle(s)
		}
	}
}
