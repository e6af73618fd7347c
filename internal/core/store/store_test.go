package store_test

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
)

// numbered is an object of the tests.
type numbered struct {
	key string
	n   int
}

func (o numbered) Key() string { return o.key }

// digits gives an object no value, one, two, or the same one twice.
func digits(obj numbered) []string {
	return []string{fmt.Sprint(obj.n % 2), fmt.Sprint(obj.n % 3)}[:obj.n%5%3]
}

func sameSet[T cmp.Ordered](t *testing.T, what string, got, want []T) {
	t.Helper()
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func texts(items []numbered) (all []string) {
	for _, item := range items {
		all = append(all, fmt.Sprint(item))
	}
	return all
}

// checkScope compares every read of a scope with the objects that are in it.
func checkScope(t *testing.T, s *store.Store[numbered], scope store.Scope, want map[string]numbered, indexes []*store.Index[numbered]) {
	var items []string
	byValue := map[string][]string{}
	for _, obj := range want {
		item := fmt.Sprint(obj)
		items = append(items, item)
		for _, value := range slices.Compact(digits(obj)) {
			byValue[value] = append(byValue[value], item)
		}
	}
	sameSet(t, "List", texts(s.List(scope)), items)
	for _, ix := range indexes {
		sameSet(t, "Values", ix.Values(scope), slices.Collect(maps.Keys(byValue)))
		for _, value := range []string{"0", "1", "2"} {
			sameSet(t, "Find", texts(ix.Find(scope, value)), byValue[value])
		}
	}
}

func TestRandomOperationsMatchAPlainMap(t *testing.T) {
	var s store.Store[numbered]
	var indexes []*store.Index[numbered]
	plain, r := map[string]numbered{}, rand.New(rand.NewPCG(1, 1))
	pick := func(from ...string) string { return from[r.IntN(len(from))] }
	for n := range 3000 {
		if n%1000 == 100 {
			indexes = append(indexes, addIndex(&s, digits))
		}
		cluster, namespace, name := pick("", "alpha", "beta"), pick("", "ns"), pick("x", "y")
		key := keys.Join(cluster, namespace, name)
		want, had := plain[key]
		if got, ok := s.Get(cluster, namespace, name); got != want || ok != had {
			t.Errorf("Get gave %v, %t; want %v, %t", got, ok, want, had)
		}
		if r.IntN(2) == 0 {
			s.Delete(key)
			delete(plain, key)
		} else {
			if existed := s.Put(numbered{key, n}); existed != had {
				t.Errorf("Put gave %t, want %t", existed, had)
			}
			plain[key] = numbered{key, n}
		}

		part := maps.Clone(plain)
		checkScope(t, &s, store.Scope{}, part, indexes)
		maps.DeleteFunc(part, func(key string, _ numbered) bool { return keys.Cluster(key) != cluster })
		checkScope(t, &s, store.InCluster(cluster), part, indexes)
		maps.DeleteFunc(part, func(key string, _ numbered) bool { _, in, _ := keys.Split(key); return in != namespace })
		checkScope(t, &s, store.InNamespace(cluster, namespace), part, indexes)
		if t.Failed() {
			t.Fatalf("that was operation %d, on %q", n, key)
		}
	}
}

func TestAnIndexFunctionMayReadTheStore(t *testing.T) {
	var s store.Store[numbered]
	s.Put(numbered{"alpha|x", 1})
	calls := 0
	addIndex(&s, func(numbered) []string {
		calls += len(s.List(store.Scope{}))
		return nil
	})
	s.Put(numbered{"alpha|x", 2})
	s.Delete("alpha|x")
	if calls == 0 {
		t.Error("the function never saw the store")
	}
}

func TestAReadNeverSeesHalfAWrite(t *testing.T) {
	var s store.Store[numbered]
	parity := addIndex(&s, func(obj numbered) []string { return []string{"any", fmt.Sprint(obj.n % 2)} })
	s.Put(numbered{"alpha|x", 0})
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		for n := range 20_000 {
			s.Put(numbered{"alpha|x", n})
		}
	})
	for range 20_000 {
		items := parity.Find(store.Scope{}, "any")
		if values := parity.Values(store.Scope{}); len(items) != 1 || len(values) != 2 {
			t.Fatalf("the index has the items %v and the values %v", items, values)
		}
	}
}

func addIndex(s *store.Store[numbered], values func(numbered) []string) *store.Index[numbered] {
	ix := s.AddIndex(values)
	for _, obj := range s.List(store.Scope{}) {
		ix.File(obj, values(obj))
	}
	return ix
}

func TestASmallNamespaceFindsItsMatchesAmongMany(t *testing.T) {
	var s store.Store[numbered]
	parity := addIndex(&s, func(obj numbered) []string { return []string{fmt.Sprint(obj.n % 2)} })
	for n := range 100 {
		s.Put(numbered{fmt.Sprint("alpha|large/", n), n})
	}
	s.Put(numbered{"alpha|small/odd", 1})
	s.Put(numbered{"alpha|small/even", 2})
	if got := parity.Find(store.InNamespace("alpha", "small"), "1"); !slices.Equal(got, []numbered{{"alpha|small/odd", 1}}) {
		t.Errorf("got %v", got)
	}
}
