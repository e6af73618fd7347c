package private

import (
	"context"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/internal/share"
)

// Stamp names one state of one object. That of a delete has no version.
type Stamp struct {
	UID     types.UID
	Version string
}

// journalLimit bounds the memory of work that goes on for long. Older writes are forgotten.
const journalLimit = 1024

// Journal has the writes that were made during one *informer.Work. It is safe for concurrent use.
type Journal struct {
	// Permit is the work's, or nil without replicas.
	Permit *share.Work

	mu     sync.Mutex
	writes []Write
}

// Write is one entry of a [Journal].
type Write struct {
	Stamp Stamp
	// Direct says that it was made with the work's context. Otherwise it was only in the work's workspace.
	Direct bool
	// Certain says that it has made the stamp's state. A write that changes nothing gets someone else's state as its answer.
	Certain bool
	// Awaited has the informers that did not show it at once.
	Awaited []Awaited
}

// Awaited is a write that one informer is to show.
type Awaited struct {
	IsPending func() bool
	Wait      func(context.Context)
}

// Add notes a write.
func (j *Journal) Add(w Write) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.writes = append(j.writes[max(len(j.writes)+1-journalLimit, 0):], w)
}

// Writes returns those so far.
func (j *Journal) Writes() []Write {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clip(j.writes)
}

type journalKey struct{}

// WithJournal returns a context whose writes are noted in a journal, through whichever factory they go.
func WithJournal(ctx context.Context, j *Journal) context.Context {
	return context.WithValue(ctx, journalKey{}, j)
}

// JournalOf returns nil if a context has none.
func JournalOf(ctx context.Context) *Journal {
	j, _ := ctx.Value(journalKey{}).(*Journal)
	return j
}
