package realkcp

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/test/internal/await"
)

// Export is an APIExport.
type Export struct {
	Workspace      *Workspace
	Name, Identity string

	claims []apisv1alpha2.PermissionClaim
}

// Claim is a permission claim on all objects of a resource.
type Claim struct {
	Resource schema.GroupResource
	// Identity is empty for a built-in resource.
	Identity string
}

// Export exports a resource under its plural name, with a schema that accepts
// any spec and status, and waits for the identity.
func (ws *Workspace) Export(t testing.TB, r fake.Resource, claims ...Claim) *Export {
	t.Helper()
	e := &Export{Workspace: ws, Name: r.GVR.Resource}
	for _, claim := range claims {
		e.claims = append(e.claims, apisv1alpha2.PermissionClaim{
			GroupResource: apisv1alpha2.GroupResource{Group: claim.Resource.Group, Resource: claim.Resource.Resource},
			IdentityHash:  claim.Identity,
			Verbs:         []string{"*"},
		})
	}
	definition := ws.Create(t, object(t, apisv1alpha1.SchemeGroupVersion.WithKind("APIResourceSchema"), schemaOf(r)))
	e.await(t, ws.Create(t, object(t, apisv1alpha2.SchemeGroupVersion.WithKind("APIExport"), &apisv1alpha2.APIExport{
		ObjectMeta: metav1.ObjectMeta{Name: e.Name},
		Spec: apisv1alpha2.APIExportSpec{
			PermissionClaims: e.claims,
			Resources: []apisv1alpha2.ResourceSchema{{
				Group: r.GVR.Group, Name: r.GVR.Resource, Schema: definition.GetName(),
				Storage: apisv1alpha2.ResourceSchemaStorage{CRD: &apisv1alpha2.ResourceSchemaStorageCRD{}},
			}},
		},
	})))
	return e
}

// Twin makes another export beside e, with the same identity and resources.
func (e *Export) Twin(t testing.TB, name string) *Export {
	t.Helper()
	original, err := e.Workspace.Resource(apisv1alpha2.SchemeGroupVersion.WithResource("apiexports")).Get(t.Context(), e.Name, metav1.GetOptions{})
	if err != nil {
		t.Fatal(err)
	}
	delete(original.Object, "metadata")
	delete(original.Object, "status")
	original.SetName(name)
	twin := &Export{Workspace: e.Workspace, Name: name, claims: e.claims}
	twin.await(t, e.Workspace.Create(t, original))
	return twin
}

func (e *Export) await(t testing.TB, created *unstructured.Unstructured) {
	t.Helper()
	e.Workspace.provider = true
	e.Workspace.await(t, created, func(now *unstructured.Unstructured) bool {
		e.Identity = text(now, "status", "identityHash")
		return e.Identity != ""
	})
}

const anyContent = `{"type": "object", "properties": {
	"spec": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
	"status": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}`

func schemaOf(r fake.Resource) *apisv1alpha1.APIResourceSchema {
	scope := apiextensionsv1.NamespaceScoped
	if r.ClusterScoped {
		scope = apiextensionsv1.ClusterScoped
	}
	return &apisv1alpha1.APIResourceSchema{
		ObjectMeta: metav1.ObjectMeta{Name: r.GVR.Version + "." + r.GVR.GroupResource().String()},
		Spec: apisv1alpha1.APIResourceSchemaSpec{
			Group: r.GVR.Group,
			Scope: scope,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Plural: r.GVR.Resource, Singular: strings.ToLower(r.Kind), Kind: r.Kind, ListKind: r.Kind + "List"},
			Versions: []apisv1alpha1.APIResourceVersion{{
				Name: r.GVR.Version, Served: true, Storage: true,
				Schema:       runtime.RawExtension{Raw: []byte(anyContent)},
				Subresources: apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
			}},
		},
	}
}

// ServeOnly gives the export a new schema until the test ends. In it the resource's
// version has served: false, and another version is served in its place.
func (e *Export) ServeOnly(t testing.TB, r fake.Resource, version string) {
	t.Helper()
	schemaWith := func(prefix string, servesOld bool) string {
		next := schemaOf(r)
		next.Name = prefix + "." + r.GVR.GroupResource().String()
		next.Spec.Conversion = &apisv1alpha1.CustomResourceConversion{Strategy: apisv1alpha1.ConversionStrategyType(apiextensionsv1.NoneConverter)}
		added := next.Spec.Versions[0]
		added.Name = version
		next.Spec.Versions[0].Served, next.Spec.Versions[0].Storage = servesOld, false
		next.Spec.Versions = append(next.Spec.Versions, added)
		return e.Workspace.Create(t, object(t, apisv1alpha1.SchemeGroupVersion.WithKind("APIResourceSchema"), next)).GetName()
	}
	use := func(name string) {
		e.patch(t, fmt.Sprintf(`[{"op":"replace","path":"/spec/resources/0/schema","value":%q}]`, name))
	}
	// kcp cannot delete a binding while a version that it once stored is not served.
	both := schemaWith("both", true)
	t.Cleanup(func() { use(both) })
	use(schemaWith("new", false))
}

// Add adds a resource to the export, and returns a function that takes it out again.
func (e *Export) Add(t testing.TB, r fake.Resource) (remove func()) {
	t.Helper()
	definition := e.Workspace.Create(t, object(t, apisv1alpha1.SchemeGroupVersion.WithKind("APIResourceSchema"), schemaOf(r)))
	e.patch(t, fmt.Sprintf(`[{"op":"add","path":"/spec/resources/0","value":{"group":%q,"name":%q,"schema":%q,"storage":{"crd":{}}}}]`,
		r.GVR.Group, r.GVR.Resource, definition.GetName()))
	return func() { e.patch(t, `[{"op":"remove","path":"/spec/resources/0"}]`) }
}

func (e *Export) patch(t testing.TB, jsonPatch string) {
	t.Helper()
	await.Success(t, "the export to take "+jsonPatch, func(ctx context.Context) error {
		_, err := e.Workspace.Resource(apisv1alpha2.SchemeGroupVersion.WithResource("apiexports")).Patch(ctx, e.Name, types.JSONPatchType, []byte(jsonPatch), metav1.PatchOptions{})
		return err
	})
}

// AnswerClaim changes the workspace's answer to the export's first claim, and waits until kcp has applied it. If a claim is accepted
// while kcp is still applying its rejection, some objects stay hidden.
func (ws *Workspace) AnswerClaim(t testing.TB, e *Export, state apisv1alpha2.AcceptablePermissionClaimState) {
	t.Helper()
	patch := fmt.Appendf(nil, `[{"op":"replace","path":"/spec/permissionClaims/0/state","value":%q}]`, state)
	var binding *unstructured.Unstructured
	await.Success(t, "the claim to be "+string(state), func(ctx context.Context) (err error) {
		binding, err = ws.Resource(apisv1alpha2.SchemeGroupVersion.WithResource("apibindings")).Patch(ctx, e.Name, types.JSONPatchType, patch, metav1.PatchOptions{})
		return err
	})
	ws.await(t, binding, func(now *unstructured.Unstructured) bool {
		var b apisv1alpha2.APIBinding
		isFirst := func(applied apisv1alpha2.ScopedPermissionClaim) bool { return applied.EqualGRI(e.claims[0]) }
		return runtime.DefaultUnstructuredConverter.FromUnstructured(now.Object, &b) == nil &&
			slices.ContainsFunc(b.Status.AppliedPermissionClaims, isFirst) == (state == apisv1alpha2.ClaimAccepted)
	})
}

// Bind binds an export under its name, accepts its claims, and waits until the binding is ready.
func (ws *Workspace) Bind(t testing.TB, e *Export) {
	t.Helper()
	binding := &apisv1alpha2.APIBinding{ObjectMeta: metav1.ObjectMeta{Name: e.Name}}
	binding.Spec.Reference.Export = &apisv1alpha2.ExportBindingReference{Path: e.Workspace.Path.String(), Name: e.Name}
	for _, claim := range e.claims {
		binding.Spec.PermissionClaims = append(binding.Spec.PermissionClaims, apisv1alpha2.AcceptablePermissionClaim{
			ScopedPermissionClaim: apisv1alpha2.ScopedPermissionClaim{PermissionClaim: claim, Selector: apisv1alpha2.PermissionClaimSelector{MatchAll: true}},
			State:                 apisv1alpha2.ClaimAccepted,
		})
	}
	created := ws.Create(t, object(t, apisv1alpha2.SchemeGroupVersion.WithKind("APIBinding"), binding))
	ws.awaitPhase(t, created, string(apisv1alpha2.APIBindingPhaseBound))
}

// Unbind deletes the binding and waits until it is gone.
func (ws *Workspace) Unbind(t testing.TB, e *Export) {
	t.Helper()
	ws.remove(t, apisv1alpha2.SchemeGroupVersion.WithResource("apibindings"), e.Name)
}
