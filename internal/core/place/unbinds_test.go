package place

import (
	"fmt"
	"testing"
)

func TestAKnownUnbindHoldsUntilTheWorkspaceIsSeenAgain(t *testing.T) {
	d := &Directory{config: Config{NamesEveryShard: func() bool { return true }}}
	for name, example := range map[string]struct {
		then func(*workspace)
		want string
	}{
		"another binding is the last":            {func(ws *workspace) { ws.bindings.last = "other" }, ""},
		"it was last confirmed before":           {func(ws *workspace) { ws.bindings.noteAnswer("marker", 10) }, "marker"},
		"a restored shard confirms it":           {func(ws *workspace) { ws.bindings.noteAnswer("marker", 30) }, ""},
		"an endpoint that is not asked shows it": {func(ws *workspace) { ws.state.Phase = Believed }, ""},
	} {
		ws := &workspace{bindings: bindings{last: "marker"}}
		ws.bindings.noteUnbind("marker", 20)
		example.then(ws)
		if got := d.placeOf(ws, "").Unbound; got != example.want {
			t.Errorf("if %s, the unbound marker is %q, want %q", name, got, example.want)
		}
	}
}

func TestAReplicaCannotRepeatAnUnbindThatARestoreHasUndone(t *testing.T) {
	d := &Directory{config: Config{NamesEveryShard: func() bool { return true }}}
	ws := d.findOrAdd("tenant")
	ws.bindings.last = "marker"
	for _, step := range []struct {
		name string
		do   func()
		want string
	}{
		{"a replica tells", func() { d.NoteUnbind("tenant", "marker") }, "marker"},
		{"the restored shard confirms it", func() { ws.bindings.noteAnswer("marker", d.Now()) }, ""},
		{"the replica tells again", func() { d.NoteUnbind("tenant", "marker") }, ""},
		{"it is seen to unbind again", func() { d.noteDelete(ws, &Marker{UID: "marker", ending: markerUnbound}) }, "marker"},
	} {
		step.do()
		if got := d.Locate("tenant").Unbound; got != step.want {
			t.Errorf("after %s, the unbound marker is %q, want %q", step.name, got, step.want)
		}
	}
}

func TestAnUnbindEndsOnlyTheMovesOfItsOwnBinding(t *testing.T) {
	for name, example := range map[string]struct {
		events func(*bindings)
		want   bool
	}{
		"a move and its unbind":       {func(b *bindings) { b.noteMove("first"); b.noteUnbind("first", 1) }, false},
		"the move's event is late":    {func(b *bindings) { b.noteUnbind("first", 1); b.noteAnswer("second", 2); b.noteMove("first") }, false},
		"another binding has moved":   {func(b *bindings) { b.noteUnbind("first", 1); b.noteMove("second") }, true},
		"another binding has unbound": {func(b *bindings) { b.noteMove("second"); b.noteUnbind("first", 1) }, true},
	} {
		ws := new(workspace)
		example.events(&ws.bindings)
		if got := ws.mayBeElsewhere(false); got != example.want {
			t.Errorf("%s: may be elsewhere is %t, want %t", name, got, example.want)
		}
	}
}

func TestOnlyTheLatestUnbindsAreKept(t *testing.T) {
	var b bindings
	for n := range 100 {
		b.noteUnbind(fmt.Sprint(n), Tick(n))
	}
	if len(b.unbinds) != keptUnbinds || !b.hasUnbound("99") {
		t.Errorf("got %v, want the last %d", b.unbinds, keptUnbinds)
	}
}
