// Package shardwatch lists the packages of a client SDK that gives a kcp controller
// one informer over every shard. It holds no code; start with package informer.
//
//   - [github.com/shardwatch/shardwatch/informer] is the factory, the merged
//     informer, its listers, handlers and status.
//   - [github.com/shardwatch/shardwatch/informer/shards] says which endpoints
//     exist: an APIExport's, the Shard objects', a fixed list, or one cluster.
//   - [github.com/shardwatch/shardwatch/informer/metrics] exports a factory's
//     status to Prometheus.
//   - [github.com/shardwatch/shardwatch/informer/disk] saves a factory's caches in a
//     file, so that a restart asks only for what has changed.
//   - [github.com/shardwatch/shardwatch/client] reads and writes one resource in
//     all workspaces, with your Go type. Its reads show its writes.
//   - [github.com/shardwatch/shardwatch/controller] runs a reconcile function, with
//     a queue that is fair to workspaces, and handles finalizers.
//   - [github.com/shardwatch/shardwatch/replicas] divides the work among a
//     controller's replicas, or elects one leader.
//   - [github.com/shardwatch/shardwatch/watchlist] is one resource on one
//     endpoint, as a stream that recovers from failures.
//   - [github.com/shardwatch/shardwatch/identity] finds APIExport identity hashes.
//   - [github.com/shardwatch/shardwatch/roundtripper] adds those hashes to
//     requests, derives each endpoint's TLS and credentials, and routes by
//     logical cluster.
//   - [github.com/shardwatch/shardwatch/fake] is a multi-shard kcp for unit tests.
//
// The command github.com/shardwatch/shardwatch/cmd/shardwatch lists objects and tenants on all shards,
// and finds out why a tenant is not reconciled.
// The provider for multicluster-runtime is a module of
// its own, github.com/shardwatch/shardwatch/multicluster.
package shardwatch
