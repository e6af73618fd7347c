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

// WithInformerOptions sets the default options for the informers of all kinds, such as [informer.WithCompaction] or
// [informer.WithNamespaces]. A transform must take and return a client.Object.
func WithInformerOptions(opts ...informer.Option) Option {
	return func(o *options) { o.informer = append(o.informer, opts...) }
}

// WithDeclaredType declares a type, and sets the options for its kind, as controller-runtime's ByObject does.
//
// The options apply to every Go type and version of the kind, so a transform may receive typed, unstructured and metadata-only
// objects. Each setting replaces that of [WithInformerOptions], as [informer.WithDefaults] describes. If several types of one
// kind have options, those are combined in order. It is an error if two of the types have different selectors or namespaces.
//
// The informer of the example's Go type starts as soon as there is a workspace, even if no controller has asked for it. So
// every replica caches the type, and a new replica takes over workspaces only after that informer has synced.
func WithDeclaredType(example client.Object, opts ...informer.Option) Option {
	return func(o *options) { o.types = append(o.types, typeOptions{example, opts}) }
}

// WithLiveReads makes each cluster's client read these kinds directly from the shard, in any Go type, as controller-runtime's
// DisableFor does. Such a read caches nothing.
func WithLiveReads(examples ...client.Object) Option {
	return func(o *options) { o.live = append(o.live, examples...) }
}

// WithDeclaredTypesOnly makes a read from the cache fail with controller-runtime's cache.ErrResourceNotCached, unless its type
// is watched or was given to [WithDeclaredType]. Without this option, a read of one object can start a watch of every shard.
func WithDeclaredTypesOnly() Option {
	return func(o *options) { o.declaredOnly = true }
}

// WithUnsafeDisableDeepCopy makes reads from the cache return objects that share their maps and slices with the cache. Copy
// such an object before you change it or pass it to a write. A typed object does not have its kind set.
//
// The option applies to the kinds of the examples, in any Go type. With no example, it sets the default for all other kinds. A
// read's own UnsafeDisableDeepCopy option overrides both.
func WithUnsafeDisableDeepCopy(disable bool, examples ...client.Object) Option {
	return func(o *options) { o.copies = append(o.copies, copyOption{disable, examples}) }
}
