package shrink_test

import (
	"maps"
	"reflect"
	"slices"
	"testing"

	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
)

func TestAMassDeleteCopiesTheRestAFewTimesAndALoopSkipsWhatWent(t *testing.T) {
	var m shrink.Map[int, int]
	for n := range 10_000 {
		m.Put(n, n)
	}
	visits, copies := 0, 0
	for range m.Keys() {
		if visits++; visits > 1 {
			continue
		}
		for n := 3; n < 10_000; n++ {
			before := reflect.ValueOf(m.M).UnsafePointer()
			if m.Delete(n); reflect.ValueOf(m.M).UnsafePointer() != before {
				copies++
			}
		}
	}
	if left := slices.Sorted(maps.Values(m.M)); !slices.Equal(left, []int{0, 1, 2}) || visits > 4 || copies != 3 {
		t.Errorf("%v are left, after %d visits and %d copies", left, visits, copies)
	}
}
