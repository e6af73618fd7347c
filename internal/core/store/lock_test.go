package store_test

import (
	"fmt"
	"sync"
	"testing"

	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
)

const many = 5000

func largeStore() *store.Store[numbered] {
	s := new(store.Store[numbered])
	for n := range many {
		s.Put(numbered{keys.Join("large", "ns", fmt.Sprint(n)), n})
	}
	return s
}

func TestOtherClustersAreWrittenDuringALongRead(t *testing.T) {
	s, size := largeStore(), 0
	s.DuringRead(store.InCluster("large"), func(found int) {
		size = found
		s.Put(numbered{"small|ns/a", 1}) // If it had to wait for the read, it would wait for good.
	})
	if _, written := s.Get("small", "ns", "a"); !written || size != many {
		t.Errorf("written is %t, and the list has %d objects", written, size)
	}
}

func TestALongReadDoesNotWaitForAnother(t *testing.T) {
	s, inner := largeStore(), 0
	s.DuringRead(store.Scope{}, func(int) { inner = len(s.List(store.InCluster("large"))) })
	if inner != many {
		t.Errorf("the list has %d objects", inner)
	}
}

func TestALongReadSeesOneMoment(t *testing.T) {
	s := largeStore()
	ix := addIndex(s, func(numbered) []string { return []string{"x", "x"} })
	var all sync.WaitGroup
	defer all.Wait()
	all.Go(func() {
		for n := range 2000 {
			s.Put(numbered{keys.Join("large", "ns", fmt.Sprint(many+n)), n})
			s.Delete(keys.Join("large", "ns", fmt.Sprint(n)))
		}
	})
	all.Go(func() {
		for n := range 2000 {
			s.Put(numbered{keys.Join("small", "ns", "a"), n})
			s.Delete(keys.Join("small", "ns", "a"))
		}
	})
	for _, scope := range []store.Scope{store.InCluster("large"), store.InNamespace("large", "ns")} {
		all.Go(func() {
			for range 20 {
				for _, size := range []int{len(ix.Find(scope, "x")), len(s.List(scope))} {
					if size != many && size != many+1 {
						t.Errorf("a read of %v has %d objects", scope, size)
					}
				}
			}
		})
	}
}
