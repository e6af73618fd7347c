package place

import (
	"math"
	"slices"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
)

// This file breaks the rules on purpose, in one way at a time.

// simMutant is the real logic with one part left out.
type simMutant struct {
	name string
	// scenario names a world in which that breaks a promise.
	scenario string
	apply    func(*simLogic)
}

// simSpare stands for the scenario of a part that no promise needs. A comment says why.
const simSpare = "spare"

var simRuleScenarios = map[string]struct{ rule, discard string }{
	"an event from before the last answer changes nothing":                {rule: "claimed rebind"},
	"an event of an outdated marker changes nothing":                      {rule: "move, unbind and relist"},
	"a late delete of an old marker does not bring a workspace back":      {rule: "start, move and unbind in a partition", discard: "move, rebind and leave"},
	"a first marker gives a home":                                         {rule: "start by census", discard: "start, leave and return"},
	"a change of the marker is noted":                                     {rule: "claimed unbind"},
	"a finished unbind ends the workspace":                                {rule: "claimed unbind", discard: "rebind"},
	"any other marker event may be part of a move":                        {rule: "leave", discard: "missed unbind in a partition"},
	"a sign of the workspace on another shard may be a move":              {rule: "move and own write", discard: "move and own write with other informers"},
	"a sign of the workspace on Home is newer than other shards' answers": {rule: "move back and own create", discard: "move back and own create"},
	// The caller drops the answers of a restored shard in any case.
	"versions from before a restore mean nothing":            {rule: "restore and leave", discard: simSpare},
	"an answer with the known marker extends the range":      {rule: "reject and accept", discard: "reject and accept with other informers"},
	"any other answer begins a range":                        {rule: "move", discard: "reject and accept with other informers"},
	"a census that finds one marker stands in for an answer": {rule: "start by census"},
	// The event that took the last marker away has discarded all older answers.
	"a census that finds no marker ends the workspace": {rule: "leave", discard: simSpare},
}

func simRuleMutants() []simMutant {
	var mutants []simMutant
	for i, r := range rules {
		scenarios := simRuleScenarios[r.name]
		mutants = append(mutants, simMutant{"rule: " + r.name, scenarios.rule, func(l *simLogic) { l.rules = slices.Delete(l.rules, i, i+1) }})
		if r.discards {
			mutants = append(mutants, simMutant{"discard: " + r.name, scenarios.discard, func(l *simLogic) { l.rules[i].discards = false }})
		}
	}
	return mutants
}

func simStepWithout(name, scenario string, change func(*input)) simMutant {
	return simMutant{"step: " + name, scenario, func(l *simLogic) {
		for i, r := range l.rules {
			l.rules[i].next = func(s State, in input) State { change(&in); return r.next(s, in) }
		}
	}}
}

// simArguments is what Shows, Judge or Settle is given. A mutant changes it so that one condition
// has no effect.
type simArguments struct {
	State
	shard  *shardset.Shard
	object Object
	stream Stream
	access Access
}

func (a *simArguments) replacePhase(from, to Phase) {
	if a.Phase == from && a.Home != nil {
		a.Phase = to
	}
}

func (a *simArguments) replaceAccess(from, to Access) {
	if a.access == from {
		a.access = to
	}
}

func simShowsWithout(name, scenario string, change func(*simArguments)) simMutant {
	return simMutant{"Shows: " + name, scenario, func(l *simLogic) {
		l.shows = func(s State, shard *shardset.Shard, at Version, access Access) bool {
			a := simArguments{State: s, shard: shard, access: access}
			change(&a)
			return a.Shows(a.shard, at, a.access)
		}
	}}
}

// simJudgeWithout changes the arguments only if the workspace is Gone, or only if it is not.
func simJudgeWithout(gone bool, name, scenario string, change func(*simArguments)) simMutant {
	if gone {
		name = "when Gone, " + name
	}
	return simMutant{"Judge: " + name, scenario, func(l *simLogic) {
		l.judge = func(s State, o Object, stream Stream, access Access) Verdict {
			a := simArguments{State: s, object: o, stream: stream, access: access}
			if gone == (s.Phase == Gone) {
				change(&a)
			}
			return a.Judge(a.object, a.stream, a.access)
		}
	}}
}

func simSettleWithout(name, scenario string, change func(*simArguments)) simMutant {
	return simMutant{"Settle: " + name, scenario, func(l *simLogic) {
		l.settle = func(s State, stream Stream, access Access) Verdict {
			a := simArguments{State: s, stream: stream, access: access}
			change(&a)
			return a.Settle(a.stream, a.access)
		}
	}}
}

func simConditionMutants() []simMutant {
	type args = simArguments
	const gone, notGone = true, false
	mutants := []simMutant{
		simStepWithout("a workspace that was seen to move may be elsewhere", "leave", func(in *input) { in.MayBeElsewhere = false }),
		simStepWithout("any other has unbound", "move and unbind", func(in *input) { in.MayBeElsewhere = true }),

		simShowsWithout("not while Unsure", "move and own write", func(a *args) { a.replacePhase(Unsure, Here) }),
		simShowsWithout("not when Gone", "claimed unbind", func(a *args) { a.replacePhase(Gone, Here) }),
		simShowsWithout("not when Left", "missed unbind in a partition", func(a *args) { a.replacePhase(Left, Here) }),
		simShowsWithout("only Home", "move and own write", func(a *args) { a.Home = a.shard }),
		simShowsWithout("only after From", "reject, accept and write", func(a *args) { a.From = 0 }),
		simShowsWithout("not a refused claim", "claimed rebind", func(a *args) { a.replaceAccess(Rejected, Accepted) }),

		simJudgeWithout(notGone, "Left releases", "leave", func(a *args) { a.replacePhase(Left, Here) }),
		simJudgeWithout(notGone, "Left is not Gone", "leave", func(a *args) { a.replacePhase(Left, Gone) }),
		simJudgeWithout(notGone, "a refused claim releases", "reject and accept", func(a *args) { a.replaceAccess(Rejected, Accepted) }),
		simJudgeWithout(notGone, "an object newer than a refusal asks", "reject, accept and write", func(a *args) { a.object.Version = 0 }),
		simJudgeWithout(notGone, "Counted proves no delete", "leave a partition", func(a *args) { a.Through = max(a.Through, a.Counted) }),
		simJudgeWithout(gone, "it has its own rules", "claimed unbind", func(a *args) { a.replacePhase(Gone, Here) }),
		simJudgeWithout(gone, "a newer object asks", "rebind", func(a *args) { a.object.Version = 0 }),
		simJudgeWithout(gone, "an absent object is deleted", "unbind with a failed watch", func(a *args) { a.object.AbsentSince = 0 }),
		simJudgeWithout(gone, "a claimed object needs proof", "claimed unbind", func(a *args) { a.access = Owned }),
		simJudgeWithout(gone, "an owned object needs no proof", "unbind with a failed watch", func(a *args) { a.replaceAccess(Owned, Accepted) }),
		simJudgeWithout(gone, "a proved absence of a claimed object is a delete", "claimed unbind", func(a *args) { a.Whole = 0 }),
		simJudgeWithout(gone, "proof needs an accepted claim", "reject, accept and unbind", func(a *args) { a.replaceAccess(Unapplied, Accepted) }),
		simJudgeWithout(gone, "proof needs a range", "move and claimed unbind", func(a *args) { a.Whole = max(a.Whole, 1) }),
		simJudgeWithout(gone, "proof needs the stream at Whole", "move and claimed unbind", func(a *args) { a.Whole = min(a.Whole, 1) }),
		simJudgeWithout(gone, "proof ends at Through", "claimed unbind", func(a *args) { a.object.AbsentSince = min(a.object.AbsentSince, a.Through) }),
		simJudgeWithout(gone, "a stream that works is waited for", "claimed unbind", func(a *args) { a.stream.Works = false }),
		simJudgeWithout(gone, "a stream that fails is not waited for", "unbind with a failed watch", func(a *args) { a.stream.Works = true }),
		simJudgeWithout(gone, "an owned object is deleted without its event", "unbind with a failed watch", func(a *args) {
			if !a.stream.Works {
				a.stream.At = a.Through
			}
		}),

		simSettleWithout("Gone is settled", "unbind with a failed watch", func(a *args) { a.replacePhase(Gone, Unsure) }),
		simSettleWithout("Left is settled", "leave", func(a *args) { a.replacePhase(Left, Unsure) }),
		simSettleWithout("a refused claim is settled", "reject and accept", func(a *args) { a.replaceAccess(Rejected, Unapplied) }),
	}
	// Judge and Settle share these.
	for _, c := range []struct {
		name, judge, settle string
		change              func(*args)
	}{
		{"Unsure holds", "move", "claimed rebind", func(a *args) { a.replacePhase(Unsure, Here) }},
		// Reaching Whole is enough for the promises. This one saves a request before the first snapshot.
		{"the stream must reach From", simSpare, simSpare, func(a *args) { a.From = 0 }},
		{"an unapplied claim holds", "reject and accept", "reject and accept", func(a *args) { a.replaceAccess(Unapplied, Accepted) }},
		// Through is zero then, so the next condition asks too. This one is for a Gap of zero.
		{"Assumed asks", simSpare, simSpare, func(a *args) { a.replacePhase(Assumed, Here) }},
		{"an absence after Through asks", "move", "start and leave", func(a *args) { a.Through = math.MaxUint64 }},
		{"the stream must reach Whole", "move", "reject and accept", func(a *args) { a.Whole = 0 }},
	} {
		mutants = append(mutants, simJudgeWithout(notGone, c.name, c.judge, c.change), simSettleWithout(c.name, c.settle, c.change))
	}
	return mutants
}
