package place

import (
	"slices"
	"testing"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
)

func TestEachRuleByExample(t *testing.T) {
	a, b := &shardset.Shard{Name: "A"}, &shardset.Shard{Name: "B"}
	assumed := State{Phase: Assumed, Home: a, Marker: 10, From: 10}
	here := State{Phase: Here, Home: a, Marker: 10, From: 10, Whole: 20, Through: 30}
	unsure := State{Phase: Unsure, Home: a, From: 10, Whole: 20, Through: 30, Departures: 1}
	gone := State{Phase: Gone, Home: a, Whole: 20, Through: 40}

	// The examples are in the order of the rules.
	examples := []struct {
		before State
		in     Input
		after  State
	}{
		{here, Input{Kind: MarkerMoved, Shard: a, At: 5}, here},
		{gone, Input{Kind: MarkerMoved, Shard: b, At: 700}, gone},
		{State{}, Input{Kind: MarkerAdded, Shard: a, At: 15, Marker: 10}, assumed},
		{
			here, Input{Kind: MarkerChanged, Shard: a, At: 40, Marker: 40, Claims: "Rsecrets\t\n"},
			State{Phase: Here, Home: a, Marker: 40, Claims: "Rsecrets\t\n", From: 10, Whole: 40, Through: 30},
		},
		{here, Input{Kind: MarkerUnbound, Shard: a, At: 40}, gone},
		{here, Input{Kind: MarkerMoved, Shard: a, At: 40}, unsure},
		{here, Input{Kind: SeenOn, Shard: b}, State{Phase: Unsure, Home: a, From: 10, Whole: 20, Through: 30}},
		{unsure, Input{Kind: SeenOn, Shard: a}, unsure},
		{here, Input{Kind: Restored, Shard: a, At: 25}, State{Phase: Unsure, Home: a}},
		{
			here, Input{Kind: Answered, Shard: a, At: 40, Marker: 10},
			State{Phase: Here, Home: a, Marker: 10, From: 10, Whole: 20, Through: 40},
		},
		{
			unsure, Input{Kind: Answered, Shard: b, At: 720, Marker: 700},
			State{Phase: Here, Home: b, Marker: 700, From: 700, Whole: 720, Through: 720},
		},
		{
			assumed, Input{Kind: CountedOne, Shard: a, At: 20, Present: 30},
			State{Phase: Here, Home: a, Marker: 10, From: 10, Whole: 30, Counted: 20},
		},
		{unsure, Input{Kind: CountedNone, At: 50}, State{Phase: Left, Home: a, Through: 50, Departures: 1}},
	}
	if len(examples) != len(rules) {
		t.Fatalf("there are %d examples for %d rules", len(examples), len(rules))
	}
	for i, e := range examples {
		t.Run(rules[i].name, func(t *testing.T) {
			if first := slices.IndexFunc(rules, func(r rule) bool { return r.applies(e.before, e.in) }); first != i {
				t.Errorf("rule %d applies first, want %d", first, i)
			}
			if got, _ := Step(e.before, e.in); got != e.after {
				t.Errorf("got %+v, want %+v", got, e.after)
			}
		})
	}
}
