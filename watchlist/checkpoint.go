package watchlist

import (
	"fmt"
	"hash/fnv"
	"net/url"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/fields"
)

// Checkpoint is a point in a stream from which [Stream.Resume] can go on. An
// event's Version is not one, as several deletes can share a version. Keep it as a
// value, or as its text, which later releases will read too.
type Checkpoint struct {
	stream  uint64
	version string
}

// IsZero reports whether c is the zero value, from which a stream starts with a snapshot.
func (c Checkpoint) IsZero() bool { return c.version == "" }

// Equal is ==, for packages that compare events and look for this method.
func (c Checkpoint) Equal(other Checkpoint) bool { return c == other }

// MarshalText returns an opaque text, which is empty for the zero value.
func (c Checkpoint) MarshalText() ([]byte, error) {
	if c.IsZero() {
		return []byte{}, nil
	}
	return fmt.Appendf(nil, "1.%x.%s", c.stream, c.version), nil
}

// UnmarshalText reads what MarshalText wrote. White space around it is ignored.
func (c *Checkpoint) UnmarshalText(text []byte) error {
	clean := strings.TrimSpace(string(text))
	if clean == "" {
		*c = Checkpoint{}
		return nil
	}
	rest, known := strings.CutPrefix(clean, "1.")
	id, version, _ := strings.Cut(rest, ".")
	stream, err := strconv.ParseUint(id, 16, 64)
	if !known || err != nil || version == "" {
		return fmt.Errorf("%.80q is not the text of a checkpoint", clean)
	}
	*c = Checkpoint{stream, version}
	return nil
}

// streamID is a hash of all that decides a stream's objects and versions. Stored checkpoints contain
// it, so after a change to this function they would all lead to a snapshot.
func streamID(target *url.URL, selectors url.Values, filter fields.Selector) uint64 {
	hash := fnv.New64a()
	_, _ = fmt.Fprintln(hash, target, selectors.Encode(), filter) // A hash takes any write.
	return hash.Sum64()
}

func (s *Stream[T]) canResume(from Checkpoint) bool { return !from.IsZero() && from.stream == s.id }

func (s *Stream[T]) checkpoint(at position) Checkpoint {
	if at.resume == "" {
		return Checkpoint{}
	}
	return Checkpoint{s.id, at.resume}
}
