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

// digits gives an object no value, one, two, or the same one twice.
func digits(obj int) []string {
	return []string{fmt.Sprint(obj % 2), fmt.Sprint(obj % 3)}[:obj%5%3]
}

func sameSet[T cmp.Ordered](t *testing.T, what string, got, want []T) {
	t.Helper()
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func texts(items []store.Item[int]) (all []string) {
	for _, item := range items {
		all = append(all, fmt.Sprint(item))
	}
	return all
}

// checkScope compares every read of a scope with the objects that are in it.
func checkScope(t *testing.T, s *store.Store[int], scope store.Scope, want map[string]int, indexes []string) {
	var items, namespaces []string
	byValue, occupied := map[string][]string{}, map[string]bool{}
	for key, obj := range want {
		item := fmt.Sprint(store.Item[int]{Key: key, Object: obj})
		items = append(items, item)
		for _, value := range slices.Compact(digits(obj)) {
			byValue[value] = append(byValue[value], item)
		}
		cluster, namespace, _ := keys.Split(key)
		occupied[cluster+"/"+namespace] = true
	}
	for cluster, list := range s.Namespaces(scope) {
		for _, namespace := range list {
			namespaces = append(namespaces, cluster+"/"+namespace)
		}
	}
	sameSet(t, "List", s.List(scope), slices.Collect(maps.Values(want)))
	sameSet(t, "Items", texts(s.Items(scope)), items)
	sameSet(t, "Namespaces", namespaces, slices.Collect(maps.Keys(occupied)))
	for _, name := range indexes {
		sameSet(t, "IndexValues", s.IndexValues(scope, name), slices.Collect(maps.Keys(byValue)))
		for _, value := range []string{"0", "1", "2"} {
			got, _ := s.ByIndex(scope, name, value)
			sameSet(t, "ByIndex", texts(got), byValue[value])
		}
	}
}

func TestRandomOperationsMatchAPlainMap(t *testing.T) {
	var s store.Store[int]
	var indexes []string
	plain, r := map[string]int{}, rand.New(rand.NewPCG(1, 1))
	pick := func(from ...string) string { return from[r.IntN(len(from))] }
	for n := range 3000 {
		if n%1000 == 100 {
			indexes = append(indexes, fmt.Sprint("from ", n))
			addIndex(&s, indexes[len(indexes)-1], digits)
		}
		cluster, namespace, name := pick("", "alpha", "beta"), pick("", "ns"), pick("x", "y")
		key := keys.Join(cluster, namespace, name)
		want, had := plain[key]
		if got, ok := s.Get(cluster, namespace, name); got != want || ok != had {
			t.Errorf("Get gave %d, %t; want %d, %t", got, ok, want, had)
		}
		if r.IntN(2) == 0 {
			s.Delete(key)
			delete(plain, key)
		} else {
			if old, existed := s.Put(key, n); old != want || existed != had {
				t.Errorf("Put gave %d, %t; want %d, %t", old, existed, want, had)
			}
			plain[key] = n
		}

		part := maps.Clone(plain)
		checkScope(t, &s, store.Scope{}, part, indexes)
		maps.DeleteFunc(part, func(key string, _ int) bool { return keys.Cluster(key) != cluster })
		checkScope(t, &s, store.InCluster(cluster), part, indexes)
		maps.DeleteFunc(part, func(key string, _ int) bool { _, in, _ := keys.Split(key); return in != namespace })
		checkScope(t, &s, store.InNamespace(cluster, namespace), part, indexes)
		if t.Failed() {
			t.Fatalf("that was operation %d, on %q", n, key)
		}
	}
}

func TestTheFirstIndexOfANameStays(t *testing.T) {
	var s store.Store[int]
	if _, exists := s.ByIndex(store.Scope{}, "i", "first"); exists {
		t.Error("an index exists before it is added")
	}
	addIndex(&s, "i", func(int) []string { return []string{"first"} })
	addIndex(&s, "i", func(int) []string { return []string{"second"} })
	s.Put("alpha|x", 1)
	sameSet(t, "values", s.IndexValues(store.Scope{}, "i"), []string{"first"})
	sameSet(t, "function", s.Indexes()["i"](1), []string{"first"})
}

func TestAnIndexFunctionMayReadTheStore(t *testing.T) {
	var s store.Store[int]
	s.Put("alpha|x", 1)
	calls := 0
	addIndex(&s, "i", func(int) []string {
		calls += len(s.List(store.Scope{}))
		return nil
	})
	s.Put("alpha|x", 2)
	s.Delete("alpha|x")
	if calls == 0 {
		t.Error("the function never saw the store")
	}
}

func TestAReadNeverSeesHalfAWrite(t *testing.T) {
	var s store.Store[int]
	addIndex(&s, "parity", func(obj int) []string { return []string{"any", fmt.Sprint(obj % 2)} })
	s.Put("alpha|x", 0)
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		for n := range 20_000 {
			s.Put("alpha|x", n)
		}
	})
	for range 20_000 {
		items, _ := s.ByIndex(store.Scope{}, "parity", "any")
		if values := s.IndexValues(store.Scope{}, "parity"); len(items) != 1 || len(values) != 2 {
			t.Fatalf("the index has the items %v and the values %v", items, values)
		}
	}
}

func addIndex(s *store.Store[int], name string, values func(int) []string) {
	s.AddIndex(name, values).Fill(slices.Values(s.Items(store.Scope{})), func(_ store.Item[int], do func()) { do() })
}

func TestASmallNamespaceFindsItsMatchesAmongMany(t *testing.T) {
	var s store.Store[int]
	addIndex(&s, "parity", func(obj int) []string { return []string{fmt.Sprint(obj % 2)} })
	for n := range 100 {
		s.Put(fmt.Sprint("alpha|large/", n), n)
	}
	s.Put("alpha|small/odd", 1)
	s.Put("alpha|small/even", 2)
	if got, _ := s.ByIndex(store.InNamespace("alpha", "small"), "parity", "1"); !slices.Equal(got, []store.Item[int]{{Key: "alpha|small/odd", Object: 1}}) {
		t.Errorf("got %v", got)
	}
}
