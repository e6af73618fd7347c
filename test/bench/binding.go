package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"github.com/kcp-dev/sdk/apis/core"
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The server's shards are the virtual workspaces of this export.
const (
	exportCluster = "provider"
	exportName    = "widgets"
	exportPath    = "/services/apiexport/" + exportCluster + "/" + exportName
)

// binding returns the JSON of a workspace's APIBinding. Its version is 1.
func binding(cluster logicalcluster.Name, workspace int) []byte {
	return fmt.Appendf(nil, bindingFormat(), cluster, workspace, randomUID(rand.New(rand.NewPCG(5, uint64(workspace)))))
}

// bindingFormat is a ready binding of 7 kB that has accepted four permission claims. It takes
// the cluster, the workspace's number and the UID.
var bindingFormat = sync.OnceValue(func() string {
	hash, created := strings.Repeat("5e", 32), metav1.NewTime(time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC))
	b := &apisv1alpha2.APIBinding{TypeMeta: bindingType, ObjectMeta: metav1.ObjectMeta{Name: exportName}}
	b.Spec.Reference.Export = &apisv1alpha2.ExportBindingReference{Path: "root:" + exportCluster, Name: exportName}
	var claimFields []string
	for _, claim := range []apisv1alpha2.PermissionClaim{
		{GroupResource: apisv1alpha2.GroupResource{Resource: "configmaps"}},
		{GroupResource: apisv1alpha2.GroupResource{Resource: "secrets"}},
		{GroupResource: apisv1alpha2.GroupResource{Resource: "events"}},
		{GroupResource: apisv1alpha2.GroupResource{Group: "other.example", Resource: "gadgets"}, IdentityHash: hash},
	} {
		claim.Verbs = []string{"*"}
		scoped := apisv1alpha2.ScopedPermissionClaim{PermissionClaim: claim, Selector: apisv1alpha2.PermissionClaimSelector{MatchAll: true}}
		b.Spec.PermissionClaims = append(b.Spec.PermissionClaims, apisv1alpha2.AcceptablePermissionClaim{ScopedPermissionClaim: scoped, State: apisv1alpha2.ClaimAccepted})
		b.Status.ExportPermissionClaims = append(b.Status.ExportPermissionClaims, claim)
		b.Status.AppliedPermissionClaims = append(b.Status.AppliedPermissionClaims, scoped)
		key := fmt.Sprintf(`k:{"group":%q,"identityHash":%q,"resource":%q}`, claim.Group, claim.IdentityHash, claim.Resource)
		claimFields = append(claimFields, fmt.Sprintf(`%q:{".":{},"f:group":{},"f:identityHash":{},"f:resource":{},"f:selector":{},"f:verbs":{".":{},"v:\"*\"":{}}}`, key))
	}
	applied, _ := json.Marshal(map[string]any{"apiVersion": b.APIVersion, "kind": b.Kind, "metadata": b.ObjectMeta, "spec": b.Spec}) // It is plain data.

	b.UID, b.ResourceVersion, b.Generation, b.CreationTimestamp = "%[3]s", "1", 2, created
	b.Finalizers = []string{"apis.kcp.io/apibinding-finalizer"}
	b.Labels = map[string]string{"internal.apis.kcp.io/export": hash[:38], "claimed.internal.apis.kcp.io/" + hash[:38]: hash[:35]}
	b.Annotations = map[string]string{
		logicalcluster.AnnotationKey: "%[1]s", core.LogicalClusterPathAnnotationKey: "root:tenants:tenant-%[2]d",
		corev1.LastAppliedConfigAnnotation: string(applied),
	}
	b.Status.APIExportClusterName, b.Status.Phase = exportCluster, apisv1alpha2.APIBindingPhaseBound
	var resourceFields []string
	for _, resource := range []string{widgets.Resource, quietResource} {
		b.Status.BoundResources = append(b.Status.BoundResources, apisv1alpha2.BoundAPIResource{
			Group: widgets.Group, Resource: resource, StorageVersions: []string{widgets.Version},
			Schema: apisv1alpha2.BoundAPIResourceSchema{Name: "v1." + resource + "." + widgets.Group, UID: hash[:36], IdentityHash: hash},
		})
		key := fmt.Sprintf(`k:{"group":%q,"resource":%q}`, widgets.Group, resource)
		resourceFields = append(resourceFields, fmt.Sprintf(`%q:{".":{},"f:group":{},"f:resource":{},"f:schema":{"f:UID":{},"f:identityHash":{},"f:name":{}},"f:storageVersions":{"v:\"v1\"":{}}}`, key))
	}
	for _, kind := range []conditionsv1alpha1.ConditionType{
		conditionsv1alpha1.ReadyCondition, apisv1alpha2.APIExportValid, apisv1alpha2.BindingUpToDate,
		apisv1alpha2.InitialBindingCompleted, apisv1alpha2.PermissionClaimsApplied, apisv1alpha2.PermissionClaimsValid,
	} {
		b.Status.Conditions = append(b.Status.Conditions, conditionsv1alpha1.Condition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: created})
	}
	claims := "{" + strings.Join(claimFields, ",") + "}"
	for _, m := range []struct{ manager, subresource, fields string }{
		{"kubectl", "", `{"f:spec":{"f:permissionClaims":` + claims + `,"f:reference":{"f:export":{"f:name":{},"f:path":{}}}}}`},
		{"kcp-apibinding", "status", `{"f:status":{"f:appliedPermissionClaims":` + claims + `,"f:boundResources":{` + strings.Join(resourceFields, ",") + `},"f:phase":{}}}`},
		{"kcp", "status", `{"f:status":{"f:appliedPermissionClaims":` + claims + `,"f:conditions":{}}}`},
	} {
		b.ManagedFields = append(b.ManagedFields, metav1.ManagedFieldsEntry{
			Manager: m.manager, Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: b.APIVersion, Time: &created,
			FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1(m.fields), Subresource: m.subresource,
		})
	}
	return string(mustJSON(b))
})

var bindingType = metav1.TypeMeta{APIVersion: apisv1alpha2.SchemeGroupVersion.String(), Kind: "APIBinding"}
