// Package client reads and writes one resource in all workspaces, with your Go type and no scheme.
//
//	widgets := client.For(widgetInformer)
//	widget, err := widgets.Get(ctx, key)
//	widget, err = widgets.PatchStatus(ctx, widget, func(w *Widget) { w.Status.Reserved = 3 })
//
// The type may also be *unstructured.Unstructured or *metav1.PartialObjectMetadata.
//
// # Reads
//
// Reads come from the informer's cache, and return your own copies. A read shows each write that had returned
// when it began, or a later state. That holds for all clients of one factory, and for any other that is built on its
// Config. A read waits for that until its context ends, but not for a shard that is failing. Its errors are those
// of [informer.ScopedLister.Get], and informer.ErrStopped once the informer has ended.
//
// # Writes
//
// Writes go to the shard that has the workspace now. There is no Update, as it would erase the fields that
// your Go type lacks. [Client.Patch] sends only what you changed. [Client.Delete] fails with a
// conflict if another object has taken the name.
//
// A call with bad arguments returns an error that names the cause, and sends nothing. The server's errors are
// apimachinery's, so apierrors.IsNotFound and IsConflict work. For the others, see [informer.Factory.Config].
//
// If the factory's source is one cluster, keys are namespace/name, and the workspace is always empty.
package client
