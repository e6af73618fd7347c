package informer

import (
	"context"
	"errors"

	"github.com/shardwatch/shardwatch/internal/core/cache"
)

// WaitForWrite waits until the cache has caught up with a write. The cache then has that state of the object or a later one,
// which may be its deletion. Pass the object that the server returned.
//
// Use it for the writes of other clients. Reads already wait for the writes made through [Factory.Config].
//
// Usually the write's own event ends the wait. No event comes for some writes, such as to an object that a selector excludes.
// The factory then asks the workspace's shard for its resource version, which takes up to about six seconds if that shard's
// watch works. If no shard has the workspace, as after an unbind, the wait can last until the time of [WithMoveGrace] is over
// and every shard has responded.
func (i *Informer[T]) WaitForWrite(ctx context.Context, written T) error {
	if isNil(written) || written.GetResourceVersion() == "" {
		return errors.New("the object has no resourceVersion: pass the one that the server returned")
	}
	if i.filter.whyExcluded(written.GetNamespace(), written.GetName()) != nil {
		return nil
	}
	return i.cache.WaitForWrite(ctx, cache.Write{
		Key: i.keyOf(written), UID: written.GetUID(), Version: written.GetResourceVersion(),
		Final: written.GetDeletionTimestamp() != nil && len(written.GetFinalizers()) == 0,
	})
}
