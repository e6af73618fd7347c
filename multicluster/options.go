package multicluster

import (
	"time"

	"github.com/shardwatch/shardwatch/informer"
)

// defaultMoveGrace is several times the gap that a move leaves when the
// destination has yet to serve the export.
const defaultMoveGrace = 30 * time.Second

// Option configures a [Provider].
type Option func(*options)

type options struct {
	factory  []informer.FactoryOption
	informer []informer.Option
}

// WithFactoryOptions configures the provider's factory. They are applied after
// the provider's one default, a move grace of 30 seconds.
func WithFactoryOptions(opts ...informer.FactoryOption) Option {
	return func(o *options) { o.factory = append(o.factory, opts...) }
}

// WithReplicas divides the shards among a group of replicas, from package replicas. This
// one engages only the workspaces of the shards that it owns.
//
// Leave the manager's leader election off, and give each controller [Provider.NewQueue]
// and [Provider.Guard].
func WithReplicas(group informer.ReplicaGroup) Option {
	return WithFactoryOptions(informer.WithReplicas(group))
}

// WithInformerOptions configures the informer of every type, as with
// [informer.WithCompaction] or [informer.WithNamespaces]. A transform is of
// client.Object, and must keep the annotation kcp.io/cluster.
func WithInformerOptions(opts ...informer.Option) Option {
	return func(o *options) { o.informer = append(o.informer, opts...) }
}
