package fake

import (
	"fmt"
	"slices"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	topologyv1alpha1 "github.com/kcp-dev/sdk/apis/topology/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

func (r ref) reconcileSlice(obj *apisv1alpha1.APIExportEndpointSlice) error {
	if obj == nil {
		return nil
	}
	return setStatus(r, r.ws.sliceStatus(obj))
}

// sliceStatus lists the shards that have or expect a binding. A slice that is not valid keeps those that it has.
func (ws *Workspace) sliceStatus(obj *apisv1alpha1.APIExportEndpointSlice) *apisv1alpha1.APIExportEndpointSliceStatus {
	status := &apisv1alpha1.APIExportEndpointSliceStatus{APIExportEndpoints: obj.Status.APIExportEndpoints}
	e := ws.exportAt(obj.Spec.APIExport.Path, obj.Spec.APIExport.Name)
	if !e.exists() {
		status.Conditions = noExport(obj.Spec.APIExport.Name).as(apisv1alpha1.APIExportValid)
		return status
	}
	selector, invalid := ws.partitionSelector(obj.Spec.Partition)
	status.Conditions = append(problem{}.as(apisv1alpha1.APIExportValid), invalid.as(apisv1alpha1.PartitionValid)...)
	if selector == nil {
		return status
	}
	status.APIExportEndpoints, status.ShardSelector = nil, selector.String()
	for _, s := range ws.k.shards {
		if s.bound[e]+s.expected[e] > 0 && selector.Matches(s.labels()) {
			status.APIExportEndpoints = append(status.APIExportEndpoints, apisv1alpha1.APIExportEndpoint{URL: e.url(s)})
		}
	}
	for _, endpoint := range obj.Status.APIExportEndpoints {
		if slices.Contains(e.deadURLs, endpoint.URL) && !slices.Contains(status.APIExportEndpoints, endpoint) {
			status.APIExportEndpoints = append(status.APIExportEndpoints, endpoint)
		}
	}
	return status
}

func noExport(name string) problem {
	return problem{apisv1alpha1.APIExportNotFoundReason, fmt.Sprintf("APIExport %q does not exist", name)}
}

// partitionSelector returns a selector of shards, or else a problem.
func (ws *Workspace) partitionSelector(name string) (labels.Selector, problem) {
	if name == "" {
		return labels.Everything(), problem{}
	}
	partition := decoded[topologyv1alpha1.Partition](ws.get(ws.k.api(partitions), "", name))
	if partition == nil {
		return nil, problem{apisv1alpha1.PartitionInvalidReferenceReason, fmt.Sprintf("Partition %q does not exist", name)}
	}
	if partition.Spec.Selector == nil {
		return labels.Everything(), problem{}
	}
	selector, err := metav1.LabelSelectorAsSelector(partition.Spec.Selector)
	if err != nil {
		return nil, problem{apisv1alpha1.PartitionInvalidReferenceReason, err.Error()}
	}
	return selector, problem{}
}
