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
// identity, user or installation is not used. A file that is damaged is renamed to end in
// ".damaged", and a new one is started. Later releases can read this release's files.
//
// It has objects as the server sent them, before any transform, and only its owner may
// read it. Secrets are left out, unless [WithSecrets] is given.
package disk
