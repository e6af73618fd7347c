package differential_test

import (
	"testing"
	"testing/synctest"
	"time"
)

// heavyRequests runs a stream for an hour, and cuts its watch as each fault begins. It counts the requests after the
// first sync, and those among them that ask for all objects.
func heavyRequests(t *testing.T, faults ...fault) (heavy, all int) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, faults)
		s.startStream(t)
		for _, f := range faults {
			time.AfterFunc(f.From, func() { s.shard.Cut() })
		}
		time.Sleep(time.Second)
		s.kcp.ForgetRequests()
		time.Sleep(time.Hour)
		for _, r := range s.kcp.Requests() {
			if all++; kindOf(r.Query)&(watchList|unpagedList) != 0 {
				heavy++
			}
		}
	})
	return heavy, all
}

func TestAFailingServerGetsFewHeavyRequests(t *testing.T) {
	const slow504 = 29
	for name, c := range map[string]struct {
		leastRequests int
		faults        []fault
	}{
		"it has hung before": {100, []fault{
			{Name: "never answer", Hits: anyRequest, From: time.Minute, For: 6 * time.Minute},
			{Name: "reset", Hits: anyRequest, From: 7 * time.Minute},
		}},
		"it refuses slowly": {90, []fault{{Name: "fail", Variant: slow504, Hits: anyRequest, From: time.Minute}}},
	} {
		if heavy, all := heavyRequests(t, c.faults...); all < c.leastRequests || heavy > all/6 {
			t.Errorf("%s: %d of %d requests ask for all objects", name, heavy, all)
		}
	}
}

func TestShortOutagesDoNotAddUpToAHeavyRequest(t *testing.T) {
	var outages []fault
	for n := range 7 {
		outages = append(outages, fault{Name: "reset", Hits: anyRequest, From: time.Duration(n+1) * time.Minute, For: 30 * time.Second})
	}
	if heavy, all := heavyRequests(t, outages...); all < 3*len(outages) || heavy > 0 {
		t.Errorf("%d of %d requests ask for all objects", heavy, all)
	}
}
