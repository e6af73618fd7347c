package wakeup_test

import (
	"testing"

	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
)

func TestASignalIsSentOnlyForItsKeyAndUntilItIsRemoved(t *testing.T) {
	var set wakeup.Set
	a, b := wakeup.NewSignal(), wakeup.NewSignal()
	removeA := set.Add("a", a)
	set.Add("b", b)
	set.Wake("a")
	set.Wake("a")
	if len(a) != 1 || len(b) != 0 {
		t.Fatalf("after a's key, a has %d wake-ups and b %d", len(a), len(b))
	}
	<-a
	removeA()
	if set.WakeAll(); len(a) != 0 || len(b) != 1 {
		t.Errorf("after a's removal, a has %d wake-ups and b %d", len(a), len(b))
	}
}
