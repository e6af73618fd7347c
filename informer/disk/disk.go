package disk

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"go.etcd.io/bbolt"

	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/saved"
)

// Cache is a saved cache whose file is open. Give it to one or more factories with informer.WithSavedCache.
type Cache struct{ handle }

type handle = sealed.Value[saved.File]

// Option configures a [Cache].
type Option func(*options)

type options struct{ secrets bool }

// WithSecrets also saves Secrets. The file is not encrypted, and a deleted Secret can stay in it for a while. Without this
// option, [Open] removes any Secrets from the file.
func WithSecrets() Option { return func(o *options) { o.secrets = true } }

// Open opens the file, and creates it and its folder if they are missing. The path can start with ~/. Open reads the whole file
// to check it, and empties a saved cache that is damaged or has a later format.
//
// It fails if the file cannot be written, is already open in any process, or is not a saved cache. It then leaves the file
// unchanged.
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
	if err := f.open(); err != nil {
		return nil, fmt.Errorf("opening the saved cache %q: %w", f.path, err)
	}
	return &Cache{sealed.New[saved.File](f)}, nil
}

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
	return filepath.Abs(path)
}

// Close writes the last changes and closes the file. It returns an error if the changes could not be written. Factories that
// are still running continue, but save nothing more.
func (c *Cache) Close() error {
	if sealed.Of(c) == nil {
		return nil
	}
	return sealed.Of(c).(*file).close()
}

func (f *file) open() error {
	if err := os.MkdirAll(filepath.Dir(f.path), 0o700); err != nil {
		return fmt.Errorf("its folder cannot be made: %w", err)
	}
	err := f.load(false)
	if errors.Is(err, errDamaged) {
		f.status.Damage = fmt.Errorf("%q was started afresh, as %w", f.path, err)
		err = f.load(true)
	}
	if err != nil {
		return err
	}
	// A smaller copy must replace the file itself, on its volume, and not a link to it.
	if target, err := filepath.EvalSymlinks(f.path); err == nil {
		f.path = target
	}
	removeCopy(f.path + copyEnding)

	if err := f.settleSecrets(); err != nil {
		return errors.Join(err, f.db.close())
	}
	return nil
}

// settleSecrets notes that the file may get Secrets, or else removes those that it may have.
func (f *file) settleSecrets() error {
	if f.secrets {
		return f.db.update(noteSecrets)
	}
	all, hadSecrets := len(f.stored), false
	maps.DeleteFunc(f.stored, func(name string, _ head) bool { return strings.HasPrefix(name, saved.Secrets.String()+" ") })
	err := f.db.view(func(tx *bbolt.Tx) error {
		hadSecrets = len(f.stored) < all || tx.Bucket(aboutBucket).Get(secretsKey) != nil
		return nil
	})
	if err != nil || !hadSecrets {
		return err
	}
	// A deleted log's pages would keep their bytes.
	if err := f.rewrite(); err != nil {
		return fmt.Errorf("it may have Secrets, and they cannot be removed: remove the file, or give WithSecrets: %w", err)
	}
	return nil
}

// load opens the database and checks every log.
func (f *file) load(afresh bool) (err error) {
	if f.db, err = openDatabase(f.path, afresh); err != nil {
		return err
	}
	err = f.db.view(func(tx *bbolt.Tx) (err error) {
		f.stored, err = readHeads(tx)
		return err
	})
	if err != nil {
		_ = f.db.close()
	}
	return err
}
