package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/client/internal/diff"
)

// Patch calls change with a copy of obj, sends the difference, and returns the object as the server has stored it. If nothing
// differs, it sends nothing. It does not change obj. Changes that you made to obj before the call are not sent.
//
// If the object has changed on the server since you read it, the error is a conflict.
//
// Fields that your Go type lacks stay as they are, also in the items of a list. For that, Patch matches each item of the
// changed list with an old item. Two items match if they are equal, or have the same value in their identifying field. That is
// the first of uid, id, name, key and type that the item has. If this does not decide, an item matches the most similar one. It
// is new if it has nothing in common with any. A change to a list sometimes needs one more request, which reads the object.
//
// If the resource has a status subresource, change the status with [Client.PatchStatus]. In a Patch, the server ignores a
// change to the status and stores the rest. Patch then returns the stored object together with an error.
func (c *Client[T]) Patch(ctx context.Context, obj T, change func(T)) (T, error) {
	return c.patch(ctx, obj, change, "")
}

// PatchStatus is [Client.Patch] for the status subresource. A change to anything else is an error.
func (c *Client[T]) PatchStatus(ctx context.Context, obj T, change func(T)) (T, error) {
	return c.patch(ctx, obj, change, status)
}

const status = "status"

func (c *Client[T]) patch(ctx context.Context, obj T, change func(T), subresource string) (none T, _ error) {
	if err := c.checkObject(ctx, obj); err != nil {
		return none, err
	}
	changed, d, err := c.difference(obj, change, subresource)
	if err != nil {
		return none, c.refusal("patch", obj, err)
	}
	if len(d.Fields()) == 0 {
		return changed, nil
	}
	patched, err := c.send(ctx, obj, d, subresource)
	if subresource == status && apierrors.IsNotFound(err) {
		return none, fmt.Errorf("%w (if it exists, %s have no status subresource: use Patch)", err, c.informer.Resource().Resource)
	}
	if err == nil && subresource == "" && slices.Contains(d.Fields(), status) {
		if effect, err := diff.New(obj, patched); err == nil && !slices.Contains(effect.Fields(), status) {
			return patched, fmt.Errorf("the server has ignored the change to the status of %s %q: use PatchStatus for that", c.informer.Resource().Resource, obj.GetName())
		}
	}
	return patched, err
}

// difference returns the changed copy too.
func (c *Client[T]) difference(obj T, change func(T), subresource string) (changed T, _ *diff.Diff, _ error) {
	if change == nil {
		return changed, nil, errors.New("the function is nil")
	}
	if err := c.checkStored(obj, "resourceVersion", obj.GetResourceVersion()); err != nil {
		return changed, nil, err
	}
	changed = copyOf(obj)
	change(changed)
	c.keepWorkspace(obj, changed)
	identity := func(obj T) [4]string {
		return [...]string{obj.GetName(), obj.GetNamespace(), string(obj.GetUID()), obj.GetResourceVersion()}
	}
	if identity(changed) != identity(obj) {
		return changed, nil, errors.New("the function has changed its name, namespace, UID or resourceVersion")
	}
	d, err := diff.New(obj, changed)
	if err != nil {
		return changed, nil, err
	}
	for _, field := range d.Fields() {
		if subresource == status && field != status {
			return changed, nil, fmt.Errorf("the function has changed its %s, which the status subresource ignores: use Patch for that", field)
		}
	}
	return changed, d, nil
}

// keepWorkspace restores the annotation kcp.io/cluster, in case the user's function has replaced all annotations. Only kcp sets
// that one.
func (c *Client[T]) keepWorkspace(obj, changed T) {
	if workspace := c.workspaceOf(obj); c.workspaceOf(changed) != workspace {
		changed.SetAnnotations(labels.Merge(changed.GetAnnotations(), labels.Set{logicalcluster.AnnotationKey: workspace.String()}))
	}
}

// send sends the patch. It first reads the object from the server only if the patch depends on fields that obj lacks.
func (c *Client[T]) send(ctx context.Context, obj T, d *diff.Diff, subresource string) (none T, _ error) {
	send := func(kind types.PatchType, body []byte) (T, error) {
		return c.decode(c.in(c.rest.Patch(kind), c.workspaceOf(obj), obj).Name(obj.GetName()).Suffix(subresource).Body(body).Do(ctx))
	}
	transforms := c.informer.Transforms()
	if body, isSafe := d.MergePatch(obj.GetResourceVersion(), transforms); isSafe {
		return send(types.MergePatchType, body)
	}
	if body, isSafe := d.GuessJSONPatch(obj.GetResourceVersion()); isSafe && !transforms {
		if patched, err := send(types.JSONPatchType, body); !didNotApply(err) {
			return patched, err
		}
	}
	stored, err := c.readStored(ctx, obj)
	if err != nil {
		return none, err
	}
	body, err := d.JSONPatch(obj.GetResourceVersion(), stored)
	if err != nil {
		return none, c.refusal("patch", obj, err)
	}
	patched, err := send(types.JSONPatchType, body)
	if didNotApply(err) {
		_, changedSince := c.readStored(ctx, obj)
		err = cmp.Or(changedSince, err)
	}
	return patched, err
}

// didNotApply reports whether a JSON patch may have named a path that the object lacks. The server
// finds that before it compares the versions, and names no field for it.
func didNotApply(err error) bool {
	failure, is := errors.AsType[*apierrors.StatusError](err)
	namesField := func(cause metav1.StatusCause) bool { return cause.Field != "" }
	return is && apierrors.IsInvalid(err) && (failure.ErrStatus.Details == nil || !slices.ContainsFunc(failure.ErrStatus.Details.Causes, namesField))
}

// readStored returns the server's JSON of obj, at obj's resource version. It uses a list, because the user of an informer has
// that permission.
func (c *Client[T]) readStored(ctx context.Context, obj T) (json.RawMessage, error) {
	byName := fields.OneTermEqualSelector("metadata.name", obj.GetName()).String()
	result := c.in(c.rest.Get(), c.workspaceOf(obj), obj).Param("fieldSelector", byName).Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	body, _ := result.Raw() // Its error is that of Error.
	var list struct{ Items []json.RawMessage }
	var stored metav1.PartialObjectMetadata
	err := json.Unmarshal(body, &list)
	resource := c.informer.Resource().GroupResource()
	if err != nil || len(list.Items) == 0 {
		return nil, cmp.Or[error](err, apierrors.NewNotFound(resource, obj.GetName()))
	}
	if err = json.Unmarshal(list.Items[0], &stored); err == nil && stored.ResourceVersion != obj.GetResourceVersion() {
		err = apierrors.NewConflict(resource, obj.GetName(), errors.New("the object has changed since it was read"))
	}
	return list.Items[0], err
}
