//go:build !unix || solaris || aix || android

package disk

import "os"

// On these systems bbolt uses another kind of lock, and that is the only one.

func lock(*os.File) error { return nil }
func unlock(*os.File)     {}
