package shardset

import "k8s.io/apimachinery/pkg/util/sets"

// SetShare says which shards this replica caches. The set keeps its argument.
func (s *Set) SetShare(names sets.Set[string]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	first := s.noShare != nil
	s.share, s.noShare = names, nil
	var replaced []*Shard
	for name, old := range s.shards {
		if old.Remote != names.Has(name) {
			continue
		}
		shard := &Shard{Name: name, Remote: !old.Remote, Joined: old.Joined}
		shard.priority.Store(old.priority.Load())
		shard.leftOut.Store(old.LeftOut())
		shard.link.Store(s.connect(old.Link().URL))
		// In this order, so that nobody takes it for a shard that has left the source.
		old.replaced.Store(true)
		old.removed.Store(true)
		s.shards[name], replaced = shard, append(replaced, old)
	}
	if first || len(replaced) > 0 {
		s.publish()
	}
	for _, old := range replaced {
		old.Link().close()
	}
}

// SetNoShare says why the share is not known yet. After SetShare it does nothing.
func (s *Set) SetNoShare(why error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed && s.noShare != nil && s.noShare.Error() != why.Error() {
		s.noShare = why
		s.publish()
	}
}
