package fake

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	kcpcrypto "github.com/kcp-dev/apimachinery/v2/pkg/util/crypto"
	"github.com/kcp-dev/logicalcluster/v3"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
)

const (
	wildcard      = "*"
	rootCluster   = "root"
	systemCluster = "system:shard"
)

// Workspace is a logical cluster. Its methods use the store directly. So no fault affects them and no request is recorded, but
// watches receive their changes.
type Workspace struct {
	k       *KCP
	path    string
	cluster string

	shard    *Shard // nil while no shard holds it
	bindings []*binding
	move     *Move
	// parent has its Workspace object, if there is one.
	parent *Workspace
	// defaults are the bindings that its type asks for, and that it has yet to get.
	defaults []tenancyv1alpha1.APIExportReference
	// childType is what its type gives to a child that names none, or nil.
	childType *tenancyv1alpha1.WorkspaceTypeReference
	removing  bool

	// ignored has the objects that the test has created with a status, and so plays kcp's part for.
	ignored sets.Set[types.UID]
	// statuses has what setStatus was last given for each object.
	statuses map[types.UID]map[string]any
	// identities stands for the Secrets that kcp would make for exports.
	identities    map[corev1.SecretReference]string
	dependents    map[types.UID]sets.Set[ref]
	deletedOwners map[types.UID]string // with their namespaces
	// tokenSecrets has the names of the Secrets that have asked for a token of each account.
	tokenSecrets map[ref]sets.Set[string]
	// blockers has one object for each deletion that waits. Only when that goes is there a need to look again.
	blockers sets.Set[types.UID]
}

func (s *Shard) emptyWorkspace(path, cluster string) *Workspace {
	return &Workspace{
		k: s.k, path: path, cluster: cluster, shard: s,
		ignored: sets.New[types.UID](), statuses: map[types.UID]map[string]any{}, identities: map[corev1.SecretReference]string{},
		dependents: map[types.UID]sets.Set[ref]{}, deletedOwners: map[types.UID]string{},
		tokenSecrets: map[ref]sets.Set[string]{}, blockers: sets.New[types.UID](),
	}
}

// Workspace returns the workspace with a path such as "root:org:team", and first creates it on this shard if there is none. Its
// parents need not exist. The path "system:shard" returns the shard's own system workspace.
func (s *Shard) Workspace(path string) (ws *Workspace) {
	s.k.t.Helper()
	s.must("Workspace", func() (err error) {
		if ws, err = s.workspace(path); err == nil && ws.shard != s {
			return fmt.Errorf("%s exists, but not on this shard", path)
		}
		return err
	})
	return ws
}

// Workspace returns the workspace with that path, wherever it is, and first
// creates it on the root shard if there is none.
func (k *KCP) Workspace(path string) (ws *Workspace) {
	k.t.Helper()
	k.must("Workspace", func() (err error) {
		ws, err = k.shards[0].workspace(path)
		return err
	})
	return ws
}

// newClusterName is described at [Workspace.Cluster].
func (k *KCP) newClusterName(path string) string {
	name := strings.ReplaceAll(strings.TrimPrefix(path, rootCluster+":"), ":", "-")
	if len(name) > validation.DNS1123LabelMaxLength || k.clusters[name] != nil {
		return kcpcrypto.Base36Sha224.StringPad(path)[:16]
	}
	return name
}

// findWorkspace looks up a cluster name or a path, which can also begin with a cluster name.
func (k *KCP) findWorkspace(name string) *Workspace {
	first, below, isPath := strings.Cut(name, ":")
	ws := k.clusters[first]
	if ws == nil || !isPath {
		return ws
	}
	return k.paths[ws.path+":"+below]
}

func (s *Shard) workspace(path string) (*Workspace, error) {
	if path == systemCluster {
		return s.system, nil
	}
	if ws := s.k.paths[path]; ws != nil {
		return ws, nil
	}
	return s.newWorkspace(path, recipe{isUniversal: true})
}

func (s *Shard) newWorkspace(path string, r recipe) (*Workspace, error) {
	segments := strings.Split(path, ":")
	if segments[0] != rootCluster || slices.ContainsFunc(segments, func(s string) bool { return len(validation.IsDNS1123Label(s)) > 0 }) {
		return nil, fmt.Errorf("%q is not a path such as root:org:team", path)
	}
	ws := s.emptyWorkspace(path, s.k.newClusterName(path))
	ws.defaults, ws.childType = r.bindings, r.childType
	s.k.clusters[ws.cluster], s.k.paths[path] = ws, ws
	for above := range ws.pathsAbove() {
		s.k.below[above] = append(s.k.below[above], ws)
	}
	status := corev1alpha1.LogicalClusterStatus{
		URL: s.k.proxy.url + "/clusters/" + ws.cluster, Phase: corev1alpha1.LogicalClusterPhaseReady,
		Initializers: r.initializers, Terminators: r.terminators,
	}
	if len(r.initializers)+len(r.bindings) > 0 {
		status.Phase = corev1alpha1.LogicalClusterPhaseInitializing
	}
	err := ws.publish(logicalClustersAPI, &corev1alpha1.LogicalCluster{
		ObjectMeta: metav1.ObjectMeta{Name: corev1alpha1.LogicalClusterName, Annotations: map[string]string{pathAnnotation: path}},
		Spec:       corev1alpha1.LogicalClusterSpec{Initializers: r.initializers, Terminators: r.terminators},
		Status:     status,
	})
	if err == nil && r.isUniversal {
		_, err = ws.submit(namespacesAPI, namespacesAPI.New("", metav1.NamespaceDefault).Object)
	}
	return ws, err
}

// Path returns the workspace's path.
func (ws *Workspace) Path() logicalcluster.Path { return logicalcluster.NewPath(ws.path) }

// Cluster returns the name of its logical cluster, which is the path without
// "root:" and with dashes for colons: "root:org:team" has the name "org-team".
// If that is taken, or longer than 63 characters, the name is a hash of the path.
func (ws *Workspace) Cluster() logicalcluster.Name { return logicalcluster.Name(ws.cluster) }

// Shard returns the shard that holds the workspace. It is nil between
// [Move.Leave] and a later [Move.Arrive], and once it or its shard is removed.
func (ws *Workspace) Shard() *Shard {
	ws.k.mu.Lock()
	defer ws.k.mu.Unlock()
	return ws.shard
}

// Config is like [KCP.Config], but has this workspace in its Host. Use it for a client that knows nothing of kcp.
func (ws *Workspace) Config() *rest.Config {
	if s := ws.Shard(); s != nil && s.system == ws {
		return ws.k.config(s.URL() + "/clusters/" + ws.path)
	}
	return ws.k.config(ws.k.proxy.url + "/clusters/" + ws.path)
}

// must is KCP.must for what needs the workspace to be on a shard.
func (ws *Workspace) must(verb string, f func() error) {
	ws.k.t.Helper()
	ws.k.must(verb+" in "+ws.path, func() error {
		if ws.shard == nil {
			return errors.New("no shard holds the workspace")
		}
		return f()
	})
}

// Create stores a typed or unstructured object, its status included, and returns a copy of what it stored. A typed object needs
// no TypeMeta if its Go type is named after its kind. If the object needs a namespace and has none, it gets "default". A
// namespace that does not exist is created. Nothing is validated, so a test can store what a server would refuse.
func (ws *Workspace) Create(obj runtime.Object) (created *unstructured.Unstructured) {
	ws.k.t.Helper()
	ws.must("Create", func() error {
		a, doc, err := ws.admit(obj)
		if err != nil {
			return err
		}
		o, err := ws.store(a, doc)
		if err == nil {
			ws.addNamespaceOf(o)
			created, err = a.copy(o)
		}
		return err
	})
	return created
}

// store creates an object for the test.
func (ws *Workspace) store(a *api, doc document) (*object, error) {
	if isKCPGroup(a.GVR.Group) && hasStatus(doc) {
		o, err := ws.create(a, doc)
		if err == nil {
			ws.ignored.Insert(o.uid())
		}
		return o, err
	}
	if a == ws.k.api(workspaces) {
		if _, err := ws.recipeOf(cmp.Or(decoded[tenancyv1alpha1.Workspace](&object{doc: doc}), new(tenancyv1alpha1.Workspace))); err != nil {
			return nil, err
		}
	}
	ws.noteIfIdle(a, doc.meta().GetName())
	return ws.submit(a, doc)
}

// Update replaces an object, its status included, whatever resource version and UID obj has. Its argument and result are as for
// [Workspace.Create].
func (ws *Workspace) Update(obj runtime.Object) (updated *unstructured.Unstructured) {
	ws.k.t.Helper()
	ws.must("Update", func() error {
		a, doc, err := ws.admit(obj)
		if err != nil {
			return err
		}
		old := ws.get(a, doc.meta().GetNamespace(), doc.meta().GetName())
		if old == nil {
			return apierrors.NewNotFound(a.groupResource(), doc.meta().GetName())
		}
		if a == namespacesAPI {
			completeNamespace(old, doc)
		}
		o, err := ws.update(a, old, doc)
		if err == nil {
			updated, err = a.copy(o)
		}
		return err
	})
	return updated
}

// Delete deletes an object, which must exist. An object with finalizers gets a deletionTimestamp, and is removed when an update
// removes the last finalizer. The objects that it owns are deleted too. An export's own endpoint slice stays deleted, although
// kcp would recreate it.
func (ws *Workspace) Delete(resource schema.GroupVersionResource, namespace, name string) {
	ws.k.t.Helper()
	ws.must("Delete", func() error {
		a, err := ws.knownAPI(resource)
		if err != nil {
			return err
		}
		old := ws.get(a, a.namespaceFor(namespace), name)
		if old == nil {
			return apierrors.NewNotFound(a.groupResource(), name)
		}
		if e := ws.k.findExport(ws, name); e != nil && a == slicesAPI {
			e.staysWithoutSlice = true
		}
		ws.delete(a, old)
		return nil
	})
}

// Get returns a copy of an object, or nil if there is none.
func (ws *Workspace) Get(resource schema.GroupVersionResource, namespace, name string) (obj *unstructured.Unstructured) {
	ws.k.t.Helper()
	ws.must("Get", func() error {
		a, err := ws.knownAPI(resource)
		if err != nil {
			return err
		}
		ws.k.read.Insert(a.groupResource())
		if o := ws.get(a, a.namespaceFor(namespace), name); o != nil {
			obj, err = a.copy(o)
		}
		return err
	})
	return obj
}

// List returns copies of the objects of a resource, ordered by namespace and name.
func (ws *Workspace) List(resource schema.GroupVersionResource) (objects []*unstructured.Unstructured) {
	ws.k.t.Helper()
	ws.must("List", func() error {
		a, err := ws.knownAPI(resource)
		if err == nil {
			ws.k.read.Insert(a.groupResource())
			objects, err = a.copies(ws.list(a))
		}
		return err
	})
	return objects
}

// admit finds the resource of an object that the test gave, and copies the object.
func (ws *Workspace) admit(obj runtime.Object) (*api, document, error) {
	value := reflect.Indirect(reflect.ValueOf(obj))
	if !value.IsValid() {
		return nil, nil, errors.New("the object is nil")
	}
	gvk := obj.GetObjectKind().GroupVersionKind()
	if gvk.Kind == "" {
		gvk = schema.GroupVersionKind{Kind: value.Type().Name()}
		if known, _, err := scheme().ObjectKinds(obj); err == nil {
			gvk = known[0]
		}
	}
	var found *api
	for _, a := range ws.apis(false) {
		if a.gvk() != gvk && (gvk.Version != "" || a.Kind != gvk.Kind) {
			continue
		}
		if found != nil && found.groupResource() != a.groupResource() {
			return nil, nil, fmt.Errorf("a %T could be one of %s or of %s; set its apiVersion and kind", obj, found.groupResource(), a.groupResource())
		}
		found = a
	}
	if found == nil {
		return nil, nil, fmt.Errorf("kind %q (apiVersion %q) is not served here; %s", gvk.Kind, gvk.GroupVersion(), ws.adviceForUnknownKind())
	}
	doc, err := documentOf(obj)
	if err == nil {
		doc, err = found.stored(doc)
	}
	if err != nil {
		return nil, nil, err
	}
	doc.meta().SetNamespace(found.namespaceFor(doc.meta().GetNamespace()))
	return found, doc, nil
}

func (ws *Workspace) adviceForUnknownKind() string {
	for _, b := range ws.bindings {
		if b.export.broken != (problem{}) {
			return fmt.Sprintf("the export %s cannot use its %s", b.export, b.export.broken.message)
		}
	}
	return "check its spelling, and bind its export or use WithResources (a CustomResourceDefinition has no effect)"
}

// apis returns the resources of the workspace, or only those that clients can use yet.
func (ws *Workspace) apis(readyOnly bool) []*api {
	apis := slices.Clip(ws.k.common)
	for _, b := range ws.bindings {
		if b.ready || !readyOnly {
			apis = append(apis, b.apis...)
		}
	}
	return apis
}

// knownAPI prefers the export that the workspace binds, where several have the resource.
func (ws *Workspace) knownAPI(resource schema.GroupVersionResource) (*api, error) {
	if a := findAPI(ws.apis(false), resource); a != nil {
		return a, nil
	}
	return ws.k.knownAPI(resource)
}

func (k *KCP) knownAPI(resource schema.GroupVersionResource) (*api, error) {
	if a := findAPI(k.common, resource); a != nil {
		return a, nil
	}
	for _, e := range k.exports {
		if a := findAPI(e.apis, resource); a != nil {
			return a, nil
		}
	}
	return nil, fmt.Errorf("resource %q is not built in, exported or given to WithResources", resource)
}

func (a *api) namespaceFor(given string) string {
	switch {
	case a.ClusterScoped:
		return ""
	case given == "":
		return metav1.NamespaceDefault
	}
	return given
}

func (a *api) copy(o *object) (*unstructured.Unstructured, error) {
	doc, err := a.served(o.doc)
	if err != nil {
		return nil, err
	}
	return doc.meta().DeepCopy(), nil
}

func (a *api) copies(objects []*object) ([]*unstructured.Unstructured, error) {
	var copies []*unstructured.Unstructured
	for _, o := range objects {
		copied, err := a.copy(o)
		if err != nil {
			return nil, err
		}
		copies = append(copies, copied)
	}
	return copies, nil
}
