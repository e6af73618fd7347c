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
	declaredOnly bool
}

type typeOptions struct {
	example client.Object
	options []informer.Option
}

// WithFactoryOptions configures the provider's factory.
func WithFactoryOptions(opts ...informer.FactoryOption) Option {
	return func(o *options) { o.factory = append(o.factory, opts...) }
}

// WithInformerOptions configures the informer of every type, as with
// [informer.WithCompaction] or [informer.WithNamespaces]. A transform is of client.Object.
func WithInformerOptions(opts ...informer.Option) Option {
	return func(o *options) { o.informer = append(o.informer, opts...) }
}

// WithDeclaredType declares a type, and configures its informer after [WithInformerOptions]. Typed,
// unstructured and metadata-only objects of one kind are three types.
//
// Its informer starts with the first workspace, and not only when a controller asks for it.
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
