package store

// DuringRead calls do where a list of the scope copies its objects.
func (s *Store[T]) DuringRead(scope Scope, do func(size int)) {
	s.read(scope, s.namespaces, func(_ []map[string]T, size int) { do(size) })
}
