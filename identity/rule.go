package identity

import (
	"slices"

	"github.com/kcp-dev/sdk/apis/core"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
)

// A Rule says which resources need an identity hash, and where to find it. If a rule is not valid, [NewResolver] returns the
// error.
type Rule struct {
	mappings []mapping
	err      error
}

type mapping struct {
	// key has no Resource if it stands for a whole group.
	key schema.GroupResource
	// sources are tried in order.
	sources []Source
	// optional marks an export that not every installation has.
	optional bool
}

// Group is a rule for every resource of an API group that has no rule of its
// own. The core group is "".
func Group(group string, source Source) Rule {
	return Rule{
		mappings: []mapping{{key: schema.GroupResource{Group: group}, sources: []Source{source}}},
		err:      kcpurl.CheckGroup(group),
	}
}

// Resource is a rule for one resource.
func Resource(resource schema.GroupResource, source Source) Rule {
	return Rule{
		mappings: []mapping{{key: resource, sources: []Source{source}}},
		err:      kcpurl.CheckGroupResource(resource),
	}
}

// RootExports is the rule for the APIs that kcp itself exports from the root workspace: the groups tenancy.kcp.io and
// topology.kcp.io, and the resources shards.core.kcp.io and logicalclustermigrations.migration.kcp.io. The resolver's config
// must reach the root workspace.
//
// Pass nil as local on the root shard, and in a program outside kcp. On another shard, pass that shard's own rest.Config. Its
// ConfigMap of identity hashes is then read first, so that the shard can start while the root shard is down.
//
// Not every kcp has the migration export, so [Resolver.Resolve] skips it. The first request that needs its hash looks it up.
func RootExports(local *rest.Config) Rule {
	sources := func(export string) []Source {
		list := []Source{FromExport(core.RootCluster.Path(), export)}
		if local == nil {
			return list
		}
		cached := FromConfigMap(export)
		cached.config = local
		return slices.Insert(list, 0, cached)
	}
	return Rule{mappings: []mapping{
		{key: schema.GroupResource{Group: "tenancy.kcp.io"}, sources: sources("tenancy.kcp.io")},
		{key: schema.GroupResource{Group: "topology.kcp.io"}, sources: sources("topology.kcp.io")},
		{key: schema.GroupResource{Group: "core.kcp.io", Resource: "shards"}, sources: sources("shards.core.kcp.io")},
		{
			key:      schema.GroupResource{Group: "migration.kcp.io", Resource: "logicalclustermigrations"},
			sources:  sources("migration.kcp.io"),
			optional: true,
		},
	}}
}

// subject names what a mapping's key stands for.
func subject(key schema.GroupResource) string {
	switch {
	case key.Resource != "":
		return key.String()
	case key.Group == "":
		return "the core group"
	default:
		return "group " + key.Group
	}
}
