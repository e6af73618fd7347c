package replicas_test

import (
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardwatch/shardwatch/informer"
)

func TestAShardThatStopsForbiddingJustAfterARefusalCausesNoDelete(t *testing.T) {
	bubble(t, 4, func(w *world) {
		ws := w.workspaces[0]
		ws.Shard().Workspace("root:neighbour").Bind(w.export)
		w.startAll(3)
		pass(2 * time.Minute)
		far := w.workspaces[1].Shard()
		var ending, ended atomic.Bool
		far.Intercept(func(rw http.ResponseWriter, req *http.Request, next http.Handler) {
			if ended.Load() {
				next.ServeHTTP(rw, req)
				return
			}
			if ending.Load() {
				ended.Store(true)
			}
			rw.Header().Set("Content-Type", "application/json")
			rw.WriteHeader(http.StatusForbidden)
			_, _ = io.WriteString(rw, `{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"Forbidden","code":403}`) // The client may have left.
		})
		far.CloseWatches()
		move := ws.BeginMove(far)
		move.Leave()
		move.Arrive()
		pass(3 * time.Minute)
		ending.Store(true)
		pass(2 * time.Minute)
		equal(w, "the end of the trouble", ended.Load(), true)
		equal(w, "deletes", w.count("hears the delete"), 0)
	})
}

func TestAMoveToAShardThatForbidsEverythingIsNoDelete(t *testing.T) {
	for _, moves := range []bool{true, false} {
		bubble(t, 4, func(w *world) {
			ws := w.workspaces[0]
			home := ws.Shard()
			home.Workspace("root:neighbour").Bind(w.export)
			all := w.startAll(3)
			pass(2 * time.Minute)
			owner := ownerOf(ws, all...)
			far := w.workspaces[1].Shard()
			far.Fail(http.StatusForbidden)
			far.CloseWatches()
			if moves {
				move := ws.BeginMove(far)
				move.Leave()
				move.Arrive()
			} else { // An unbind that the watches miss looks the same.
				home.Down()
				ws.Unbind(w.export)
				home.Compact()
				home.Heal()
			}
			pass(5 * time.Minute)
			equal(w, "deletes while the shard forbids everything", w.count("hears the delete"), 0)
			_, err := owner.Workspaces().Get(ws.Path())
			equal(w, "gone", errors.Is(err, informer.ErrWorkspaceGone), false)
			far.Heal()
			pass(time.Minute)
			equal(w, "any delete afterwards", w.count("hears the delete") > 0, !moves)
		})
	}
}
