package store_test

import (
	"fmt"
	"sync"
	"testing"

	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
)

const many = 5000

func largeStore() *store.Store[int] {
	s := new(store.Store[int])
	s.AddIndex("all", func(int) []string { return []string{"x", "x"} }).Fill(func(func(store.Item[int]) bool) {}, nil)
	for n := range many {
		s.Put(keys.Join("large", "ns", fmt.Sprint(n)), n)
	}
	return s
}

func TestOtherClustersAreWrittenDuringALongRead(t *testing.T) {
	s := largeStore()
	var write sync.Once
	list := store.ListAs(s, store.InCluster("large"), func(n int) int {
		// If it had to wait for the read, it would wait for good.
		write.Do(func() { s.Put(keys.Join("small", "ns", "a"), 1) })
		return n
	})
	if _, written := s.Get("small", "ns", "a"); !written || len(list) != many {
		t.Errorf("written is %t, and the list has %d objects", written, len(list))
	}
}

func TestALongReadDoesNotWaitForAnother(t *testing.T) {
	s, inner := largeStore(), 0
	var read sync.Once
	store.ListAs(s, store.Scope{}, func(n int) int {
		read.Do(func() { inner = len(s.List(store.InCluster("large"))) })
		return n
	})
	if inner != many {
		t.Errorf("the list has %d objects", inner)
	}
}

func TestALongReadSeesOneMoment(t *testing.T) {
	s := largeStore()
	var all sync.WaitGroup
	defer all.Wait()
	all.Go(func() {
		for n := range 2000 {
			s.Put(keys.Join("large", "ns", fmt.Sprint(many+n)), n)
			s.Delete(keys.Join("large", "ns", fmt.Sprint(n)))
		}
	})
	all.Go(func() {
		for n := range 2000 {
			s.Put(keys.Join("small", "ns", "a"), n)
			s.Delete(keys.Join("small", "ns", "a"))
		}
	})
	for _, scope := range []store.Scope{store.InCluster("large"), store.InNamespace("large", "ns")} {
		all.Go(func() {
			for range 20 {
				indexed, _ := s.ByIndex(scope, "all", "x")
				for _, size := range []int{len(indexed), len(s.Items(scope)), len(s.List(scope))} {
					if size != many && size != many+1 {
						t.Errorf("a read of %v has %d objects", scope, size)
					}
				}
			}
		})
	}
}
