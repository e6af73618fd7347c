package weigh_test

import (
	"testing"
	"time"

	"github.com/shardwatch/shardwatch/internal/leaf/weigh"
)

func TestValueCountsWhatIsPointedTo(t *testing.T) {
	type object struct {
		name  string
		data  []byte
		next  *int64
		since time.Time
	}
	if got := weigh.Value(object{"abc", make([]byte, 1, 100), new(int64), time.Now()}); got != 3+100+8 {
		t.Errorf("got %d", got)
	}
	type ring struct{ next *ring }
	cycle := new(ring)
	if cycle.next = cycle; weigh.Value(cycle) > 1000 {
		t.Errorf("a cycle weighs %d", weigh.Value(cycle))
	}
}

func TestTheAverageFollowsRecentObjectsAndWeighsFew(t *testing.T) {
	var average weigh.Average
	weighed := 0
	for n := range 100_000 {
		average.Offer(func() int { weighed++; return 100 + 900*min(n/1000, 1) })
	}
	if got := average.Times(10); got < 9900 || got > 10_000 || weighed > 2000 {
		t.Errorf("ten weigh %d, after %d were weighed", got, weighed)
	}
}
