//go:build unix && !solaris && !aix && !android

package disk

import (
	"errors"
	"os"
	"syscall"
)

// lock takes the lock that bbolt takes, so that a file is ours before bbolt reads or writes it.
func lock(file *os.File) error {
	err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return errInUse
	}
	return err
}

// unlock is needed because closing a file does not free its lock while it is still mapped.
func unlock(file *os.File) { _ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN) }
