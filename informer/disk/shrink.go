package disk

import (
	"errors"
	"fmt"
	"os"
	"time"

	"go.etcd.io/bbolt"
)

// This file makes the file smaller. bbolt never gives a page back, so the logs are copied to a
// new file, which then takes the old one's name. A crash leaves the one or the other.

const (
	// A file may have mostTimesLive times its live content, or smallFile bytes.
	mostTimesLive = 3
	smallFile     = 1 << 20
	// shrinkPause follows an attempt that has failed, as on a full disk.
	shrinkPause = 10 * time.Minute
	copyEnding  = ".shrinking"
)

// shrink rewrites the file if it is too large.
func (f *file) shrink() error {
	f.writing.Lock()
	defer f.writing.Unlock()
	if f.unfit != nil || time.Since(f.shrinkFailed) < shrinkPause || !f.isTooLarge() {
		return nil
	}
	if err := f.rewrite(); err != nil {
		f.shrinkFailed = time.Now()
		return fmt.Errorf("shrinking the saved cache %q: %w", f.path, err)
	}
	return nil
}

func (f *file) isTooLarge() bool {
	var live int64
	for _, h := range f.stored {
		live += int64(h.WholeBytes)
	}
	size, free := f.db.sizes()
	// Each log takes whole pages, so many tiny ones can be over the limit with nothing to gain.
	return size > max(mostTimesLive*live, smallFile) && free > size/4
}

// rewrite keeps only the logs in f.stored. It needs f.writing.
func (f *file) rewrite() error {
	path := f.path + copyEnding
	if removeCopy(path); exists(path) {
		return fmt.Errorf("another file has the name of its copy, %q", path)
	}
	defer removeCopy(path)
	next, err := openDatabase(path, true)
	if err != nil {
		return fmt.Errorf("its copy %q: %w", path, err)
	}
	err = f.db.view(func(from *bbolt.Tx) error {
		for name := range f.stored {
			h, segments, err := readLog(from, []byte(name))
			if err == nil {
				err = next.update(func(to *bbolt.Tx) error { return appendLog(to, []byte(name), new(h.emptied()), segments) })
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil && f.secrets {
		err = next.update(noteSecrets)
	}
	if err == nil {
		err = os.Rename(path, f.path)
	}
	if err != nil {
		return errors.Join(err, next.close())
	}
	_ = f.db.close() // All that it had is in the copy.
	f.db, next.path = next, f.path
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// removeCopy removes a copy that was not finished, but no other file of that name.
func removeCopy(path string) {
	info, err := os.Lstat(path)
	if err != nil || !info.Mode().IsRegular() {
		return
	}
	file, err := os.Open(path)
	if err != nil {
		return
	}
	isOurs := lock(file) == nil && (info.Size() == 0 || readMetas(file).areSigned())
	_ = file.Close()
	if isOurs {
		_ = os.Remove(path) // If it stays, the next copy says so.
	}
}
