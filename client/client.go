package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/private"
	"github.com/shardwatch/shardwatch/watchlist"
)

// AllWorkspaces makes [Client.List] list every workspace.
const AllWorkspaces logicalcluster.Name = "*"

// Client reads and writes the resource of one informer. It is safe for concurrent use.
type Client[T watchlist.Object] struct {
	lister   informer.Lister[T]
	informer private.Informer[T]
	rest     *rest.RESTClient
	broken   error
}

// For returns a client that reads from an informer, and writes through that informer's factory. Create it once and reuse it,
// because each client has its own rate limit if the factory's rest.Config sets a QPS.
func For[T watchlist.Object](objects *informer.Informer[T]) *Client[T] {
	c := &Client[T]{informer: sealed.Of(objects)}
	if c.informer != nil {
		c.lister = objects.Lister()
		c.rest, c.broken = rest.UnversionedRESTClientFor(dynamic.ConfigFor(c.informer.Config()))
	}
	return c
}

// Key returns the key of an object. Leave the namespace empty for a resource that has none.
func Key(workspace logicalcluster.Name, namespace, name string) string {
	return keys.Join(workspace.String(), namespace, name)
}

// KeyOf returns the key of an object that has come from the server.
func (c *Client[T]) KeyOf(obj T) string {
	return Key(c.workspaceOf(obj), obj.GetNamespace(), obj.GetName())
}

func (c *Client[T]) check(ctx context.Context) error {
	switch {
	case c == nil || c.informer == nil:
		return errors.New("the client is nil, or its informer is: make it with client.For, from the result of informer.For")
	case ctx == nil:
		return errors.New("the context is nil")
	}
	return c.broken
}

// checkRead fails for an informer that has stopped, because its cache would not receive later writes.
func (c *Client[T]) checkRead(ctx context.Context) error {
	if err := c.check(ctx); err != nil {
		return err
	}
	return c.informer.WhyStopped()
}

// Get returns the object with the given key, such as the key that a reconcile receives. See also [Key].
func (c *Client[T]) Get(ctx context.Context, key string) (obj T, _ error) {
	if err := c.checkRead(ctx); err != nil {
		return obj, err
	}
	cluster, namespace, name := keys.Split(key)
	switch {
	case name == "" || strings.Contains(name, "/"):
		return obj, fmt.Errorf("%q is not a key, which is cluster|namespace/name", key)
	case cluster == "" && c.informer.HasWorkspaces():
		return obj, fmt.Errorf("the key %q names no workspace: a key is cluster|namespace/name", key)
	}
	cached, err := c.lister.WithContext(ctx).GetByKey(key)
	if err != nil {
		return obj, cmp.Or(c.checkNamespace(namespace), err)
	}
	return copyOf(cached), nil
}

// List returns the objects of a workspace that match a selector. They are not sorted. A nil selector matches all. If the list
// may lack objects, List returns those that it has, together with [informer.ErrIncomplete].
func (c *Client[T]) List(ctx context.Context, workspace logicalcluster.Name, selector labels.Selector) (list []T, err error) {
	if err := c.checkRead(ctx); err != nil {
		return nil, err
	}
	switch lister := c.lister.WithContext(ctx); {
	case workspace == AllWorkspaces:
		list, err = lister.List(selector)
	case workspace == "" && c.informer.HasWorkspaces():
		err = errors.New("no workspace is named: for all of them, use client.AllWorkspaces")
	default:
		list, err = lister.Cluster(workspace).List(selector)
	}
	for n, obj := range list {
		list[n] = copyOf(obj)
	}
	return list, err
}

// checkNamespace knows whether the resource has namespaces only while the cache has an object. Otherwise it leaves the check to
// the server.
func (c *Client[T]) checkNamespace(namespace string) error {
	switch namespaced, known := c.informer.IsNamespaced(); {
	case known && namespaced && namespace == "":
		return fmt.Errorf("no namespace is given, and %s have one", c.informer.Resource().Resource)
	case known && !namespaced && namespace != "":
		return fmt.Errorf("the namespace %q is given, and %s have none", namespace, c.informer.Resource().Resource)
	}
	return nil
}

func copyOf[T watchlist.Object](obj T) T {
	copied, is := obj.DeepCopyObject().(T)
	if !is {
		panic(fmt.Sprintf("the method DeepCopyObject of %T returns another type: give that type one of its own", obj))
	}
	return copied
}

func isNil[T watchlist.Object](obj T) bool {
	value := reflect.ValueOf(obj)
	return !value.IsValid() || value.IsNil()
}
