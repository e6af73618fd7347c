package shardset_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/sourcectx"
	"github.com/shardwatch/shardwatch/roundtripper"
)

// newSet returns a set, which sends no request by itself, and its last state.
func newSet(t *testing.T, grace time.Duration) (*shardset.Set, func() shardset.State) {
	return newSetWith(t, grace, shardset.Vacant)
}

// newSetWith is newSet where every shard that is left out has one occupancy.
func newSetWith(t *testing.T, grace time.Duration, occupancy shardset.Occupancy) (*shardset.Set, func() shardset.State) {
	pool, err := roundtripper.NewPool(&rest.Config{Host: "https://kcp.invalid"})
	if err != nil {
		t.Fatal(err)
	}
	last := make(chan shardset.State, 1)
	last <- shardset.State{}
	set := shardset.NewSet(t.Context(), shardset.Config{
		Pool: pool, Grace: grace, Source: new(sourcectx.Info),
		Occupancy: func(*shardset.Shard) shardset.Occupancy { return occupancy },
		OnChange:  func(s shardset.State) { <-last; last <- s },
	})
	t.Cleanup(func() { set.Close(); pool.Close() })
	return set, func() shardset.State {
		synctest.Wait()
		s := <-last
		last <- s
		return s
	}
}

func urls(list ...string) (endpoints []shards.Endpoint) {
	for _, url := range list {
		endpoints = append(endpoints, shards.Endpoint{URL: "https://" + url})
	}
	return endpoints
}

func describe(s shardset.State) string {
	var names []string
	for _, shard := range s.Shards {
		names = append(names, shard.Name+map[bool]string{true: " (left out)"}[shard.LeftOut()])
	}
	return fmt.Sprintf("%d named: %s", s.Named, strings.Join(names, ", "))
}

func equal[V any](t *testing.T, got, want V) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

func TestAShardThatIsLeftOutIsRemovedOnlyAfterTheGrace(t *testing.T) {
	for given, linger := range map[time.Duration]time.Duration{0: 5 * time.Second, time.Minute: time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			set, state := newSet(t, given)
			set.Report(urls("a", "b"), nil)
			b := state().Shards[1]
			link := b.Link()
			for range 3 {
				set.Report(urls("a", "b"), nil)
				set.Report(urls("a"), nil)
				time.Sleep(linger - 2)
				set.Report(urls("a"), nil) // This does not start the time again.
				time.Sleep(time.Nanosecond)
				equal(t, describe(state()), "1 named: a, b (left out)")
			}
			equal(t, b.Link() == link && link.Context().Err() == nil, true)
			time.Sleep(time.Nanosecond)
			equal(t, describe(state()), "1 named: a")
			equal(t, b.Removed() && link.Context().Err() != nil, true)

			set.Report(urls("a", "b"), nil)
			equal(t, state().Shards[1] != b, true)
		})
	}
}

func TestAShardThatIsLeftOutStaysWhileItMayHaveWorkspaces(t *testing.T) {
	for name, test := range map[string]struct {
		occupancy   shardset.Occupancy
		sourceFails bool
		after       time.Duration
		want        string
	}{
		"it has workspaces":       {shardset.Occupied, false, time.Hour, "1 named: a, b (left out)"},
		"silent for nine minutes": {shardset.Silent, false, 9 * time.Minute, "1 named: a, b (left out)"},
		"silent for eleven":       {shardset.Silent, false, 11 * time.Minute, "1 named: a"},
		"the source fails":        {shardset.Silent, true, time.Hour, "1 named: a, b (left out)"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				set, state := newSetWith(t, 30*time.Second, test.occupancy)
				set.Report(urls("a", "b"), nil)
				set.Report(urls("a"), nil)
				if test.sourceFails {
					set.Report(nil, errors.New("down"))
				}
				time.Sleep(test.after)
				equal(t, describe(state()), test.want)
			})
		})
	}
}

func TestAFailureOrABadAnswerChangesNoShard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set, state := newSet(t, 0)
		set.Report(nil, errors.New("red \x1b"))
		equal(t, state().Err.Error(), `red \x1b`)
		set.Report(urls("a"), nil)
		set.Report([]shards.Endpoint{{Name: "x", URL: "https://b"}, {Name: "x", URL: "https://c"}}, nil)
		time.Sleep(time.Hour)
		equal(t, state().Err.Error(), `two endpoints are named "x"`)
		equal(t, describe(state()), "1 named: a")
	})
}

func TestANamedShardKeepsItsIdentityWhenItsURLChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set, state := newSet(t, 0)
		set.Report([]shards.Endpoint{{Name: "x", URL: "https://a"}}, nil)
		shard := state().Shards[0]
		old := shard.Link()
		set.Report([]shards.Endpoint{{Name: "x", URL: "https://b"}}, nil)
		equal(t, state().Shards[0] == shard && old.Context().Err() != nil, true)
		equal(t, shard.Link().URL, "https://b")
	})
}

func TestAURLTellsWhatItServes(t *testing.T) {
	export := shardset.Service{Kind: shardset.Export, ExportCluster: "c1", ExportName: "widgets"}
	for url, want := range map[string]shardset.Service{
		"a:6443":                                {},
		"a/prefix":                              {},
		"a/services/apiexport/c1/widgets":       export,
		"a/x/services/apiexport/c1/widgets/":    export,
		"a/services/initializingworkspaces/c:t": {Kind: shardset.Lifecycle},
		"a/services/terminatingworkspaces/c:t":  {Kind: shardset.Lifecycle},
		"a/services/cache/shards/*":             {Kind: shardset.Other},
	} {
		synctest.Test(t, func(t *testing.T) {
			set, state := newSet(t, 0)
			set.Report(urls(url), nil)
			equal(t, state().Shards[0].Link().Service, want)
		})
	}
	for to, want := range map[[2]string]bool{{"c1", "widgets"}: true, {"", "widgets"}: true, {"c2", "widgets"}: false, {"c1", "gadgets"}: false} {
		binding := new(apisv1alpha2.APIBinding)
		binding.Status.APIExportClusterName, binding.Spec.Reference.Export = to[0], &apisv1alpha2.ExportBindingReference{Name: to[1]}
		equal(t, export.Owns(binding), want)
	}
}
