package fake

import (
	"cmp"
	"maps"
	"slices"
	"sort"

	"k8s.io/apimachinery/pkg/labels"
)

// key names an object within a resource.
type key struct{ Cluster, Namespace, Name string }

func (k key) compare(other key) int {
	return cmp.Or(cmp.Compare(k.Cluster, other.Cluster), cmp.Compare(k.Namespace, other.Namespace), cmp.Compare(k.Name, other.Name))
}

// object is one version of a stored object. It never changes.
type object struct {
	key
	doc    document
	labels labels.Set
	// identity is the hash that the object is stored under, if its resource is exported.
	identity string
	// claimants are the other exports whose virtual workspaces show it. Like the
	// labels that kcp uses for this, they change only with a new version.
	claimants []*Export
}

// change is an entry of the history. A create has no before, a delete no after.
type change struct {
	version       uint64
	before, after *object
}

// collection is one resource on one shard: its objects, history and watches.
type collection struct {
	clusters map[string]map[key]*object
	history  []change
	// oldest is the lowest version from which every later change is remembered.
	oldest   uint64
	watchers map[*watcher]struct{}

	// sorted caches the last wildcard listing, which the next page needs again.
	sorted        []*object
	sortedVersion uint64
}

func (c *collection) get(k key) *object { return c.clusters[k.Cluster][k] }

// apply stores a change, remembers it among the last limit, and tells the watches.
func (c *collection) apply(ch change, limit int) {
	k := cmp.Or(ch.after, ch.before).key
	if c.clusters[k.Cluster] == nil {
		c.clusters[k.Cluster] = map[key]*object{}
	}
	ch.after.replace(c.clusters[k.Cluster], k)
	if len(c.clusters[k.Cluster]) == 0 {
		delete(c.clusters, k.Cluster)
	}

	c.history = append(c.history, ch)
	if len(c.history) > limit {
		c.oldest = c.history[0].version
		c.history[0] = change{}
		c.history = c.history[1:]
	}
	for w := range c.watchers {
		w.observe(ch)
	}
}

// replace puts o under k. A nil o stands for no object.
func (o *object) replace(objects map[key]*object, k key) {
	if o == nil {
		delete(objects, k)
	} else {
		objects[k] = o
	}
}

// forget drops the history up to version, the shard's current one.
func (c *collection) forget(version uint64) {
	c.history, c.oldest, c.sorted = nil, version, nil
}

func (c *collection) since(version uint64) []change {
	return c.history[sort.Search(len(c.history), func(i int) bool { return c.history[i].version > version }):]
}

// at returns, in order, the objects that a cluster or the wildcard had at a
// version no lower than oldest. The caller must not change the slice.
func (c *collection) at(cluster string, version uint64) []*object {
	objects := map[key]*object{}
	switch {
	case cluster != wildcard:
		maps.Copy(objects, c.clusters[cluster])
	case c.sorted != nil && c.sortedVersion == version:
		return c.sorted
	default:
		for _, inCluster := range c.clusters {
			maps.Copy(objects, inCluster)
		}
	}
	for _, ch := range slices.Backward(c.since(version)) {
		if k := cmp.Or(ch.after, ch.before).key; cluster == wildcard || k.Cluster == cluster {
			ch.before.replace(objects, k)
		}
	}
	sorted := slices.SortedFunc(maps.Values(objects), func(a, b *object) int { return a.compare(b.key) })
	if cluster == wildcard {
		c.sorted, c.sortedVersion = sorted, version
	}
	return sorted
}
