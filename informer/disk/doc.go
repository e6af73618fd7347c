// Package disk saves a factory's caches in a file, so that a restart asks kcp only for
// what has changed. It is a package of its own so that only its importers link bbolt.
//
//	saved, err := disk.Open("/var/cache/widgets.db")
//	defer saved.Close()
//	f, err := informer.NewFactory(config, source, informer.WithSavedCache(saved))
//	defer f.Shutdown()
//
// Changes are written every three seconds and at Shutdown, with each shard's checkpoint in
// the same transaction. No stream waits for that, and a write that fails is logged and
// tried again.
//
// The file is only a cache. What was saved for another resource, selector, Go type,
// identity, user or installation is not used. A saved cache that is damaged is emptied. Any
// other file is refused and left alone. Later releases can read this release's files.
//
// After each write the file has at most three times its live content, or 1 MiB. To shrink,
// it is copied to a name that ends in ".shrinking", so its folder must be writable.
//
// It has objects as the server sent them, before any transform, and only its owner may
// read it. Secrets are left out, unless [WithSecrets] is given.
package disk
