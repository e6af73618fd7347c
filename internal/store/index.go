package store

type index[T any] struct {
	name    string
	values  func(T) []string
	byValue map[string]map[string]T
}

// indexMove is one object's change of values in one index.
type indexMove[T any] struct {
	index    *index[T]
	from, to []string
}

func (m indexMove[T]) apply(key string, obj T) {
	byValue := m.index.byValue
	for _, value := range m.from {
		delete(byValue[value], key)
	}
	for _, value := range m.to {
		if byValue[value] == nil {
			byValue[value] = map[string]T{}
		}
		byValue[value][key] = obj
	}
	for _, value := range m.from {
		if len(byValue[value]) == 0 {
			delete(byValue, value)
		}
	}
}

// AddIndex indexes all objects, present and future. It is a write. An index
// that has the name already stays as it is.
func (s *Store[T]) AddIndex(name string, values func(T) []string) {
	if s.index(name) != nil {
		return
	}
	ix := &index[T]{name: name, values: values, byValue: map[string]map[string]T{}}
	for _, item := range s.Items(Scope{}) {
		indexMove[T]{index: ix, to: values(item.Object)}.apply(item.Key, item.Object)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.indexes = append(s.indexes, ix)
}

func (s *Store[T]) index(name string) *index[T] {
	for _, ix := range s.indexes {
		if ix.name == name {
			return ix
		}
	}
	return nil
}

// Indexes returns each index's function, by name.
func (s *Store[T]) Indexes() map[string]func(T) []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	all := make(map[string]func(T) []string, len(s.indexes))
	for _, ix := range s.indexes {
		all[ix.name] = ix.values
	}
	return all
}

// ByIndex returns the objects in a scope that have a value, and whether the
// index exists.
func (s *Store[T]) ByIndex(scope Scope, name, value string) ([]Item[T], bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	ix := s.index(name)
	if ix == nil {
		return nil, false
	}
	var items []Item[T]
	for key, obj := range ix.byValue[value] {
		if scope.Has(key) {
			items = append(items, Item[T]{key, obj})
		}
	}
	return items, true
}

// IndexValues returns the values that objects in a scope have in an index.
func (s *Store[T]) IndexValues(scope Scope, name string) []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	ix := s.index(name)
	if ix == nil {
		return nil
	}
	var values []string
	for value, objects := range ix.byValue {
		for key := range objects {
			if scope.Has(key) {
				values = append(values, value)
				break
			}
		}
	}
	return values
}
