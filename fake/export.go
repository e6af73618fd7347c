package fake

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Export is an APIExport. The fake keeps the APIExportEndpointSlice of the same
// name in step with its bindings, for as long as that slice exists.
type Export struct {
	k         *KCP
	workspace *Workspace
	name      string
	apis      []*api

	identity string
	created  metav1.Time
	claims   []*claim
	// deadURLs are those of deleted shards, which stay in the slice until someone removes them.
	deadURLs []string
	// everywhere marks root's own exports, which every workspace has unasked.
	everywhere bool
}

// Export creates an APIExport and its empty endpoint slice in the workspace that
// [KCP.Workspace] gives for path. With no resources, it returns the export of
// that name if there is one, such as "tenancy.kcp.io" in root.
func (k *KCP) Export(path, name string, resources ...Resource) (e *Export) {
	k.t.Helper()
	k.must("Export", func() (err error) {
		e, err = k.export(path, name, resources)
		return err
	})
	return e
}

func (k *KCP) export(path, name string, resources []Resource) (*Export, error) {
	if problems := validation.IsDNS1123Subdomain(name); len(problems) > 0 {
		return nil, fmt.Errorf("export name %q: %s", name, strings.Join(problems, "; "))
	}
	ws, err := k.shards[0].workspace(path)
	if err != nil {
		return nil, err
	}
	if e := k.findExport(ws, name); e != nil {
		if len(resources) > 0 {
			return nil, fmt.Errorf("there is already an export %s", e)
		}
		return e, nil
	}
	if ws.shard == nil {
		return nil, fmt.Errorf("no shard holds the workspace %s", path)
	}
	e := &Export{k: k, workspace: ws, name: name}
	if e.apis, err = k.newAPIs(resources, e); err != nil {
		return nil, err
	}
	return e, e.start()
}

func (e *Export) start() error {
	e.k.exports = append(e.k.exports, e)
	if err := e.create(); err != nil {
		return err
	}
	return e.workspace.publish(slicesAPI, &apisv1alpha1.APIExportEndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Name: e.name, OwnerReferences: e.asOwner()},
		Spec:       apisv1alpha1.APIExportEndpointSliceSpec{APIExport: apisv1alpha1.ExportBindingReference{Path: e.workspace.path, Name: e.name}},
		Status: apisv1alpha1.APIExportEndpointSliceStatus{
			Conditions: conditions(corev1.ConditionTrue, e.created, apisv1alpha1.APIExportValid, apisv1alpha1.PartitionValid),
		},
	})
}

func (k *KCP) findExport(ws *Workspace, name string) *Export {
	for _, e := range k.exports {
		if e.workspace == ws && e.name == name {
			return e
		}
	}
	return nil
}

// create makes the APIExport object, under an identity that nothing has had before.
func (e *Export) create() error {
	e.identity = fmt.Sprintf("%x", sha256.Sum256([]byte(e.k.newUID())))
	e.created = metav1.Now()
	return e.publish()
}

func (e *Export) publish() error {
	obj := &apisv1alpha2.APIExport{
		ObjectMeta: metav1.ObjectMeta{Name: e.name, Annotations: map[string]string{pathAnnotation: e.workspace.path}},
		Spec: apisv1alpha2.APIExportSpec{
			Identity:         &apisv1alpha2.Identity{SecretRef: &corev1.SecretReference{Namespace: "kcp-system", Name: e.name}},
			PermissionClaims: e.permissionClaims(),
		},
		Status: apisv1alpha2.APIExportStatus{
			IdentityHash: e.identity,
			Conditions:   conditions(corev1.ConditionTrue, e.created, apisv1alpha2.APIExportIdentityValid),
		},
	}
	for _, a := range oneVersionEach(e.apis) {
		obj.Spec.Resources = append(obj.Spec.Resources, apisv1alpha2.ResourceSchema{
			Group: a.GVR.Group, Name: a.GVR.Resource, Schema: a.schemaName(),
			Storage: apisv1alpha2.ResourceSchemaStorage{CRD: &apisv1alpha2.ResourceSchemaStorageCRD{}},
		})
	}
	return e.workspace.publish(exportsAPI, obj)
}

func (e *Export) asOwner() []metav1.OwnerReference {
	return []metav1.OwnerReference{{
		APIVersion: apisv1alpha1.SchemeGroupVersion.String(), Kind: exportsAPI.Kind, Name: e.name,
		UID: e.workspace.get(exportsAPI, "", e.name).doc.meta().GetUID(),
	}}
}

func oneVersionEach(apis []*api) []*api {
	var distinct []*api
	for _, a := range apis {
		if !hasGroupResource(distinct, a.groupResource()) {
			distinct = append(distinct, a)
		}
	}
	return distinct
}

func (a *api) schemaName() string {
	return cmp.Or(a.schemaObject, a.GVR.Version+"."+a.GVR.Resource+"."+cmp.Or(a.GVR.Group, "core"))
}

func conditions(status corev1.ConditionStatus, since metav1.Time, types ...conditionsv1alpha1.ConditionType) conditionsv1alpha1.Conditions {
	var all conditionsv1alpha1.Conditions
	for _, t := range types {
		all = append(all, conditionsv1alpha1.Condition{Type: t, Status: status, LastTransitionTime: since})
	}
	return all
}

// String returns the export's path and name, as in "root:provider:widgets".
func (e *Export) String() string { return e.workspace.path + ":" + e.name }

// Path returns the path of the export's workspace.
func (e *Export) Path() logicalcluster.Path { return e.workspace.Path() }

// Name returns the name of the export and of its endpoint slice.
func (e *Export) Name() string { return e.name }

// Identity returns the export's identity hash.
func (e *Export) Identity() string {
	e.k.mu.Lock()
	defer e.k.mu.Unlock()
	return e.identity
}

// URL returns the URL of the export's virtual workspace on a shard. It answers
// whether or not the slice lists it.
func (e *Export) URL(shard *Shard) string {
	e.k.t.Helper()
	if err := e.k.owns(shard); err != nil {
		e.k.t.Fatalf("fake: URL of %s: %v", e, err)
		return ""
	}
	return e.url(shard)
}

func (e *Export) url(s *Shard) string {
	return s.URL() + "/services/apiexport/" + e.workspace.cluster + "/" + e.name
}

func (k *KCP) owns(s *Shard) error {
	if s == nil || s.k != k {
		return errors.New("that is not a shard of this kcp")
	}
	return nil
}

// must is KCP.must for changes to the export, which reach all its bindings.
func (e *Export) must(verb string, f func() error) {
	e.k.t.Helper()
	e.k.must(verb+" on "+e.String(), func() error {
		for _, ws := range e.k.clusters {
			if ws.move != nil {
				return fmt.Errorf("the workspace %s is moving", ws.path)
			}
		}
		return f()
	})
}

// republish brings the export's object and its bindings up to date.
func (e *Export) republish() error {
	errs := []error{e.publish()}
	for _, ws := range e.k.allWorkspaces() {
		if b := ws.binding(e); b != nil {
			b.acceptNewClaims()
			errs = append(errs, ws.applyClaims(b), ws.settle())
		}
	}
	return errors.Join(errs...)
}

// Recreate deletes the export and makes it anew with another identity hash. The
// slice and the bindings stay, and name the new export. Objects stored under the
// old hash vanish without events, their watches end, and their history is lost.
// The fake's own Shard objects are created again.
func (e *Export) Recreate() {
	e.k.t.Helper()
	e.must("Recreate", func() error {
		k, ws := e.k, e.workspace
		for _, s := range k.shards {
			s.dropIdentity(e)
		}
		if old := ws.get(exportsAPI, "", e.name); old != nil {
			ws.shard.write(ws.shard.collection(exportsAPI), old, nil)
		}
		if err := e.create(); err != nil {
			return err
		}
		errs := []error{e.editSlice(func(doc document) { doc.meta().SetOwnerReferences(e.asOwner()) })}
		for _, other := range k.exports {
			if other == e || slices.ContainsFunc(other.claimedAPIs(), func(a *api) bool { return a.export == e }) {
				errs = append(errs, other.republish())
			}
		}
		for i, s := range k.shards {
			if e.everywhere && i > 0 {
				errs = append(errs, s.publishIdentities())
			}
			if findAPI(e.apis, shardsResource.GVR) != nil {
				errs = append(errs, s.publish(nil))
			}
		}
		return errors.Join(errs...)
	})
}

func (s *Shard) dropIdentity(e *Export) {
	s.version++
	for _, a := range e.apis {
		c := s.collection(a)
		for _, objects := range c.clusters {
			maps.DeleteFunc(objects, func(_ key, o *object) bool { return o.export == e })
		}
		c.forget(s.version)
	}
	s.endWatches(func(w *watcher) bool { return hasGroupResource(e.apis, w.view.api.groupResource()) }, (*watcher).finish)
}

// exists is false once someone has deleted the APIExport object.
func (e *Export) exists() bool {
	return e.workspace.shard == nil || e.workspace.get(exportsAPI, "", e.name) != nil
}

// publishEndpoints lists in the slice the shards that have or expect a binding.
func (e *Export) publishEndpoints() error {
	var endpoints []any
	for _, s := range e.k.shards {
		if s.bound[e]+s.expected[e] > 0 {
			endpoints = append(endpoints, map[string]any{"url": e.url(s)})
		}
	}
	return e.editSlice(func(doc document) {
		old, _ := doc["status"].(map[string]any)
		status := map[string]any{}
		maps.Copy(status, old)
		listed, _ := old["endpoints"].([]any)
		for _, endpoint := range listed {
			if fields, _ := endpoint.(map[string]any); slices.ContainsFunc(e.deadURLs, func(url string) bool { return fields["url"] == url }) {
				endpoints = append(endpoints, endpoint)
			}
		}
		status["endpoints"] = endpoints
		if len(endpoints) == 0 {
			delete(status, "endpoints")
		}
		doc["status"] = status
	})
}

func (e *Export) editSlice(edit func(document)) error {
	if e.workspace.shard == nil {
		return nil
	}
	old := e.workspace.get(slicesAPI, "", e.name)
	if old == nil {
		return nil
	}
	doc := old.doc.fork()
	edit(doc)
	_, err := e.workspace.update(slicesAPI, old, doc)
	return err
}
