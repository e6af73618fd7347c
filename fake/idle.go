package fake

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// This file fails a test that relies on a controller which the fake does not have.

// acted has the resources of kcp's own groups that take effect.
var acted = []schema.GroupResource{
	exportsAPI.groupResource(), schemasAPI.groupResource(), slicesAPI.groupResource(), bindingsAPI.groupResource(),
	workspaces.GVR.GroupResource(), workspaceTypes.GVR.GroupResource(), partitions.GVR.GroupResource(),
}

// hasStatus is false for the empty status of a Go type.
func hasStatus(doc document) bool {
	status, _ := doc["status"].(map[string]any)
	return len(status) > 0
}

// noteIfIdle is for an object with no status that the test has created.
func (ws *Workspace) noteIfIdle(a *api, name string) {
	isTests := a.export != nil && !a.export.everywhere || slices.ContainsFunc(ws.k.options.resources, func(r Resource) bool { return r.GVR == a.GVR })
	if isKCPGroup(a.GVR.Group) && !isTests && !slices.Contains(acted, a.groupResource()) {
		ws.k.idle = append(ws.k.idle, idleObject{a, ws.path, name})
	}
}

// idleObject is one that the fake has stored and done nothing about.
type idleObject struct {
	api        *api
	path, name string
}

// checkIdle fails if such an object cannot have had any effect on the test.
func (k *KCP) checkIdle() error {
	var names []string
	for _, o := range k.idle {
		if !k.read.Has(o.api.groupResource()) {
			names = append(names, fmt.Sprintf("the %s %q in %s", o.api.Kind, o.name, o.path))
		}
	}
	if len(names) == 0 {
		return nil
	}
	return fmt.Errorf("nothing has read %s, and the fake has not acted on it as kcp would; go doc lists what it acts on, under Objects that take effect", strings.Join(names, " or "))
}
