package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/saved"
)

// Cache is an open file. Give it to a factory, or to several, by informer.WithSavedCache.
type Cache struct{ handle }

type handle = sealed.Value[saved.File]

// Option configures a [Cache].
type Option func(*options)

type options struct{ secrets bool }

// WithSecrets saves Secrets too. The file is not encrypted, and can keep a Secret for a while
// after its delete. Without this option, [Open] empties a file that has any.
func WithSecrets() Option { return func(o *options) { o.secrets = true } }

// Open opens the file, and makes it and its folder if they are missing. It reads all of it,
// to find any damage. It fails if the file cannot be written, or is open in any process.
func Open(path string, opts ...Option) (*Cache, error) {
	path, err := cleanPath(path)
	if err != nil {
		return nil, err
	}
	f := newFile(path)
	for _, opt := range opts {
		if opt != nil {
			opt(&f.options)
		}
	}
	err = f.open()
	if errors.Is(err, errDamaged) {
		f.status.Damage = fmt.Errorf("%q was started afresh, and the old file is kept as %q: %w", f.path, f.path+damagedEnding, err)
		if err = f.setAside(); err == nil {
			err = f.open()
		}
	}
	if err == nil && f.hasUnwantedSecrets() {
		// A deleted log's pages would keep their bytes.
		if err = errors.Join(f.db.Close(), os.Truncate(f.path, 0)); err == nil {
			err = f.open()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("opening the saved cache %q: %w", f.path, err)
	}
	return &Cache{sealed.New[saved.File](f)}, nil
}

// cleanPath follows a link, so that the file stays on its volume when it is started afresh.
func cleanPath(path string) (string, error) {
	switch path = strings.TrimSpace(path); {
	case path == "":
		return "", errors.New("the path of the saved cache is empty")
	case os.IsPathSeparator(path[len(path)-1]):
		return "", fmt.Errorf("the saved cache %q must be a file, and not a folder", path)
	case strings.HasPrefix(path, "~/"): // No shell expands it in --flag=~/x.
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("the saved cache %q: %w", path, err)
		}
		path = filepath.Join(home, path[2:])
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return filepath.Abs(path)
}

// Close writes the last changes and closes the file. Its error says if they could not be
// written. Factories that still run go on, and save nothing more.
func (c *Cache) Close() error {
	if sealed.Of(c) == nil {
		return nil
	}
	return sealed.Of(c).(*file).close()
}

const damagedEnding = ".damaged"

var errDamaged = errors.New("it is damaged, or is not a saved cache")

// setAside does not delete the file, as a mistyped path may have led to one that matters.
func (f *file) setAside() error { return os.Rename(f.path, f.path+damagedEnding) }

func (f *file) open() error {
	if err := os.MkdirAll(filepath.Dir(f.path), 0o700); err != nil {
		return fmt.Errorf("its folder cannot be made: %w", err)
	}
	opened, err := os.OpenFile(f.path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return fmt.Errorf("it must be a file that can be written: %w", err)
	}
	info, err := opened.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return errors.Join(errors.New("it is not a regular file"), err, opened.Close())
	}
	err = survive(func() (err error) {
		if info.Size() > 0 {
			if err := f.checkUnread(opened); err != nil {
				return err
			}
		}
		f.db, err = bbolt.Open(f.path, 0o600, &bbolt.Options{
			Timeout: time.Millisecond, OpenFile: func(string, int, os.FileMode) (*os.File, error) { return opened, nil },
		})
		return err
	})
	_, fromSystem := errors.AsType[syscall.Errno](err)
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return errors.New("another process, or another call of Open, has it open: give each replica a file of its own")
	case err != nil && !fromSystem && !errors.Is(err, errDamaged):
		err = fmt.Errorf("%w: %w", errDamaged, err)
	case err == nil:
		if err = survive(f.check); err != nil {
			_ = f.db.Close()
		}
	}
	if err != nil {
		if fromSystem && info.Size() == 0 {
			_ = os.Truncate(f.path, 0) // What a full disk has left of a new file would look like damage.
		}
		_ = opened.Close() // bbolt has not, if it panicked.
		return err
	}
	f.identity = info
	_ = opened.Chmod(0o600) // A volume's group can have been given rights. Another's file stays as it is.
	return nil
}

// checkUnread opens the database only to read, which takes its lock and follows no link.
func (f *file) checkUnread(opened *os.File) error {
	db, err := bbolt.Open(f.path, 0, &bbolt.Options{Timeout: time.Millisecond, ReadOnly: true})
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }() // Nothing was written.
	info, err := opened.Stat()
	if err != nil {
		return err
	}
	return checkPages(opened, uint64(info.Size()), uint64(db.Info().PageSize)) //nolint:gosec // Neither is negative.
}

// survive is for all use of the database. bbolt trusts its file, and so panics or reads
// outside its memory if that is damaged.
func survive(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %.200v", errDamaged, cause)
		}
	}()
	return use()
}
