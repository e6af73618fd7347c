package disk

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

var (
	errInUse   = errors.New("another process, or another call of Open, has it open: give each replica a file of its own")
	errForeign = errors.New("it is not a saved cache, or too little of one is left to tell, so it was left alone: choose another path, or remove the file")
	errDamaged = errors.New("it is damaged")
	errChanged = errors.New("it was deleted or replaced, or another program has changed it")
)

// growth replaces bbolt's 16 MiB, by which it makes a file longer than it needs to be.
const growth = 64 << 10

// database is a bbolt database in a file that is ours. bbolt trusts its file, and panics or
// faults if that is damaged or cut short. So nothing else calls bbolt.DB.
//
// Views may run together. All other methods must run alone.
type database struct {
	path string
	file *os.File
	bolt *bbolt.DB

	// info and metas are of the file as we left it.
	info  fs.FileInfo
	metas metas

	// mu is held around the calls in which bbolt takes and frees its locks. stuck says that one
	// of them has panicked, so any further call would wait forever.
	mu    sync.Mutex
	stuck bool
}

// openDatabase writes only to a file that is empty or ours. With afresh, it first empties that.
func openDatabase(path string, afresh bool) (*database, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("it must be a file that can be written: %w", err)
	}
	d := &database{path: path, file: file}
	if err = d.claim(afresh); err == nil {
		err = d.start()
	}
	if err != nil {
		_ = d.close()
		if errors.Is(err, errDamaged) && !d.metas.areSigned() {
			err = errForeign
		}
		return nil, err
	}
	_ = file.Chmod(0o600) // A volume's group can have been given rights. Another user's file stays as it is.
	return d, nil
}

// claim locks the file, and writes a blank database if it is to be new.
func (d *database) claim(afresh bool) error {
	if info, err := d.file.Stat(); err != nil || !info.Mode().IsRegular() {
		return errors.Join(errors.New("it is not a regular file"), err)
	}
	if err := cmp.Or(lock(d.file), d.noteState()); err != nil {
		return err
	}
	if d.checkUnchanged() != nil {
		return errInUse // The lock was free because its holder has just moved on to a smaller file.
	}
	if isNew := d.info.Size() == 0 || afresh && d.metas.areSigned(); !isNew {
		return nil
	}
	if err := d.file.Truncate(0); err != nil {
		return err
	}
	if _, err := d.file.WriteAt(blankDatabase(), 0); err != nil {
		_ = d.file.Truncate(0) // What a full disk has left of a new file would look like damage.
		return err
	}
	return cmp.Or(d.file.Sync(), d.noteState())
}

// start hands the file to bbolt, which writes nothing when it opens one that passes checkPages.
func (d *database) start() error {
	err := survive(func() (err error) {
		if err := checkPages(d.file, d.info.Size(), d.metas); err != nil {
			return err
		}
		d.bolt, err = bbolt.Open(d.path, 0, &bbolt.Options{
			Timeout: time.Millisecond, OpenFile: func(string, int, os.FileMode) (*os.File, error) { return d.file, nil },
		})
		_, fromSystem := errors.AsType[syscall.Errno](err)
		switch {
		case errors.Is(err, bolterrors.ErrTimeout):
			return errInUse
		case err != nil && !fromSystem:
			return fmt.Errorf("%w: %w", errDamaged, err)
		}
		return err
	})
	if err != nil {
		return err
	}
	d.bolt.AllocSize = growth
	if err = d.view(checkFormat); errors.Is(err, errBlank) && d.metas.areSigned() {
		err = d.update(writeFormat)
	}
	if err != nil {
		return err
	}
	return cmp.Or(d.metas.sign(d.file), d.noteState())
}

func (d *database) noteState() error {
	info, err := d.file.Stat()
	if err == nil {
		d.info, d.metas = info, readMetas(d.file)
	}
	return err
}

// checkUnchanged returns errChanged unless the path still leads to the file as we left it.
func (d *database) checkUnchanged() error {
	now, err := os.Stat(d.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err != nil || !os.SameFile(now, d.info) || now.Size() < d.info.Size() || readMetas(d.file) != d.metas {
		return errChanged
	}
	return nil
}

func (d *database) view(use func(*bbolt.Tx) error) error {
	return cmp.Or(d.transact(false, use), d.checkUnchanged())
}

func (d *database) update(change func(*bbolt.Tx) error) error {
	err := d.transact(true, func(tx *bbolt.Tx) error {
		if err := change(tx); err != nil {
			return err
		}
		return tx.Commit()
	})
	if err == nil {
		err = d.noteState()
	}
	// The file can have been changed during the commit, or just after it.
	if isWhole := d.metas.areSigned() && d.metas.fit(d.info.Size()); err == nil && !isWhole {
		return errChanged
	}
	return err
}

// transact does not use bbolt's View and Update. After a fault they read the file again, and keep their locks.
func (d *database) transact(writable bool, use func(*bbolt.Tx) error) error {
	if err := d.checkUnchanged(); err != nil {
		return err
	}
	var tx *bbolt.Tx
	var err error
	if stuck := d.unlessStuck(func() { tx, err = d.bolt.Begin(writable) }); stuck || err != nil {
		return cmp.Or(err, errChanged)
	}
	defer d.unlessStuck(func() { _ = tx.Rollback() }) // That fails only after a commit.
	return survive(func() error { return use(tx) })
}

func (d *database) unlessStuck(call func()) (stuck bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stuck = d.stuck || survive(func() error { call(); return nil }) != nil
	return d.stuck
}

// sizes returns the file's size, and how much of that holds nothing.
func (d *database) sizes() (size, free int64) {
	stats := d.bolt.Stats()
	used := int64(d.metas.latest().number(pageCountAt)) - int64(stats.FreePageN+stats.PendingPageN)
	return d.info.Size(), d.info.Size() - used*d.metas.pageSize
}

func (d *database) close() (err error) {
	if d.bolt == nil || d.unlessStuck(func() { err = d.bolt.Close() }) {
		unlock(d.file)
		return d.file.Close()
	}
	return err
}

// survive turns a panic or a fault into errDamaged.
func survive(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %.200v", errDamaged, cause)
		}
	}()
	return use()
}
