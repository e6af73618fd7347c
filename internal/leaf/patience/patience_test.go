package patience_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/shardwatch/shardwatch/internal/leaf/patience"
)

func TestItGrowsUpToTheMostAndShrinksToFitTheAnswers(t *testing.T) {
	timeout := patience.New(16, 60)
	var got []time.Duration
	for range 4 {
		waited := timeout.Get()
		timeout.Expired(waited)
		timeout.Expired(waited)
		got = append(got, timeout.Get())
	}
	for _, waited := range []time.Duration{50, 15, 40, 1} {
		timeout.Answered(waited)
		got = append(got, timeout.Get())
	}
	if want := []time.Duration{24, 36, 54, 60, 60, 45, 45, 16}; !slices.Equal(got, want) {
		t.Errorf("got %d, want %d", got, want)
	}
}

func TestALeastAboveTheMostStays(t *testing.T) {
	timeout := patience.New(math.MaxInt64, time.Minute)
	if timeout.Expired(timeout.Get()); timeout.Get() != math.MaxInt64 {
		t.Errorf("got %v", timeout.Get())
	}
}
