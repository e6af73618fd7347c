package disk

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/bbolt"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/internal/saved"
)

const (
	// A log that no informer has opened for unusedAfter since the start is deleted, if it
	// was last written more than keepUnused ago.
	unusedAfter = time.Hour
	keepUnused  = 7 * 24 * time.Hour
	// transactionSize is the most bytes after which a flush goes on in another transaction.
	transactionSize = 32 << 20
)

var errClosed = errors.New("it has been closed")

// file is a [saved.File].
type file struct {
	options
	path   string
	opened time.Time

	// writing is held for a whole flush, and guards what each log knows of the database.
	writing sync.RWMutex
	db      *database
	// unfit is the reason why the file must not be written any more, or nil.
	unfit        error
	stopped      atomic.Bool // unfit is set
	shrinkFailed time.Time

	mu      sync.Mutex
	stored  map[string]head // of each log in the database; a change needs writing too
	logs    map[string]*log // those that are open, or have changes left
	claimed sets.Set[string]
	status  saved.Status
	// These have been logged.
	loggedErr, loggedDamage bool
}

func newFile(path string) *file {
	return &file{path: path, opened: time.Now(), logs: map[string]*log{}, claimed: sets.New[string]()}
}

func (f *file) Status() saved.Status {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.status
}

func (f *file) Flush(logger klog.Logger) {
	_ = f.flush() // It is in the status.
	if err := f.shrink(); err != nil {
		logger.Error(err, "Cannot make the saved cache smaller; it is still written")
	}
	f.mu.Lock()
	status, loggedErr, loggedDamage := f.status, f.loggedErr, f.loggedDamage
	f.loggedErr, f.loggedDamage = status.Err != nil, true
	f.mu.Unlock()
	if status.Damage != nil && !loggedDamage {
		logger.Error(status.Damage, "The saved cache could not be read")
	}
	if status.Err != nil && !loggedErr {
		logger.Error(status.Err, "Cannot write the saved cache; the informers go on")
	} else if status.Err == nil && loggedErr {
		logger.Info("The saved cache is written again")
	}
}

func (f *file) flush() (err error) {
	f.mu.Lock()
	logs := slices.Collect(maps.Values(f.logs))
	f.mu.Unlock()
	f.writing.Lock()
	defer f.writing.Unlock()
	if errors.Is(f.unfit, errClosed) {
		return nil
	}
	f.stopIfSpoiled(f.db.checkUnchanged())
	wrote := false
	for len(logs) > 0 && err == nil {
		var writes []*write
		for size := 0; len(logs) > 0 && size < transactionSize; logs = logs[1:] {
			if w := logs[0].prepare(); w != nil {
				writes, size = append(writes, w), size+w.size()
			}
		}
		if len(writes) > 0 {
			wrote, err = true, f.commit(writes)
		}
	}
	f.deleteUnused()
	if err = cmp.Or(f.unfit, err); err != nil {
		err = fmt.Errorf("writing the saved cache %q: %w", f.path, err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if wrote || err != nil {
		if f.status.Err = err; err == nil {
			f.status.LastSave = time.Now()
		}
	}
	return err
}

// update, stopIfSpoiled, stop, commit and deleteUnused need f.writing.
func (f *file) update(change func(*bbolt.Tx) error) error {
	if f.unfit != nil {
		return f.unfit
	}
	err := f.db.update(change)
	f.stopIfSpoiled(err)
	return err
}

// stopIfSpoiled stops all writes if the file was changed or is damaged. It leaves the file as it is, because it may belong to
// another program. The next Open checks it.
func (f *file) stopIfSpoiled(err error) {
	if f.unfit == nil && (errors.Is(err, errChanged) || errors.Is(err, errDamaged)) {
		f.stop(fmt.Errorf("nothing more is saved until the next start, as %w", err))
	}
}

func (f *file) stop(why error) {
	f.unfit = why
	f.stopped.Store(true)
}

func (f *file) commit(writes []*write) error {
	err := f.update(func(tx *bbolt.Tx) error {
		for _, w := range writes {
			if err := w.apply(tx); err != nil {
				return err
			}
		}
		return nil
	})
	for _, w := range writes {
		if err != nil {
			w.undo()
			continue
		}
		w.done()
		f.mu.Lock()
		if f.stored[w.log.name] = w.head; w.drop {
			delete(f.stored, w.log.name)
		}
		f.mu.Unlock()
	}
	return err
}

// forget is for a log that is closed and written.
func (f *file) forget(l *log) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.logs[l.name] == l {
		delete(f.logs, l.name)
	}
}

func (f *file) deleteUnused() {
	var unused []string
	f.mu.Lock()
	for name, h := range f.stored {
		if f.logs[name] == nil && time.Since(f.opened) > unusedAfter && time.Since(h.Saved) > keepUnused {
			unused = append(unused, name)
			delete(f.stored, name)
		}
	}
	f.mu.Unlock()
	for _, name := range unused {
		_ = f.update(func(tx *bbolt.Tx) error { return deleteLog(tx, []byte(name)) }) // The next process tries again.
	}
}

func (f *file) close() error {
	err := f.flush()
	_ = f.shrink() // The next process tries again.
	f.writing.Lock()
	defer f.writing.Unlock()
	if errors.Is(f.unfit, errClosed) {
		return nil
	}
	f.stop(errClosed)
	return errors.Join(err, f.db.close())
}

func (f *file) Claim(name string, resource schema.GroupResource) saved.Shelf {
	if resource == saved.Secrets && !f.secrets {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for n := 1; ; n++ {
		hash := sha256.Sum256(fmt.Append(nil, name, n))
		if prefix := fmt.Sprintf("%s %x ", resource, hash[:16]); !f.claimed.Has(prefix) {
			f.claimed.Insert(prefix)
			return &shelf{file: f, prefix: prefix}
		}
	}
}
