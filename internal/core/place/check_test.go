package place

import (
	"flag"
	"runtime/debug"
	"slices"
	"testing"
)

// The check files try every order of events in small worlds against step, Shows, Judge and Settle.
// A world has kcp with one workspace (check_kcp_test.go), and a process that follows it
// (check_directory_test.go and check_informer_test.go). Those two files are also the protocol that
// the real callers must keep. The large worlds take some minutes:
//
//	go test ./internal/core/place -count=1 -timeout 0 -run EveryOrder -large -v

var simLargeFlag = flag.Bool("large", false, "also search the large worlds")

// simSize says in which runs a world is searched.
type simSize uint8

const (
	simShort simSize = iota
	simNormal
	simLarge
)

func simSizeOfRun() simSize {
	info, ok := debug.ReadBuildInfo()
	hasRaceDetector := ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	switch {
	case *simLargeFlag:
		return simLarge
	case testing.Short(), hasRaceDetector:
		return simShort
	}
	return simNormal
}

type simScenario struct {
	name   string
	size   simSize
	bounds simBounds
}

// Each event in a budget multiplies the states by about ten, so no world has all kinds.
var simScenarios = []simScenario{
	{"start by census", simShort, simBounds{shards: 2, cold: true, censusOnly: true}},
	{"move", simShort, simBounds{shards: 2, simBudget: simBudget{moves: 1}}},
	{"claimed unbind", simShort, simBounds{shards: 1, claimed: true, simBudget: simBudget{writes: 1, bindings: 1}}},
	{"unbind with a failed watch", simShort, simBounds{shards: 1, simBudget: simBudget{bindings: 1, outages: 1}}},
	{"missed unbind in a partition", simShort, simBounds{shards: 1, partial: true, claimed: true, simBudget: simBudget{bindings: 1, relists: 1}}},
	{"rebind", simShort, simBounds{shards: 1, simBudget: simBudget{writes: 1, bindings: 2}}},
	{"rebind with an own write", simShort, simBounds{shards: 1, simBudget: simBudget{ownWrites: 1, bindings: 2}}},
	{"claimed rebind", simShort, simBounds{shards: 1, claimed: true, simBudget: simBudget{writes: 1, bindings: 2}}},
	{"claimed rebind with other informers", simShort, simBounds{shards: 1, claimed: true, simBudget: simBudget{bindings: 2, others: 1}}},
	{"reject and accept", simShort, simBounds{shards: 1, claimed: true, simBudget: simBudget{claims: 2}}},
	{"leave", simShort, simBounds{shards: 1, outside: true, simBudget: simBudget{moves: 1, writes: 1}}},
	{"leave a partition", simShort, simBounds{shards: 1, outside: true, partial: true, simBudget: simBudget{moves: 1, others: 1}}},
	{"start and leave", simShort, simBounds{shards: 1, outside: true, partial: true, cold: true, simBudget: simBudget{moves: 1, others: 1}}},
	{"restore and leave", simShort, simBounds{shards: 1, outside: true, partial: true, simBudget: simBudget{moves: 1, writes: 1, restores: 1}}},

	{"move and write", simNormal, simBounds{shards: 2, simBudget: simBudget{moves: 1, writes: 1}}},
	{"move and relist", simNormal, simBounds{shards: 2, simBudget: simBudget{moves: 1, relists: 1}}},
	{"move and own write", simNormal, simBounds{shards: 2, simBudget: simBudget{moves: 1, ownWrites: 1}}},
	{"move and unbind", simNormal, simBounds{shards: 2, simBudget: simBudget{moves: 1, bindings: 1}}},
	{"move and unbind in a partition", simNormal, simBounds{shards: 2, partial: true, simBudget: simBudget{moves: 1, bindings: 1}}},
	{"move and claimed unbind", simNormal, simBounds{shards: 2, claimed: true, simBudget: simBudget{moves: 1, bindings: 1}}},
	{"start and move", simNormal, simBounds{shards: 2, cold: true, simBudget: simBudget{moves: 1}}},
	{"start, leave and return", simNormal, simBounds{shards: 1, outside: true, cold: true, simBudget: simBudget{moves: 2}}},
	{"rebind and relist", simNormal, simBounds{shards: 1, simBudget: simBudget{writes: 1, bindings: 2, relists: 1}}},
	{"reject, accept and write", simNormal, simBounds{shards: 1, claimed: true, simBudget: simBudget{writes: 1, claims: 2}}},
	{"reject and accept with other informers", simNormal, simBounds{shards: 1, claimed: true, simBudget: simBudget{claims: 2, others: 1}}},
	{"move among three", simNormal, simBounds{shards: 3, simBudget: simBudget{moves: 1}}},

	{"move back and write", simLarge, simBounds{shards: 2, simBudget: simBudget{moves: 2, writes: 1}}},
	{"move back and unbind", simLarge, simBounds{shards: 2, simBudget: simBudget{moves: 2, bindings: 1}}},
	{"move back and own write", simLarge, simBounds{shards: 2, simBudget: simBudget{moves: 2, ownWrites: 1}}},
	{"move back and relist", simLarge, simBounds{shards: 2, simBudget: simBudget{moves: 2, relists: 1}}},
	{"move and own write with other informers", simLarge, simBounds{shards: 2, simBudget: simBudget{moves: 1, ownWrites: 1, others: 1}}},
	{"start, move and write", simLarge, simBounds{shards: 2, cold: true, simBudget: simBudget{moves: 1, writes: 1}}},
	{"start, move and unbind", simLarge, simBounds{shards: 2, cold: true, simBudget: simBudget{moves: 1, bindings: 1}}},
	{"start, move and unbind in a partition", simLarge, simBounds{shards: 2, partial: true, cold: true, simBudget: simBudget{moves: 1, bindings: 1}}},
	{"move and rebind", simLarge, simBounds{shards: 2, simBudget: simBudget{moves: 1, writes: 1, bindings: 2}}},
	{"move and claimed rebind", simLarge, simBounds{shards: 2, claimed: true, simBudget: simBudget{moves: 1, bindings: 2}}},
	{"move and unbind with a failed watch", simLarge, simBounds{shards: 2, simBudget: simBudget{moves: 1, bindings: 1, outages: 1}}},
	{"move, unbind and relist", simLarge, simBounds{shards: 2, simBudget: simBudget{moves: 1, bindings: 1, relists: 1}}},
	{"move, reject and accept", simLarge, simBounds{shards: 2, claimed: true, simBudget: simBudget{moves: 1, claims: 2}}},
	{"move, touch and restore", simLarge, simBounds{shards: 2, simBudget: simBudget{moves: 1, touches: 1, restores: 1, others: 1}}},
	{"reject, accept and unbind", simLarge, simBounds{shards: 1, claimed: true, simBudget: simBudget{bindings: 1, claims: 2}}},
	{"reject, accept and relist", simLarge, simBounds{shards: 1, claimed: true, simBudget: simBudget{writes: 1, claims: 2, relists: 1}}},
	{"start, reject and accept", simLarge, simBounds{shards: 1, claimed: true, cold: true, simBudget: simBudget{writes: 1, claims: 2}}},
	{"reject, accept and leave", simLarge, simBounds{shards: 1, outside: true, partial: true, claimed: true, simBudget: simBudget{moves: 1, claims: 2, others: 1}}},
	{"unbind twice", simLarge, simBounds{shards: 1, simBudget: simBudget{writes: 1, bindings: 3, relists: 1, others: 1}}},
	{"claimed rebind outside", simLarge, simBounds{shards: 1, outside: true, partial: true, claimed: true, simBudget: simBudget{moves: 2, bindings: 2}}},
	{"leave, return and relist", simLarge, simBounds{shards: 1, outside: true, simBudget: simBudget{moves: 2, writes: 1, relists: 1}}},
	{"move back and own create", simLarge, simBounds{shards: 2, empty: true, simBudget: simBudget{moves: 2, ownWrites: 1}}},
	{"move, own create and leave", simLarge, simBounds{shards: 2, outside: true, empty: true, simBudget: simBudget{moves: 2, ownWrites: 1}}},
	{"move, rebind and leave", simLarge, simBounds{shards: 2, outside: true, empty: true, simBudget: simBudget{moves: 2, bindings: 2}}},
	{"move, leave and relist", simLarge, simBounds{shards: 2, outside: true, simBudget: simBudget{moves: 2, relists: 1}}},
	{"two moves among three", simLarge, simBounds{shards: 3, simBudget: simBudget{moves: 2}}},
}

func TestPromisesHoldInEveryOrder(t *testing.T) {
	if *simLargeFlag {
		defer debug.SetMemoryLimit(debug.SetMemoryLimit(3 << 30))
	}
	for _, scenario := range simScenarios {
		if scenario.size > simSizeOfRun() {
			continue
		}
		t.Run(scenario.name, func(t *testing.T) {
			if scenario.size != simLarge { // Two large worlds at once would need too much memory.
				t.Parallel()
			}
			scenario.bounds.logic = simRealLogic()
			search := newSimSearch(&scenario.bounds)
			if counterexample := search.run(); counterexample != "" {
				t.Fatal(counterexample)
			}
			t.Logf("%d states", len(search.steps))
		})
	}
}

// With -v, this prints why each part is there.
func TestLeavingOutAnyPartBreaksAPromise(t *testing.T) {
	for _, mutant := range append(simRuleMutants(), simConditionMutants()...) {
		if mutant.scenario == simSpare {
			continue
		}
		t.Run(mutant.name, func(t *testing.T) {
			t.Parallel()
			i := slices.IndexFunc(simScenarios, func(s simScenario) bool { return s.name == mutant.scenario })
			if i < 0 {
				t.Fatalf("no scenario is named %q: name the one that needs this part", mutant.scenario)
			}
			scenario := simScenarios[i]
			if scenario.size > simShort && simSizeOfRun() == simShort {
				t.Skip("its world is too large for a short run")
			}
			scenario.bounds.logic = simRealLogic()
			mutant.apply(&scenario.bounds.logic)
			counterexample := newSimSearch(&scenario.bounds).run()
			if counterexample == "" {
				t.Fatalf("all promises hold in %q without it: the world lacks an event, or the part is needless", scenario.name)
			}
			t.Log(counterexample)
		})
	}
}
