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
	unsure := State{Phase: Unsure, Home: a, From: 10, Whole: 20, Through: 30}
	gone := State{Phase: Gone, Home: a, Whole: 20, Through: 40}

	// The examples are in the order of the rules.
	examples := []struct {
		before State
		in     input
		after  State
	}{
		{here, input{Kind: markerMoved, Shard: a, At: 5}, here},
		{here, input{Kind: markerMoved, Shard: b, At: 700, Outdated: true}, here},
		{gone, input{Kind: markerMoved, Shard: b, At: 700}, gone},
		{State{}, input{Kind: markerAdded, Shard: a, At: 15, Marker: 10}, assumed},
		{
			here, input{Kind: markerChanged, Shard: a, At: 40, Marker: 40, Claims: "Rsecrets\t\n"},
			State{Phase: Here, Home: a, Marker: 40, Claims: "Rsecrets\t\n", From: 10, Whole: 40, Through: 30},
		},
		{here, input{Kind: markerUnbound, Shard: a, At: 40}, gone},
		{here, input{Kind: markerMoved, Shard: a, At: 40}, unsure},
		{here, input{Kind: seenOn, Shard: b}, State{Phase: Unsure, Home: a, From: 10, Whole: 20, Through: 30}},
		{unsure, input{Kind: seenOn, Shard: a}, unsure},
		{here, input{Kind: restored, Shard: a, At: 25}, State{Phase: Unsure, Home: a}},
		{
			here, input{Kind: answered, Shard: a, At: 40, Marker: 10},
			State{Phase: Here, Home: a, Marker: 10, From: 10, Whole: 20, Through: 40},
		},
		{
			unsure, input{Kind: answered, Shard: b, At: 720, Marker: 700},
			State{Phase: Here, Home: b, Marker: 700, From: 700, Whole: 720, Through: 720},
		},
		{
			assumed, input{Kind: countedOne, Shard: a, At: 20, Present: 30},
			State{Phase: Here, Home: a, Marker: 10, From: 10, Whole: 30, Counted: 20},
		},
		{unsure, input{Kind: countedNone, At: 50, MayBeElsewhere: true}, State{Phase: Left, Home: a, Through: 50}},
	}
	if len(examples) != len(rules) {
		t.Fatalf("there are %d examples for %d rules", len(examples), len(rules))
	}
	for i, e := range examples {
		t.Run(rules[i].name, func(t *testing.T) {
			if first := slices.IndexFunc(rules, func(r rule) bool { return r.applies(e.before, e.in) }); first != i {
				t.Errorf("rule %d applies first, want %d", first, i)
			}
			if got, _ := step(e.before, e.in); got != e.after {
				t.Errorf("got %+v, want %+v", got, e.after)
			}
		})
	}
}
