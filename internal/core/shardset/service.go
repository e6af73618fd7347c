package shardset

import (
	"fmt"
	"path"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
)

// The resources that tell which workspaces an endpoint has.
var (
	Bindings        = apisv1alpha2.SchemeGroupVersion.WithResource("apibindings")
	logicalClusters = corev1alpha1.SchemeGroupVersion.WithResource("logicalclusters")
)

// Kind is the sort of server behind a URL.
type Kind int

const (
	// Direct is a shard itself.
	Direct Kind = iota
	// Export is the virtual workspace of an APIExport.
	Export
	// Lifecycle is the virtual workspace of an initializer or a terminator. Across
	// workspaces it serves only LogicalClusters.
	Lifecycle
	// Other is the cache server, any other virtual workspace, or a single workspace.
	Other
)

// Service is what an endpoint serves. It is equal for the endpoints that serve
// the same thing on different shards.
type Service struct {
	Kind Kind
	// ExportCluster and ExportName are set for the kind Export.
	ExportCluster, ExportName string
}

// CanBeAsked reports whether such an endpoint can say that it has a workspace.
func (s Service) CanBeAsked() bool { return s.Kind == Direct || s.Kind == Export }

// Markers returns the resource that tells which workspaces such an endpoint has.
func (s Service) Markers() schema.GroupVersionResource {
	if s.Kind == Export {
		return Bindings
	}
	return logicalClusters
}

// Owns reports whether a binding makes its workspace one of this service's. An
// export that claims APIBindings is also shown the bindings to other exports.
func (s Service) Owns(binding *apisv1alpha2.APIBinding) bool {
	if s.Kind != Export {
		return true
	}
	// The cluster is empty until kcp has found the export.
	export, cluster := binding.Spec.Reference.Export, binding.Status.APIExportClusterName
	return export != nil && export.Name == s.ExportName && (cluster == s.ExportCluster || cluster == "")
}

// AddMissingRight adds to a 403 what the user needs in order to use a verb across an endpoint's
// workspaces. kcp's own message does not say, as it checks another object than the one requested.
func (l *Link) AddMissingRight(err error, verb string) error {
	right := "the group system:masters, and the URL of a shard itself"
	switch service := l.Service; {
	case !apierrors.IsForbidden(err), service.Kind == Other:
		return err
	case service.Kind == Export:
		right = fmt.Sprintf("the verb %s on apiexports/content, for %q in workspace %s", verb, service.ExportName, service.ExportCluster)
	case service.Kind == Lifecycle:
		verb = "initialize"
		if strings.Contains(l.URL, "/services/terminatingworkspaces/") {
			verb = "terminate"
		}
		workspace, name := logicalcluster.NewPath(path.Base(l.URL)).Split()
		right = fmt.Sprintf("the verb %s on workspacetypes, for %q in workspace %s", verb, name, workspace)
	}
	return fmt.Errorf("%w; the user needs %s", err, right)
}

// ServiceOf tells from a URL what it serves.
func ServiceOf(url string) Service {
	if _, scope, _ := kcpurl.Endpoint(url); scope != logicalcluster.Wildcard {
		return Service{Kind: Other}
	}
	const marker = "/services/"
	at := strings.LastIndex(url, marker+"apiexport/")
	if parts := strings.Split(url[max(at, 0):], "/"); at >= 0 && len(parts) == 5 {
		return Service{Kind: Export, ExportCluster: parts[3], ExportName: parts[4]}
	}
	switch {
	case strings.Contains(url, marker+"initializingworkspaces/"), strings.Contains(url, marker+"terminatingworkspaces/"):
		return Service{Kind: Lifecycle}
	case strings.Contains(url, marker):
		return Service{Kind: Other}
	}
	return Service{Kind: Direct}
}
