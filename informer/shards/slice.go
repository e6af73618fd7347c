package shards

import (
	"errors"
	"fmt"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/internal/leaf/printable"
)

// APIExport returns a source for the virtual workspaces of an APIExport. There is one on each shard where a workspace binds the
// export. The source watches the APIExportEndpointSlice that kcp creates under the export's name. For another slice, use
// [Slice]. An empty workspace means the one at the end of the rest.Config's Host.
//
// If nobody binds the export, the source reports an empty list of endpoints. If the slice has no status yet, it reports a
// failure, so the earlier endpoints stay.
func APIExport(workspace logicalcluster.Path, name string) Source {
	resource := apisv1alpha1.SchemeGroupVersion.WithResource("apiexportendpointslices")
	return slice("APIExportEndpointSlice", resource, workspace, name)
}

// Slice returns a source that watches status.endpoints[].url of any named object, such as an APIExportEndpointSlice that is
// limited to a Partition. An empty workspace means the one at the end of the rest.Config's Host.
//
// From kcp v0.32, the endpoints of a cached resource cannot be watched. Use [CacheServer] instead.
//
// kcp may list shards that are outside the Partition. If the rest.Config's user may list the Shards in the root workspace, the
// source logs those shards and omits them. Otherwise they are watched too.
func Slice(resource schema.GroupVersionResource, workspace logicalcluster.Path, name string) Source {
	source := slice(resource.GroupResource().String(), resource, workspace, name)
	if resource.Group == "cache.kcp.io" {
		source.warning = "From kcp v0.32, a cached resource's endpoints cannot be watched across workspaces; use shards.CacheServer there"
	}
	return source
}

func slice(kind string, resource schema.GroupVersionResource, workspace logicalcluster.Path, name string) *watched[*unstructured.Unstructured] {
	source := named(kind, resource, workspace, name, sliceURLs)
	source.narrow = func() narrowing[*unstructured.Unstructured] { return new(partitionFilter).narrow }
	return source
}

func sliceURLs(object *unstructured.Unstructured) ([]string, error) {
	// kcp's slices all have this status, or a part of it.
	var slice struct {
		Status *apisv1alpha1.APIExportEndpointSliceStatus `json:"status"`
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &slice); err != nil {
		return nil, fmt.Errorf("its status is not an endpoint slice's: %w", err)
	}
	status := slice.Status
	if status == nil {
		return nil, errors.New("it has no status: it was just made, and kcp has yet to fill it in")
	}
	var urls []string
	for _, endpoint := range status.APIExportEndpoints {
		urls = append(urls, endpoint.URL)
	}
	if len(urls) > 0 {
		return urls, nil
	}
	// kcp fills in no slice whose export or partition it cannot find, so such a
	// slice being empty says nothing about who binds the export.
	for _, c := range status.Conditions {
		if c.Status == corev1.ConditionFalse && (c.Type == apisv1alpha1.APIExportValid || c.Type == apisv1alpha1.PartitionValid) {
			return nil, fmt.Errorf("it has no endpoints, and %s is false: %s", c.Type, printable.String(c.Message))
		}
	}
	return nil, nil
}
