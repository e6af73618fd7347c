package fake

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
)

// Shard is one shard: its workspaces, its virtual workspaces and its faults.
type Shard struct {
	k      *KCP
	name   string
	server *server
	system *Workspace // system:shard, of which each shard has its own

	version     uint64
	first       uint64 // no object or bookmark has had a lower version
	oldest      uint64 // where the history of a resource with no changes starts
	collections map[schema.GroupResource]*collection
	bound       map[*Export]int // bindings that are here
	expected    map[*Export]int // bindings that are moving here
	scheduled   int             // how many Workspace objects have chosen it
	faults      []*fault
	forced      map[schema.GroupResource]Unserved
	healed      chan struct{} // closed and replaced by Heal
	removed     bool
	dryRun      bool // write stores nothing
}

// Shard returns the shard with that name.
func (k *KCP) Shard(name string) (s *Shard) {
	k.t.Helper()
	k.must("Shard", func() error {
		if s = k.findShard(name); s == nil {
			return fmt.Errorf("there is no shard %q", name)
		}
		return nil
	})
	return s
}

// Shards returns the shards in the order they were added.
func (k *KCP) Shards() []*Shard {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Clone(k.shards)
}

// AddShard starts an empty shard and creates its Shard object in root.
func (k *KCP) AddShard(name string) (s *Shard) {
	k.t.Helper()
	k.must("AddShard", func() (err error) {
		s, err = k.addShard(name)
		return err
	})
	return s
}

func (k *KCP) findShard(name string) *Shard {
	for _, s := range k.shards {
		if s.name == name {
			return s
		}
	}
	return nil
}

func (k *KCP) addShard(name string) (*Shard, error) {
	if problems := validation.IsDNS1123Label(name); len(problems) > 0 {
		return nil, fmt.Errorf("shard name %q: %s", name, strings.Join(problems, "; "))
	}
	if k.findShard(name) != nil {
		return nil, fmt.Errorf("there is already a shard %q", name)
	}
	// Shards start far apart and in no order, so that code which compares their
	// versions fails in a test too.
	first := 100_000 + (400_000+k.shardsAdded*618_000)%900_000
	k.shardsAdded++
	s := &Shard{
		k: k, name: name, version: first, first: first, oldest: first,
		collections: map[schema.GroupResource]*collection{},
		bound:       map[*Export]int{},
		expected:    map[*Export]int{},
		forced:      map[schema.GroupResource]Unserved{},
		healed:      make(chan struct{}),
	}
	s.system = s.emptyWorkspace(systemCluster, systemCluster)
	var err error
	if s.server, err = k.listen(name+"."+proxyHost, http.HandlerFunc(s.serveDirect)); err != nil {
		return nil, err
	}
	k.shards = append(k.shards, s)
	if len(k.shards) == 1 {
		err = k.createRoot(s)
	} else {
		err = s.publishIdentities()
	}
	if err != nil {
		return nil, err
	}
	return s, s.publish(nil)
}

func (k *KCP) createRoot(s *Shard) error {
	if _, err := s.workspace(rootCluster); err != nil {
		return err
	}
	for _, root := range rootExports {
		e, err := k.export(rootCluster, root.name, root.resources)
		if err != nil {
			return err
		}
		e.everywhere = true
	}
	if err := k.settle(); err != nil {
		return err
	}
	for _, e := range k.exports {
		k.common = append(k.common, e.apis...)
	}
	return nil
}

// publish writes the Shard object, with these labels unless they are nil.
func (s *Shard) publish(labels map[string]string) error {
	root, a := s.k.clusters[rootCluster], s.k.api(shardsResource)
	if old := root.get(a, "", s.name); old != nil && labels != nil {
		doc := old.doc.fork()
		doc.meta().SetLabels(labels)
		_, err := root.update(a, old, doc)
		return err
	}
	if labels == nil {
		labels = map[string]string{"name": s.name}
	}
	return root.publish(a, &corev1alpha1.Shard{
		ObjectMeta: metav1.ObjectMeta{Name: s.name, Labels: labels},
		Spec:       corev1alpha1.ShardSpec{BaseURL: s.URL(), ExternalURL: s.k.proxy.url, VirtualWorkspaceURL: s.URL()},
	})
}

// labels are those of the Shard object.
func (s *Shard) labels() labels.Set {
	if o := s.k.clusters[rootCluster].get(&api{Resource: shardsResource}, "", s.name); o != nil {
		return o.labels
	}
	return nil
}

// publishIdentities writes the ConfigMap in which a shard other than the root
// shard keeps the identities of root's exports.
func (s *Shard) publishIdentities() error {
	hashes := map[string]string{}
	for _, e := range s.k.exports {
		if e.everywhere {
			hashes[e.name] = e.identity
		}
	}
	return s.system.publish(configMapsAPI, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "apiexport-identity-cache"},
		Data:       hashes,
	})
}

// must is KCP.must for what cannot be done to a removed shard.
func (s *Shard) must(verb string, f func() error) {
	s.k.t.Helper()
	s.k.must(verb+" on shard "+s.name, func() error {
		if s.removed {
			return errors.New("the shard was removed")
		}
		return f()
	})
}

// Name returns the shard's name.
func (s *Shard) Name() string { return s.name }

// URL returns the shard's base URL. In memory it is https://NAME.kcp.test.
func (s *Shard) URL() string { return s.server.url }

// Config is [KCP.Config] with the shard's base URL as its Host.
func (s *Shard) Config() *rest.Config { return s.k.config(s.URL()) }

// SetLabels replaces the labels of the Shard object. Each Shard starts with the label "name". That label stays, unless labels
// sets it.
func (s *Shard) SetLabels(labels map[string]string) {
	s.k.t.Helper()
	all := map[string]string{"name": s.name}
	maps.Copy(all, labels)
	s.must("SetLabels", func() error { return s.publish(all) })
}

// Remove removes the shard and its workspaces. Its connections break, its Shard object is deleted, and its URLs leave the
// endpoint slices. A shard cannot be removed if it has root or an export, or takes part in a move.
func (s *Shard) Remove() {
	s.k.t.Helper()
	s.must("Remove", func() error { return s.remove(false) })
}

// RemoveButStayListed is like [Shard.Remove], but the shard's URLs stay in the endpoint slices until someone removes them. That
// is what happens in kcp to a shard that still has bindings.
func (s *Shard) RemoveButStayListed() {
	s.k.t.Helper()
	s.must("RemoveButStayListed", func() error { return s.remove(true) })
}

func (s *Shard) remove(staysListed bool) error {
	k := s.k
	for _, e := range k.exports {
		if e.exists() && e.workspace.shard == s {
			return fmt.Errorf("it holds the export %s", e)
		}
	}
	for _, ws := range k.clusters {
		if ws.move != nil && (ws.move.from == s || ws.move.to == s) {
			return fmt.Errorf("the workspace %s is moving", ws.path)
		}
	}
	for _, ws := range k.allWorkspaces() {
		if ws.shard == s {
			ws.forget()
		}
	}
	s.removed, s.system.shard = true, nil
	k.shards = slices.DeleteFunc(k.shards, func(other *Shard) bool { return other == s })
	s.server.shut()
	s.endWatches(nil, (*watcher).abort)
	s.heal()
	clear(s.collections)
	for _, e := range k.exports {
		if staysListed {
			e.deadURLs = append(e.deadURLs, e.url(s))
		}
	}
	root, a := k.clusters[rootCluster], k.api(shardsResource)
	if old := root.get(a, "", s.name); old != nil {
		root.delete(a, old)
	}
	k.noteShards()
	return nil
}

// List returns copies of the objects of a resource in all the shard's
// workspaces, ordered by cluster, namespace and name. Faults do not affect it.
func (s *Shard) List(resource schema.GroupVersionResource) (objects []*unstructured.Unstructured) {
	s.k.t.Helper()
	s.must("List", func() error {
		a, err := s.k.knownAPI(resource)
		if err == nil {
			s.k.read.Insert(a.groupResource())
			objects, err = a.copies(s.collection(a).at(wildcard, s.version))
		}
		return err
	})
	return objects
}

// Connections returns the number of connections open to the shard. Requests
// through the front-proxy add none.
func (s *Shard) Connections() int { return s.server.connections() }

// Watches returns the number of watches open on the shard, silent ones and
// those through the front-proxy included.
func (s *Shard) Watches() int {
	s.k.mu.Lock()
	defer s.k.mu.Unlock()
	n := 0
	for _, c := range s.collections {
		n += len(c.watchers)
	}
	return n
}

func (s *Shard) collection(a *api) *collection { return s.collectionOf(a.groupResource()) }

func (s *Shard) collectionOf(gr schema.GroupResource) *collection {
	c := s.collections[gr]
	if c == nil {
		c = &collection{clusters: map[string]map[key]*object{}, oldest: s.oldest, watchers: map[*watcher]struct{}{}}
		s.collections[gr] = c
	}
	return c
}

// write replaces before with after at the shard's next version, and returns
// what it stored. Either may be nil.
func (s *Shard) write(c *collection, before, after *object) *object {
	if s.dryRun {
		return after
	}
	s.version++
	after = after.withVersion(s.version)
	c.apply(change{version: s.version, before: before, after: after}, s.k.options.history)
	return after
}

func (o *object) withVersion(version uint64) *object {
	if o == nil {
		return nil
	}
	copied := *o
	copied.doc = o.doc.withVersion(version)
	return &copied
}
