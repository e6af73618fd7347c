package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
)

// Create creates an object in a workspace, and returns it as the server has stored it. It does not change obj.
//
// An object of a Go type needs no apiVersion and no kind. Its kind is then the one given by informer.WithKind, or else the name
// of the type.
func (c *Client[T]) Create(ctx context.Context, workspace logicalcluster.Name, obj T) (created T, _ error) {
	if err := c.checkObject(ctx, obj); err != nil {
		return created, err
	}
	body, err := c.creation(obj)
	if err == nil {
		err = c.checkPlace(workspace, obj.GetNamespace())
	}
	if err != nil {
		return created, c.refusal("create", obj, err)
	}
	created, err = c.decode(c.in(c.rest.Post(), workspace, obj).Body(body).Do(ctx))
	if _, known := c.informer.IsNamespaced(); !known && isNoSuchPath(err) {
		err = fmt.Errorf("%w (check that the object has a namespace if %s do, and otherwise none)", err, c.informer.Resource().Resource)
	}
	return created, err
}

func isNoSuchPath(err error) bool {
	status, is := errors.AsType[*apierrors.StatusError](err)
	namesObject := is && status.ErrStatus.Details != nil && status.ErrStatus.Details.Name != ""
	return apierrors.IsMethodNotSupported(err) || apierrors.IsNotFound(err) && !namesObject
}

// creation returns the JSON of a new object.
func (c *Client[T]) creation(obj T) ([]byte, error) {
	given, version := obj.GetObjectKind().GroupVersionKind(), c.informer.Resource().GroupVersion()
	kind := cmp.Or(given.Kind, c.informer.Kind())
	_, isMetadata := runtime.Object(obj).(*metav1.PartialObjectMetadata)
	switch {
	case isMetadata:
		return nil, errors.New("metadata alone is not an object: use a client of a Go type, or of unstructured objects")
	case kind == "":
		return nil, errors.New("it has no kind")
	case given.Version != "" && given.GroupVersion() != version:
		return nil, fmt.Errorf("its apiVersion is %q, and the client's is %q", given.GroupVersion(), version)
	case obj.GetName() == "" && obj.GetGenerateName() == "":
		return nil, errors.New("it has neither a name nor a generateName")
	case len(rest.IsValidPathSegmentName(obj.GetName())) > 0:
		return nil, fmt.Errorf("its name %s", rest.IsValidPathSegmentName(obj.GetName())[0])
	case obj.GetResourceVersion() != "":
		return nil, errors.New("it has a resourceVersion, so it has been created before: change it with Patch, or clear that field in a copy")
	}
	obj = copyOf(obj)
	obj.GetObjectKind().SetGroupVersionKind(version.WithKind(kind))
	return json.Marshal(obj)
}

// Delete deletes an object that you have read. If it has been recreated since you read it, the error is a conflict. The objects
// that it owns are deleted in the background.
func (c *Client[T]) Delete(ctx context.Context, obj T) error {
	if err := c.checkObject(ctx, obj); err != nil {
		return err
	}
	if err := c.checkStored(obj, "UID", string(obj.GetUID())); err != nil {
		return c.refusal("delete", obj, err)
	}
	options, err := json.Marshal(metav1.DeleteOptions{
		TypeMeta:      metav1.TypeMeta{APIVersion: "v1", Kind: "DeleteOptions"},
		Preconditions: metav1.NewUIDPreconditions(string(obj.GetUID())), PropagationPolicy: new(metav1.DeletePropagationBackground),
	})
	if err != nil {
		return err
	}
	return c.in(c.rest.Delete(), c.workspaceOf(obj), obj).Name(obj.GetName()).Body(options).Do(ctx).Error()
}

func (c *Client[T]) checkObject(ctx context.Context, obj T) error {
	if err := c.check(ctx); err != nil {
		return err
	}
	if isNil(obj) {
		return errors.New("the object is nil")
	}
	return nil
}

// checkStored is for an object that must have come from the server, with the field that the call needs.
func (c *Client[T]) checkStored(obj T, field, value string) error {
	const advice = "pass an object that Get, List or a write has returned, and let no transform remove that field"
	switch {
	case obj.GetName() == "":
		return errors.New("it has no name: " + advice)
	case value == "":
		return fmt.Errorf("it has no %s: %s", field, advice)
	case c.workspaceOf(obj) == "" && !c.informer.IsOneCluster():
		return fmt.Errorf("it has no annotation %s to name its workspace: %s", logicalcluster.AnnotationKey, advice)
	}
	return c.checkPlace(c.workspaceOf(obj), obj.GetNamespace())
}

func (c *Client[T]) checkPlace(workspace logicalcluster.Name, namespace string) error {
	if !c.informer.IsOneCluster() {
		return cmp.Or(kcpurl.CheckCluster(workspace.Path()), c.checkNamespace(namespace))
	}
	if workspace != "" {
		return fmt.Errorf("the source is one cluster, so leave out the workspace %q", workspace)
	}
	return c.checkNamespace(namespace)
}

func (c *Client[T]) refusal(verb string, obj T, cause error) error {
	return fmt.Errorf("cannot %s %s %q: %w", verb, c.informer.Resource().Resource, cmp.Or(obj.GetName(), obj.GetGenerateName()), cause)
}

func (c *Client[T]) workspaceOf(obj T) logicalcluster.Name {
	if c.informer.IsOneCluster() {
		return ""
	}
	return logicalcluster.From(obj)
}

// in aims a request at the collection that has an object.
func (c *Client[T]) in(request *rest.Request, workspace logicalcluster.Name, obj T) *rest.Request {
	resource, cluster, root := c.informer.Resource(), "", "apis"
	if workspace != "" {
		cluster = workspace.Path().RequestPath()
	}
	if resource.Group == "" {
		root = "api"
	}
	return request.AbsPath(cluster, root, resource.Group, resource.Version).
		NamespaceIfScoped(obj.GetNamespace(), obj.GetNamespace() != "").Resource(resource.Resource)
}

func (c *Client[T]) decode(result rest.Result) (obj T, _ error) {
	if err := result.Error(); err != nil {
		return obj, err
	}
	body, _ := result.Raw() // Its error is that of Error.
	obj, err := c.informer.Decode(body)
	if err != nil {
		return *new(T), fmt.Errorf("the write succeeded, but its response does not decode: %w", err)
	}
	return obj, nil
}
