package fake

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Export is an APIExport. A test or a client can also change the APIExport object, and those changes take effect.
type Export struct {
	k         *KCP
	workspace *Workspace
	name      string

	exportState
	schemas map[string]loadedSchema
	// deadURLs are those of deleted shards, which stay in the slices until someone removes them.
	deadURLs []string
	// everywhere marks root's own exports, which every workspace has unasked.
	everywhere bool
	// staysWithoutSlice is set once the test itself has deleted the slice that has the export's name.
	staysWithoutSlice bool
}

// Export creates an APIExport and its empty endpoint slice in the workspace that [KCP.Workspace] returns for path. With no
// resources, it returns the export of that name if there is one, such as "tenancy.kcp.io" in root.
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
	if e := k.findExport(ws, name); e.exists() {
		if len(resources) > 0 {
			return nil, fmt.Errorf("there is already an export %s", e)
		}
		return e, nil
	}
	if ws.shard == nil {
		return nil, fmt.Errorf("no shard holds the workspace %s", path)
	}
	e := ws.exportNamed(name)
	apis, err := k.ownAPIs(resources, e)
	if err != nil {
		return nil, err
	}
	obj := &apisv1alpha2.APIExport{ObjectMeta: metav1.ObjectMeta{Name: name}}
	for _, a := range oneVersionEach(apis) {
		versions := slices.DeleteFunc(slices.Clone(apis), func(other *api) bool { return other.groupResource() != a.groupResource() })
		e.schemas[a.schemaName()] = loadedSchema{apis: versions}
		obj.Spec.Resources = append(obj.Spec.Resources, apisv1alpha2.ResourceSchema{
			Group: a.GVR.Group, Name: a.GVR.Resource, Schema: a.schemaName(),
			Storage: apisv1alpha2.ResourceSchemaStorage{CRD: &apisv1alpha2.ResourceSchemaStorageCRD{}},
		})
	}
	return e, e.create(obj)
}

func (e *Export) create(obj *apisv1alpha2.APIExport) error {
	obj.Spec.Identity = &apisv1alpha2.Identity{SecretRef: new(e.ownSecret())}
	e.newIdentity()
	return createWithStatus(e.ref(), obj, &apisv1alpha2.APIExportStatus{
		IdentityHash: e.workspace.identityIn(e.ownSecret()), Conditions: problem{}.as(apisv1alpha2.APIExportIdentityValid),
	})
}

func (e *Export) ref() ref { return e.workspace.ref(exportsAPI, "", e.name) }

// exists takes a nil export.
func (e *Export) exists() bool { return e != nil && e.uid != "" }

// exportAt follows a reference that an object in the workspace has. It may return nil.
func (ws *Workspace) exportAt(path, name string) *Export {
	return ws.k.findExport(ws.k.findWorkspace(cmp.Or(path, ws.path)), name)
}

// servedAPIs are those of the virtual workspace.
func (e *Export) servedAPIs() []*api {
	apis := slices.Concat(e.apis, e.claimedAPIs())
	if !hasGroupResource(apis, bindingsAPI.groupResource()) {
		apis = append(apis, bindingsAPI, oldBindingsAPI)
	}
	return apis
}

// identity is empty for a resource that is not exported.
func (a *api) identity() string {
	if a.export == nil {
		return ""
	}
	return a.export.identity
}

func (k *KCP) findExport(ws *Workspace, name string) *Export {
	for _, e := range k.exports {
		if e.workspace == ws && e.name == name {
			return e
		}
	}
	return nil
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

// URL returns the URL of the export's virtual workspace on a shard. The URL responds whether or not the endpoint slice lists
// it.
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
		if !e.exists() {
			return errors.New("the export has been deleted")
		}
		return f()
	})
}

// Recreate deletes the export and recreates it with another identity hash. The endpoint slice and the bindings stay, and refer
// to the new export. Objects stored under the old identity hash disappear without events, their watches end, and their history
// is lost. If the export is that of the Shard objects, the fake creates its Shard objects again.
func (e *Export) Recreate() {
	e.k.t.Helper()
	e.must("Recreate", func() error {
		k, r, oldHash := e.k, e.ref(), e.identity
		obj, err := typed[apisv1alpha2.APIExport](r.get().doc)
		if err != nil {
			return err
		}
		r.ws.write(exportsAPI, r.get(), nil)
		if err := e.create(&apisv1alpha2.APIExport{ObjectMeta: metav1.ObjectMeta{Name: e.name}, Spec: obj.Spec}); err != nil {
			return err
		}
		errs := []error{r.ws.ref(slicesAPI, "", e.name).edit(func(doc document) { doc.meta().SetOwnerReferences(e.asOwner()) })}
		errs = append(errs, k.replaceInClaims(oldHash, r.ws.identityIn(e.ownSecret())), k.settle())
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

// replaceInClaims changes an identity hash in all exports and bindings.
func (k *KCP) replaceInClaims(oldHash, newHash string) error {
	var errs []error
	for _, ws := range k.allWorkspaces() {
		for _, a := range []*api{exportsAPI, bindingsAPI} {
			for _, o := range ws.list(a) {
				errs = append(errs, ws.ref(a, "", o.Name).editClaims(func(claims []any) []any {
					for _, c := range claims {
						if fields, _ := c.(map[string]any); fields["identityHash"] == oldHash {
							fields["identityHash"] = newHash
						}
					}
					return claims
				}))
			}
		}
	}
	return errors.Join(errs...)
}
