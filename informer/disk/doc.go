// Package disk saves a factory's caches in a file, so that a restart asks kcp only for what has changed. It is a
// package of its own so that only its importers link bbolt.
//
//	saved, err := disk.Open("/var/cache/widgets.db")
//	defer saved.Close()
//	f, err := informer.NewFactory(config, source, informer.WithSavedCache(saved))
//	defer f.Shutdown()
//
// Changes are written every three seconds and at Shutdown. No watch waits for that. After a crash, the next start asks
// for the changes since the last write. The file has the objects as the server sent them, before any transform, and also
// each workspace's APIBinding or LogicalCluster. Only its owner can read it. Secrets are left out, unless [WithSecrets]
// is given. Later releases can read this release's files.
//
// # When a start needs a snapshot
//
// The shard then sends all objects, as without a saved cache, and they are compared with the saved ones.
//
//   - The shard has restarted, or was restored from a backup.
//   - More objects have changed than the shard remembers. It keeps from 100 to 102,400 changes of a resource, which is
//     about 75 s at their recent rate. A quiet resource can resume after hours.
//   - The server, CA, user, source, identity hash, resource, Go type, selectors, namespaces or size limit differ. Handlers
//     then get no deletes for the time before. A renewed certificate or JSON Web Token is the same user, but any other
//     new token is not.
//
// # What happened while the process was down
//
// A saved object that its shard no longer has is a held delete. It stays in the file, over any number of restarts, until
// its fate is known. Handlers that were added before Start then receive it, with no add before it:
//
//   - If the object was deleted, they get its delete once its workspace's shard has responded.
//   - If the workspace unbound or was deleted, they get deletes after 30 s, once every shard has responded.
//   - If it moved, they get adds from the new shard, and deletes only for objects that are gone. For an object that was
//     recreated under its name after the move, they may get only the add.
//   - If it moved to a shard outside the source, they get OnRelease. But if the old shard cannot resume and the source is no
//     Partition, that looks like an unbind.
//   - If a shard left the source and does not respond, they get deletes after ten minutes and 30 s. Until then, lists of all
//     workspaces are incomplete. With shards.Static or your own source they get nothing, because that shard's data could
//     belong to another factory.
//
// The same delete can come twice. An object that was created and deleted meanwhile can get one too.
//
// # A shard that was restored
//
// A restored shard accepts the saved resource version again once its own has passed that. So each start makes these
// checks, and takes a snapshot if one fails or cannot be made:
//
//   - The shard's version is not below the saved one.
//   - The watch starts just before the last saved change, and repeats it. If the shard has forgotten that change, its
//     object is read by name. A forgotten delete cannot be checked.
//   - Up to the saved version, the watch sends no change that the file lacks.
//   - The first object of a list equals its saved copy. That also finds a new schema's defaults.
//
// Three cases leave no trace, so delete the file after a restore to be sure:
//
//   - The restore undid only deletes that came before the informer's last snapshot.
//   - It undid no saved change, but a later write reused a saved version, and the shard has forgotten that write.
//   - It came while the process ran, and the shard's version had passed the watch's before that reconnected.
//
// If a shard fails a check, and has none of the saved objects and workspaces, it is taken for another installation.
// Handlers then get no deletes for them.
//
// # The file's size
//
// After each write, the file has at most three times its live content, or 1 MiB if that is more. The live content is the last
// state of each object, compressed. Each informer can add up to 16 KiB for each shard on which it has almost nothing. What no
// informer has used for a week is deleted, once a process has run for an hour.
//
// To shrink, the file is copied to a name that ends in ".shrinking", and the copy replaces it. So its folder must be writable,
// and have room for both. If the copy fails, that is logged and tried again after ten minutes. Changes are still written.
//
// # Failures
//
//   - [Open] fails if the file cannot be written, is in use, or is not a saved cache. It leaves such a file as it is.
//   - A saved cache that is damaged, or has a later format, is emptied. The status and the log say so.
//   - If the disk is full, informers go on. The write is logged once, and tried again.
//   - If the file is deleted, emptied or overwritten while in use, informers go on, and nothing more is saved until the next start.
//
// # The file's format
//
// It is a bbolt database, in format 1. The folder testdata has a sample of each released format.
//
// In both of bbolt's meta pages, the root bucket's sequence number is the bytes "\x89shwatch". That tells a damaged saved cache
// from another program's file, and every later format keeps it. A file without it must be whole enough to show its format,
// and gets it when it is opened.
//
// The bucket "shardwatch" has the key "format", with the value 1. It has the key "secrets" if the file may hold any. Each other
// bucket is the log of one informer on one shard. Its name is the resource, a hash of what decides the content, and the
// shard's URL, with spaces between. The resource "markers" stands for the APIBindings or LogicalClusters. A file with no such
// logs is valid. A log has:
//
//   - The key "head": JSON, and then a big-endian CRC-32C of the bucket's name and that JSON. "checkpoint" is where the watch
//     resumes, and "version" is the resource version that it has reached. "origin" stands for the user and the identity hash.
//     "saved" is the time. "segments", "bytes" and "checksum" are the number, size and CRC-32C of the segments, and "wholeBytes"
//     is the size of their live entries. The log is rewritten when a third of it is out of date. The optional "lastDelete" has
//     the "key", "uid" and "version" of the last delete that a watch has sent.
//   - The bucket "segments", whose keys are big-endian 64-bit numbers from 1. Each value is a series of entries.
//
// An entry is a letter and its fields. A number is an unsigned varint, and bytes follow their length.
//
//   - D is a dictionary for S2 compression (github.com/klauspost/compress/s2). Dictionaries are numbered from 1.
//   - P is an object's new state: its key, UID and resource version, a checksum of the JSON (a number), its labels (each key and
//     value after its length), a dictionary's number or 0, and the JSON as an S2 block. The last is empty for an object past a
//     limit. The resource version is empty for the state from a delete event, and an L then follows.
//   - L has the key of an object that has left the shard, and may have moved.
//   - R has the key of an object that is gone.
package disk
