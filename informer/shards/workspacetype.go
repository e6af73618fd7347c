package shards

import (
	"cmp"
	"errors"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
)

// Initializing returns a source for a WorkspaceType's initializing virtual workspaces. They expose the workspaces that wait for
// the type's initializer. Across workspaces, they serve only logicalclusters. An empty workspace means the one at the end of
// the rest.Config's Host.
//
// If the WorkspaceType has no status yet, the source reports a failure, so the earlier endpoints stay.
func Initializing(workspace logicalcluster.Path, workspaceType string) Source {
	return virtualWorkspaces(workspace, workspaceType, tenancyv1alpha1.VirtualWorkspaceTypeInitializing)
}

// Terminating is [Initializing] for the workspaces that wait for a
// WorkspaceType's terminator.
func Terminating(workspace logicalcluster.Path, workspaceType string) Source {
	return virtualWorkspaces(workspace, workspaceType, tenancyv1alpha1.VirtualWorkspaceTypeTerminating)
}

func virtualWorkspaces(workspace logicalcluster.Path, name string, want tenancyv1alpha1.VirtualWorkspaceType) Source {
	resource := tenancyv1alpha1.SchemeGroupVersion.WithResource("workspacetypes")
	return named("WorkspaceType", resource, workspace, name, func(t *tenancyv1alpha1.WorkspaceType) ([]string, error) {
		if len(t.Status.VirtualWorkspaces) == 0 {
			return nil, errors.New("it has no status: it was just made, and kcp has yet to fill it in")
		}
		var urls []string
		for _, virtual := range t.Status.VirtualWorkspaces {
			if typeOf(virtual) == want {
				urls = append(urls, virtual.URL)
			}
		}
		return urls, nil
	})
}

// typeOf goes by the URL where the type is left out, as kcp v0.29 does.
func typeOf(virtual tenancyv1alpha1.VirtualWorkspace) tenancyv1alpha1.VirtualWorkspaceType {
	if strings.Contains(virtual.URL, "/services/terminatingworkspaces/") {
		return tenancyv1alpha1.VirtualWorkspaceTypeTerminating
	}
	return cmp.Or(virtual.Type, tenancyv1alpha1.VirtualWorkspaceTypeInitializing)
}
