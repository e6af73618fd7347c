package multicluster

import (
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/shardwatch/shardwatch/informer"
)

// Option configures a [Provider].
type Option func(*options)

type options struct {
	factory      []informer.FactoryOption
	informer     []informer.Option
	types        []typeOptions
	live         []client.Object
	copies       []copyOption
	declaredOnly bool
}

type typeOptions struct {
	example client.Object
	options []informer.Option
}

// copyOption is one call of WithUnsafeDisableDeepCopy.
type copyOption struct {
	disable  bool
	examples []client.Object
}

// WithFactoryOptions configures the provider's factory.
func WithFactoryOptions(opts ...informer.FactoryOption) Option {
	return func(o *options) { o.factory = append(o.factory, opts...) }
}

// WithInformerOptions gives the defaults for the informers of all kinds, such as [informer.WithCompaction]
// or [informer.WithNamespaces]. A transform is of client.Object.
func WithInformerOptions(opts ...informer.Option) Option {
	return func(o *options) { o.informer = append(o.informer, opts...) }
}

// WithDeclaredType declares a type, and gives the options of its kind, as controller-runtime's ByObject does.
//
// The options hold for every Go type and version of the kind, so a transform may get typed, unstructured and
// metadata-only objects. Each setting replaces that of [WithInformerOptions], as [informer.WithDefaults]
// describes. If several types of one kind have options, they are joined in order, and it is an error if
// two of the types have different selectors or namespaces.
//
// The informer of the example's Go type starts with the first workspace, and not only when a controller asks for it.
// So every replica caches it, and a new replica takes over workspaces only once it has synced.
func WithDeclaredType(example client.Object, opts ...informer.Option) Option {
	return func(o *options) { o.types = append(o.types, typeOptions{example, opts}) }
}

// WithLiveReads makes each cluster's client read these kinds from the shard, in any Go type,
// as controller-runtime's DisableFor does. Nothing is then cached for a read of them.
func WithLiveReads(examples ...client.Object) Option {
	return func(o *options) { o.live = append(o.live, examples...) }
}

// WithDeclaredTypesOnly makes a read from the cache fail with controller-runtime's
// cache.ErrResourceNotCached, unless its type is watched or was given to [WithDeclaredType]. Otherwise
// a read of one object can start a watch of every shard.
func WithDeclaredTypesOnly() Option {
	return func(o *options) { o.declaredOnly = true }
}

// WithUnsafeDisableDeepCopy makes reads from the cache return objects that share their maps and slices with
// it. Copy such an object before you change it or pass it to a write. A typed one does not have its kind set.
//
// It is for the kinds of the examples, in any Go type. With no example, it is the default for all other kinds.
// A read's own UnsafeDisableDeepCopy option replaces both.
func WithUnsafeDisableDeepCopy(disable bool, examples ...client.Object) Option {
	return func(o *options) { o.copies = append(o.copies, copyOption{disable, examples}) }
}
