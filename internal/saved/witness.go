package saved

import (
	"context"
	"sync"
	"time"
)

// witnessWait is how long a stream waits for the markers of its shard.
const witnessWait = 10 * time.Second

// Witnesses lets the markers of a shard prove that it is the installation whose objects were saved. An
// informer's own log cannot, once all its objects are gone. The zero value is ready, and safe for concurrent use.
type Witnesses struct{ byURL sync.Map }

type testimony struct {
	once   sync.Once
	given  chan struct{}
	isSame bool
}

func (w *Witnesses) of(url string) *testimony {
	t, _ := w.byURL.LoadOrStore(url, &testimony{given: make(chan struct{})})
	return t.(*testimony)
}

// give counts only the first time.
func (t *testimony) give(isSame bool) {
	t.once.Do(func() {
		t.isSame = isSame
		close(t.given)
	})
}

// await returns false if the markers do not tell in time.
func (t *testimony) await(ctx context.Context) (isSame bool) {
	select {
	case <-t.given:
		return t.isSame
	case <-time.After(witnessWait):
	case <-ctx.Done():
	}
	return false
}
