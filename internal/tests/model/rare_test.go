package model_test

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shardwatch/shardwatch/fake"
)

// It takes hundreds of random histories to meet one of these. Each starts settled,
// with alpha on root, and beta and gamma on east.
func TestRareHistories(t *testing.T) {
	const leaveFirst, arriveFirst = false, true
	for name, script := range map[string]func(w *world, root, east *shard){
		"a shard serves again just after its watch resumed in silence": func(w *world, root, east *shard) {
			w.beginMove(w.workspaces["alpha"], east, leaveFirst)
			w.beginMove(w.workspaces["beta"], root, leaveFirst)
			w.pause(100 * time.Millisecond)
			w.finishMove(w.workspaces["beta"])
		},
		"the broken watch of bindings meets a 404 during a move": func(w *world, root, east *shard) {
			root.bindings = true
			root.Fail(http.StatusServiceUnavailable, fake.Only(bindings))
			root.Cut(fake.Only(bindings))
			w.beginMove(w.workspaces["alpha"], east, leaveFirst)
			w.pause(time.Second)
			root.Flap(fake.Only(bindings))
			w.pause(time.Minute)
		},
		"a watch breaks off among deletes that share a version": func(w *world, root, east *shard) {
			east.widgets = true
			east.breakOff(400, fake.Only(widgets.GVR))
			east.Cut(fake.Only(widgets.GVR))
			w.pause(time.Second)
			w.beginMove(w.workspaces["beta"], root, leaveFirst)
			w.pause(time.Second)
		},
		"a shard is restored while its deletes are held": func(w *world, _, east *shard) {
			east.widgets, east.bindings, east.deaf = true, true, true
			east.Fail(http.StatusServiceUnavailable, fake.Verbs("list"))
			w.delete(step{Workspace: 1})
			w.pause(time.Second)
			east.rolledBack, east.rolledBackAt = true, time.Now()
			east.RollBack()
		},
		"a workspace unbinds on a restored shard that then serves nothing": func(w *world, root, _ *shard) {
			root.widgets, root.bindings, root.deaf = true, true, true
			root.rolledBack, root.rolledBackAt = true, time.Now()
			root.RollBack()
			w.beginMove(w.workspaces["beta"], root, leaveFirst)
			w.pause(2 * time.Minute)
			w.unbind(step{})
		},
		"a new shard answers at a removed one's URL": func(w *world, _, _ *shard) {
			w.changeShard(step{Shard: 1})
			w.pause(12 * time.Second)
			w.changeShard(step{Shard: 1})
			w.write(step{Workspace: 1, Shard: 1, Variant: 9})
			w.pause(time.Second)
		},
		"a workspace arrives on a shard of lower priority": func(w *world, root, east *shard) {
			root.priority = 1
			w.survey()
			w.beginMove(w.workspaces["alpha"], east, arriveFirst)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, history{Unserved: fake.Silent, Homes: [...]int{0, 1, 1}}, new(transcript))
				w.settle()
				script(w, w.shards[0], w.shards[1])
				w.settle()
				if w.stop(); w.failed() {
					t.Error(strings.Join(w.lines, "\n"))
				}
			})
		})
	}
}

// The origin resumes from the saved cache sooner than the destination does.
func TestARestartWhileAWorkspaceIsOnBothShards(t *testing.T) {
	for name, h := range map[string]history{
		"default":    {},
		"Workspaces": {Workspaces: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h.Saved, h.FromSlice, h.Unserved, h.Homes = true, true, fake.StatusNotFound, [...]int{1, 1, 1}
				w := newWorld(t, h, new(transcript))
				w.settle()
				w.beginMove(w.workspaces["alpha"], w.shards[0], true)
				w.pause(time.Minute)
				// The shard's version moves on, so its resumed watch has to wait for a bookmark.
				w.shards[0].Workspace("root:elsewhere")
				w.stop()
				w.build()
				w.start()
				for range 20 {
					w.pause(100 * time.Millisecond)
				}
				w.settle()
				if w.stop(); w.failed() {
					t.Error(strings.Join(w.lines, "\n"))
				}
			})
		})
	}
}
