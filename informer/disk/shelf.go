package disk

import (
	"strings"

	"github.com/shardwatch/shardwatch/internal/codec/pack"
	"github.com/shardwatch/shardwatch/internal/saved"
)

// shelf is the logs whose names have one prefix. The rest of a name is a URL.
type shelf struct {
	file   *file
	prefix string

	released bool // guarded by the file's mu
}

func (s *shelf) Release() {
	s.file.mu.Lock()
	defer s.file.mu.Unlock()
	if !s.released {
		s.released = true
		s.file.claimed.Delete(s.prefix)
	}
}

func (s *shelf) URLs() (urls []string) {
	s.file.mu.Lock()
	defer s.file.mu.Unlock()
	for name := range s.file.stored {
		if url, ours := strings.CutPrefix(name, s.prefix); ours {
			urls = append(urls, url)
		}
	}
	return urls
}

// Open returns a log that the file never writes, if the shelf has been released.
func (s *shelf) Open(url string, packer *pack.Packer, held func(string) bool) (saved.Log, saved.Contents) {
	f := s.file
	l := newLog(f, s.prefix+url, held)
	f.mu.Lock()
	earlier := f.logs[l.name]
	f.mu.Unlock()
	if earlier != nil {
		_ = f.flush() // If that fails, the file has an older state, which is as good.
	}
	f.writing.RLock()
	defer f.writing.RUnlock()
	f.mu.Lock()
	_, stored := f.stored[l.name]
	allowed := !s.released
	if allowed {
		if earlier = f.logs[l.name]; earlier != nil {
			earlier.replaced = true
		}
		f.logs[l.name] = l
	}
	f.mu.Unlock()
	if !allowed || !stored || f.unfit != nil {
		return l, saved.Contents{}
	}
	return l, l.load(packer)
}
