package realkcp

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/test/internal/await"
	"github.com/shardwatch/shardwatch/test/internal/example"
)

// InstallExample applies the example controller's schema, export and RBAC. It
// returns the export, and a config for this workspace with the token of the
// example's service account.
func (ws *Workspace) InstallExample(t testing.TB) (*Export, *rest.Config) {
	t.Helper()
	created := map[string]*unstructured.Unstructured{}
	for _, file := range []string{"schema.yaml", "export.yaml", "rbac.yaml"} {
		for _, obj := range readManifest(t, file) {
			created[obj.GetKind()] = ws.Create(t, obj)
		}
	}
	e := &Export{Workspace: ws, Name: created["APIExport"].GetName()}
	e.await(t, created["APIExport"])
	var export apisv1alpha2.APIExport
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(created["APIExport"].Object, &export); err != nil {
		t.Fatal(err)
	}
	e.claims = export.Spec.PermissionClaims

	account := created["ServiceAccount"]
	request := object(t, authenticationv1.SchemeGroupVersion.WithKind("TokenRequest"), &authenticationv1.TokenRequest{ObjectMeta: metav1.ObjectMeta{Name: account.GetName()}})
	accounts := ws.Resource(corev1.SchemeGroupVersion.WithResource("serviceaccounts")).Namespace(account.GetNamespace())
	config := rest.AnonymousClientConfig(ws.Config())
	await.Success(t, "the service account's token", func(ctx context.Context) error {
		answer, err := accounts.Create(ctx, request, metav1.CreateOptions{}, "token")
		if err == nil {
			config.BearerToken = text(answer, "status", "token")
		}
		return err
	})
	return e, config
}

// Apply creates the objects in one of the example controller's manifests.
func (ws *Workspace) Apply(t testing.TB, manifest string) {
	t.Helper()
	for _, obj := range readManifest(t, manifest) {
		ws.Create(t, obj)
	}
}

func readManifest(t testing.TB, name string) (objects []*unstructured.Unstructured) {
	t.Helper()
	file, err := os.Open(filepath.Join(example.Dir, "controller", "manifests", name))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	for decoder := yaml.NewYAMLToJSONDecoder(file); ; {
		obj := &unstructured.Unstructured{}
		if err := decoder.Decode(obj); errors.Is(err, io.EOF) {
			return objects
		} else if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		objects = append(objects, obj)
	}
}
