package doctor

import (
	"context"
	"fmt"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/internal/cli/target"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
)

// This file guesses what was meant by a name that does not exist. Each guess is a sentence
// that begins with a space, or is empty if the names may not be read.

func (e *examination) nearest(ctx context.Context, workspace logicalcluster.Path, resource schema.GroupVersionResource, typed string) string {
	names, err := e.Names(ctx, workspace, resource)
	if err != nil {
		return ""
	}
	return suggest(workspace, typed, names)
}

func suggest(workspace logicalcluster.Path, typed string, names []string) string {
	switch nearest := target.Nearest(typed, names); {
	case len(names) == 0:
		return fmt.Sprintf(" %s has none at all.", workspace)
	case nearest == "":
		return fmt.Sprintf(" %s has %s.", workspace, some(names))
	default:
		return fmt.Sprintf(" The nearest is %s.", workspace.Join(nearest))
	}
}

// meantExport also knows a consumer's workspace that was given for the provider's, and a path with no export.
func (e *examination) meantExport(ctx context.Context) string {
	if bound, err := target.Get[target.Page[apisv1alpha2.APIBinding]](ctx, target.NewRequest(e.Server(), e.home, shardset.Bindings, "")); err == nil {
		for _, b := range bound.Items {
			if export := b.Spec.Reference.Export; export != nil && export.Name == e.exportName && export.Path != "" && export.Path != e.home.String() {
				return fmt.Sprintf(" %s only binds it: the export is %s:%s.", e.home, export.Path, export.Name)
			}
		}
	}
	if children, _ := e.Names(ctx, e.home, workspaces); slices.Contains(children, e.exportName) {
		inside := e.home.Join(e.exportName)
		return fmt.Sprintf(" %s is a workspace: add a colon and the export's name.", inside) + e.nearest(ctx, inside, target.Exports, "")
	}
	return e.nearest(ctx, e.home, target.Exports, e.exportName)
}
