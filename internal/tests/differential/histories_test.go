package differential_test

import (
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shardwatch/shardwatch/fake"
)

// This file has fixed histories that random faults find only rarely.

// expectRecovery wants the stream to become equal to the server, without too many requests.
func expectRecovery(t *testing.T, faults []fault, changes []change) {
	synctest.Test(t, func(t *testing.T) {
		if r := run(t, faults, changes); !r.ours || r.tooFast {
			t.Errorf("equal %t, too fast %t; the last status is %s", r.ours, r.tooFast, r.statuses[len(r.statuses)-1])
		}
	})
}

// expectStale is for a history in which only the reflector becomes equal to the server. It wants the stream to say that it is stale.
func expectStale(t *testing.T, faults []fault, changes []change) {
	synctest.Test(t, func(t *testing.T) {
		r := run(t, faults, changes)
		if r.ours || !r.theirs || !r.troubled || r.tooFast {
			t.Errorf("got %+v", r)
		}
		for _, status := range r.statuses[1:] {
			if !strings.Contains(status, " Stale ") {
				t.Errorf("after the first sync, got the status %s", status)
			}
		}
	})
}

func TestTheLastSnapshotOfAServerIsLuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := run(t, []fault{
			{Name: "answer slowly", Hits: watchList, Variant: 2},
			{Name: "never answer", Hits: anyList},
			{Name: "close silently", Hits: watchList, From: time.Minute},
		}, nil)
		if r.ours || !r.theirs || !r.lucky || !r.troubled {
			t.Errorf("got %+v", r)
		}
	})
}

// A moving workspace's deletes share one version, so the stream resumes from the version before a delete. If that has expired,
// only a snapshot shows that no delete is missing. The reflector takes the risk, and resumes from the delete's own version.
func TestTheStreamStaysStaleRatherThanRiskMissingADelete(t *testing.T) {
	expectStale(t, []fault{
		{Name: "never answer", Hits: watchList, From: time.Second},
		{Name: "expire", Hits: anyList, From: time.Second},
	}, []change{{"write", 0, time.Second}, {Action: "compact"}, {"delete", 2, time.Second}, {Action: "close"}})
}

// The reflector waits two minutes for the response that says its version has expired, and still gets a snapshot.
// The stream first gives up on several requests, and by then the server gives no more snapshots.
func TestASlowExpiryCanComeAfterTheLastSnapshot(t *testing.T) {
	expectStale(t, []fault{
		{Name: "answer slowly", Variant: 3, Hits: anyRequest &^ watchList},
		{Name: "drop events", Variant: 2, Hits: watchList, From: 6 * time.Minute},
		{Name: "fail", Variant: 2, Hits: anyList, From: 6 * time.Minute},
	}, []change{{"write", 0, 20 * time.Second}, {Action: "cut"}, {"write", 3, time.Second}, {Action: "compact"}})
}

// A proxy holds back an event until its watch ends. The reflector waits for that. The stream replaces the watch, which it cannot
// tell from a dead one, and by then the version has expired.
func TestAnEventInAProxysBufferCanExpireAfterTheLastSnapshot(t *testing.T) {
	expectStale(t, []fault{
		{Name: "buffer", Variant: 5, Hits: resumedWatch},
		{Name: "expire", Hits: watchList | anyList, From: time.Second},
	}, []change{{"write", 0, 20 * time.Second}, {"close", 0, 20 * time.Second}, {"write", 0, time.Second}, {Action: "compact"}})
}

func TestRequestsThatHangLeaveASlowWatchListItsTurn(t *testing.T) {
	for _, watchFault := range []string{"never answer", "reset"} {
		for variant, delay := range []string{"3s", "15s", "59s", "2m"} {
			t.Run(watchFault+", "+delay, func(t *testing.T) {
				expectRecovery(t, []fault{
					{Name: watchFault, Hits: resumedWatch, From: time.Minute},
					{Name: "never answer", Hits: anyList, From: time.Minute},
					{Name: "answer slowly", Variant: variant, Hits: watchList, From: time.Minute},
				}, []change{{"write", 0, 2 * time.Minute}, {Action: "cut"}})
			})
		}
	}
}

func TestWithNoSnapshotTheOldWatchStillAllowsForABuffer(t *testing.T) {
	const bookmarks, largeBuffer = 1, 29
	expectRecovery(t, []fault{
		{Name: "never answer", Hits: anyList, From: 6 * time.Minute},
		{Name: "drop events", Variant: bookmarks, Hits: anyWatch, From: 6 * time.Minute},
		{Name: "buffer", Variant: largeBuffer, Hits: anyRequest &^ unpagedList},
	}, []change{
		{"compact", 0, time.Second}, {"write", 0, time.Second}, {"compact", 0, 2 * time.Minute}, {"write", 1, 0},
		{"cut", 0, time.Second}, {"close", 0, 20 * time.Second}, {"compact", 0, 0}, {"delete", 3, time.Second},
	})
}

// No watch can confirm the 404 here. So the stream must not wait for one, although that might outlast a gateway's trouble.
func TestARemovedResourceIsNoticedWhereOnlyListsAreAllowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const forbidden, notFound = 2, 3
		r := run(t, []fault{
			{Name: "fail", Variant: notFound, Hits: anyList, From: 5 * time.Minute},
			{Name: "fail", Variant: forbidden, Hits: anyWatch},
		}, nil)
		if !slices.ContainsFunc(r.statuses, func(s string) bool { return strings.HasPrefix(s, "5m") && strings.Contains(s, " Unserved ") }) {
			t.Errorf("it was not Unserved within a minute; the last status is %s", r.statuses[len(r.statuses)-1])
		}
	})
}

// A server that was restored from a backup accepts the old watch and stays silent. Only a prompt probe can tell.
func TestTheWatchBetweenFailedSnapshotsIsProbedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, nil)
		s.startStream(t)
		time.Sleep(time.Minute)

		// Only probes work, until the stream has tried its last kind of snapshot.
		var isBack atomic.Bool
		s.shard.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if isBack.Load() || r.URL.Query().Get("limit") == "1" {
				next.ServeHTTP(w, r)
				return
			}
			isBack.Store(kindOf(r.URL.Query()) == unpagedList)
			http.Error(w, "not ready", http.StatusServiceUnavailable)
		})
		s.shard.Cut()
		time.Sleep(5 * time.Minute)

		requests := s.kcp.Requests()
		requests = requests[slices.IndexFunc(requests, func(r fake.Request) bool { return kindOf(r.Query) == unpagedList })+1:]
		watch, probe := requests[0], requests[1]
		if delay := probe.Time.Sub(watch.Time); kindOf(watch.Query) != resumedWatch || kindOf(probe.Query) != firstPage || delay > 2*time.Second {
			t.Errorf("got %v, and after %v %v", watch.Query, delay, probe.Query)
		}
	})
}

// Each watch ends on time and repeats the delete, but a proxy loses all that follows it.
func TestARepeatedDeleteDoesNotShowThatAWatchWorks(t *testing.T) {
	const largeWithHeaders, silently = 4, 1
	expectRecovery(t, []fault{
		{Name: "buffer", Variant: largeWithHeaders, Hits: anyWatch, From: time.Minute},
		{Name: "fail at an update", Variant: silently, Hits: resumedWatch},
	}, []change{{"write", 4, time.Second}, {"delete", 1, 2 * time.Minute}, {Action: "cut"}})
}

// Random faults seldom bring these pairs together.
func TestA404ForSomeRequestsLeavesTheOthersTheirTurn(t *testing.T) {
	const notFound, pages = 3, firstPage | laterPage
	for name, faults := range map[string][]fault{
		"only a list without pages works": {
			{Name: "fail", Variant: notFound, Hits: anyRequest &^ unpagedList, From: time.Minute},
			{Name: "send a login page", Hits: watchList, From: time.Minute},
		},
		"only a slow WatchList works": {
			{Name: "fail", Variant: notFound, Hits: anyList},
			{Name: "pause before each event", Variant: 1, Hits: watchList},
		},
		"only a silent watch works": {
			{Name: "fail", Variant: notFound, Hits: anyList, From: time.Minute},
			{Name: "reset", Hits: watchList, From: time.Minute},
			{Name: "drop events", Variant: 1, Hits: anyWatch, From: time.Minute},
		},
		"only a slow watch works": {
			{Name: "fail", Variant: notFound, Hits: anyList, From: time.Second},
			{Name: "answer slowly", Variant: 2, Hits: anyWatch, From: time.Minute},
			{Name: "never answer", Hits: watchList, From: time.Minute},
		},
		"only a slow list without pages works": {
			{Name: "fail", Variant: notFound, Hits: anyRequest &^ unpagedList, From: time.Second},
			{Name: "answer slowly", Variant: 2, Hits: anyList, From: time.Minute},
		},
		"only a WatchList works, which was given up before": {
			{Name: "fail", Variant: notFound, Hits: anyList, From: time.Minute},
			{Name: "fail at an update", Variant: 1, Hits: resumedWatch},
			{Name: "buffer", Variant: 3, Hits: watchList},
		},
		"no watch works": {
			{Name: "fail", Variant: notFound, Hits: pages, From: time.Minute},
			{Name: "close silently", Hits: anyWatch, From: time.Minute},
		},
	} {
		t.Run(name, func(t *testing.T) { expectRecovery(t, faults, nil) })
	}
}
