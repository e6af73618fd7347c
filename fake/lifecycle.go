package fake

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// This file has the virtual workspaces of initializers and terminators.

// stage is one of the two times at which a workspace waits for its type's controller.
type stage struct {
	service string // in URLs
	kind    tenancyv1alpha1.VirtualWorkspaceType
	verb    string // that a user needs on the WorkspaceType
	field   string // of a LogicalCluster's status
	phase   corev1alpha1.LogicalClusterPhaseType
}

var (
	initializing = &stage{"initializingworkspaces", tenancyv1alpha1.VirtualWorkspaceTypeInitializing, "initialize", "initializers", corev1alpha1.LogicalClusterPhaseInitializing}
	terminating  = &stage{"terminatingworkspaces", tenancyv1alpha1.VirtualWorkspaceTypeTerminating, "terminate", "terminators", corev1alpha1.LogicalClusterPhaseTerminating}
	stages       = []*stage{initializing, terminating}
)

// waiter is one type's initializer or terminator. It is zero for any other request.
type waiter struct {
	*stage
	// name is the type's cluster, a colon and its name.
	name string
}

func (w waiter) typeName() (cluster, name string) {
	at := strings.LastIndex(w.name, ":")
	return w.name[:max(at, 0)], w.name[at+1:]
}

func (s *stage) awaited(cluster document) []string {
	names, _, _ := unstructured.NestedStringSlice(cluster, "status", s.field)
	return names
}

// isAwaitedBy takes a LogicalCluster.
func (w waiter) isAwaitedBy(o *object) bool {
	phase, _, _ := unstructured.NestedString(o.doc, "status", "phase")
	return phase == string(w.phase) && slices.Contains(w.awaited(o.doc), w.name)
}

// waiterScope is [Shard.scope] for such a virtual workspace.
func (s *Shard) waiterScope(req *request, v *view) (*view, []*api, error) {
	w, onCluster := req.waiter, req.Resource.GroupResource() == logicalClustersAPI.groupResource()
	if req.Cluster == wildcard {
		v.waiter = w
		return v, []*api{logicalClustersAPI}, nil
	}
	ws := s.k.clusters[req.Cluster]
	if ws == nil || ws.shard != s {
		if onCluster {
			return nil, nil, apierrors.NewNotFound(req.Resource.GroupResource(), req.Name)
		}
		return nil, nil, &textError{http.StatusInternalServerError, fmt.Sprintf("there is no logical cluster %q on this shard", req.Cluster)}
	}
	v.workspace = ws
	switch cluster := ws.get(logicalClustersAPI, "", corev1alpha1.LogicalClusterName); {
	case onCluster && req.Verb != "get" && req.Subresource != "status":
		return nil, nil, failure(http.StatusMethodNotAllowed, "here a LogicalCluster can only be read, or its status written")
	case onCluster:
		v.waiter = w
	case cluster == nil || !w.isAwaitedBy(cluster):
		return nil, nil, &textError{http.StatusForbidden, fmt.Sprintf("%q cannot access this workspace, as it is not among its %s", w.name, w.field)}
	case !w.permits(s.k, req):
		return nil, nil, &textError{http.StatusForbidden, fmt.Sprintf("the permissions in the WorkspaceType of %q do not allow this", w.name)}
	}
	return v, servedVersions(ws.apis(true)), nil
}

// permits allows everything, unless the type lists its permissions.
func (w waiter) permits(k *KCP, req *request) bool {
	cluster, name := w.typeName()
	obj := k.clusters[cluster].workspaceType(name)
	if obj == nil {
		return true
	}
	rules := obj.Spec.InitializerPermissions
	if w.stage == terminating {
		rules = obj.Spec.TerminatorPermissions
	}
	return len(rules) == 0 || req.Resource.Resource == "" || slices.ContainsFunc(rules, actionOf(req).isAllowedBy)
}

// checkRemoval lets an initializer or a terminator remove itself, and no other.
func (c *call) checkRemoval(old, doc document) error {
	w := c.view.waiter
	if w.stage == nil {
		return nil
	}
	before, after := w.awaited(old), w.awaited(doc)
	if slices.Equal(before, after) || slices.Equal(slices.DeleteFunc(before, func(name string) bool { return name == w.name }), after) {
		return nil
	}
	return c.api.invalid(c.Name, field.Invalid(field.NewPath("status", w.field), after, fmt.Sprintf("only %q can be removed", w.name)))
}
