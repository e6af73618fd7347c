package place

import "testing"

func TestAKnownUnbindHoldsUntilTheWorkspaceIsSeenAgain(t *testing.T) {
	unbound := binding{id: "marker", unbound: 20}
	for name, example := range map[string]struct {
		ws   workspace
		want string
	}{
		"it has not unbound":                     {workspace{binding: binding{id: "marker"}}, ""},
		"it was last confirmed before":           {workspace{binding: unbound, asking: asking{answer: Answer{Asked: 10}}}, "marker"},
		"a restored shard confirms it":           {workspace{binding: unbound, asking: asking{answer: Answer{Asked: 30}}}, ""},
		"an endpoint that is not asked shows it": {workspace{binding: unbound, state: State{Phase: Believed}}, ""},
	} {
		if got := placeOf(&example.ws, "").Unbound; got != example.want {
			t.Errorf("if %s, the unbound marker is %q, want %q", name, got, example.want)
		}
	}
}
