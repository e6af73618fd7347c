package fake

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const anyVerb = "*"

// claim is a permission claim of an export.
type claim struct {
	apisv1alpha2.PermissionClaim
	// apis has each version of the resource, and for events those of both groups.
	apis []*api
}

func (e *Export) permissionClaims() (all []apisv1alpha2.PermissionClaim) {
	for _, c := range e.claims {
		all = append(all, c.PermissionClaim)
	}
	return all
}

// claimedAs returns the resource whose claim counts for another. One on the core
// group's events covers those of both groups.
func claimedAs(resource schema.GroupResource) schema.GroupResource {
	if resource == (schema.GroupResource{Group: "events.k8s.io", Resource: "events"}) {
		resource.Group = ""
	}
	return resource
}

// Claim adds a permission claim for all verbs, and makes all bindings accept it. The virtual workspace then also serves that
// resource, for the workspaces that bind this export. The resource must be built in, or belong to exactly one other export.
func (e *Export) Claim(resource schema.GroupVersionResource) {
	e.k.t.Helper()
	e.ClaimVerbs(resource, anyVerb)
}

// ClaimVerbs is like [Export.Claim], but for only some verbs, such as "get" and "list". In a workspace, requests with other
// verbs get 403. As in kcp, lists and watches across all workspaces are allowed whatever the verbs are.
func (e *Export) ClaimVerbs(resource schema.GroupVersionResource, verbs ...string) {
	e.k.t.Helper()
	e.must("Claim", func() error {
		claimed, err := e.k.knownAPI(resource)
		if err != nil {
			return err
		}
		if len(verbs) == 0 || slices.ContainsFunc(verbs, func(verb string) bool { return verb != anyVerb && !slices.Contains(allVerbs, verb) }) {
			return fmt.Errorf("the verbs are %q, and must be %q or some of %q", verbs, anyVerb, allVerbs)
		}
		for _, other := range e.k.exports {
			if other.exists() && other.identity != claimed.identity() && findAPI(other.apis, resource) != nil {
				return fmt.Errorf("both %s and %s export %s", claimed.export, other, resource.GroupResource())
			}
		}
		gr := claimedAs(resource.GroupResource())
		if gr.Resource == "events" && e.findClaim(gr) != nil {
			return nil
		}
		if hasGroupResource(e.apis, gr) || e.findClaim(gr) != nil {
			return fmt.Errorf("the export already has %s", gr)
		}
		c := e.k.newClaim(apisv1alpha2.PermissionClaim{GroupResource: apisv1alpha2.GroupResource(gr), Verbs: verbs, IdentityHash: claimed.identity()})
		errs := []error{putClaim(e.ref(), gr, &c.PermissionClaim)}
		for _, ws := range e.k.allWorkspaces() {
			if b := ws.binding(e); b != nil && !slices.ContainsFunc(b.answers, c.isAnsweredBy) {
				errs = append(errs, putClaim(ws.ref(bindingsAPI, "", b.name), gr, new(c.answer(apisv1alpha2.ClaimAccepted, nil))))
			}
		}
		return errors.Join(errs...)
	})
}

// editClaims changes the spec of an export or a binding.
func (r ref) editClaims(change func([]any) []any) error {
	return r.edit(func(doc document) {
		claims, _, _ := unstructured.NestedSlice(doc, "spec", "permissionClaims")
		if claims = change(claims); len(claims) > 0 {
			set(doc, claims, "spec", "permissionClaims")
		}
	})
}

// putClaim adds a claim or an answer, in place of any other for that resource.
func putClaim[C any](r ref, resource schema.GroupResource, c *C) error {
	added, err := runtime.DefaultUnstructuredConverter.ToUnstructured(c)
	if err != nil {
		return err
	}
	return r.editClaims(func(claims []any) []any {
		return append(slices.DeleteFunc(claims, func(other any) bool {
			fields, _ := other.(map[string]any)
			group, _ := fields["group"].(string)
			return group == resource.Group && fields["resource"] == resource.Resource
		}), added)
	})
}

// newClaim finds the claimed resource. The claim has no apis while there is none, or if no virtual workspace can serve it.
func (k *KCP) newClaim(given apisv1alpha2.PermissionClaim) *claim {
	c, candidates := &claim{PermissionClaim: given}, slices.DeleteFunc(slices.Clone(k.common), func(a *api) bool { return !a.claimable })
	if at := slices.IndexFunc(k.exports, func(e *Export) bool { return e.exists() && e.identity == given.IdentityHash }); at >= 0 {
		candidates = k.exports[at].apis
	}
	for _, a := range candidates {
		if claimedAs(a.groupResource()) == claimedAs(c.resource()) && a.identity() == given.IdentityHash {
			c.apis = append(c.apis, a)
		}
	}
	return c
}

func (c *claim) resource() schema.GroupResource { return schema.GroupResource(c.GroupResource) }

// answer takes a nil selector for all objects.
func (c *claim) answer(state apisv1alpha2.AcceptablePermissionClaimState, selector *apisv1alpha2.PermissionClaimSelector) apisv1alpha2.AcceptablePermissionClaim {
	answer := apisv1alpha2.AcceptablePermissionClaim{State: state}
	answer.GroupResource, answer.Verbs, answer.IdentityHash = c.GroupResource, c.Verbs, c.IdentityHash
	answer.Selector = *cmp.Or(selector, &apisv1alpha2.PermissionClaimSelector{MatchAll: true})
	return answer
}

func (e *Export) findClaim(resource schema.GroupResource) *claim {
	for _, c := range e.claims {
		if c.resource() == resource {
			return c
		}
	}
	return nil
}

func (e *Export) claimedAPIs() (apis []*api) {
	for _, c := range e.claims {
		apis = append(apis, c.apis...)
	}
	return apis
}

// AcceptClaim changes the workspace's APIBinding to accept one of the export's permission claims. The selector is as in
// kubectl's -l, and the empty selector matches all objects. The export can neither see nor write an object that does not match.
func (ws *Workspace) AcceptClaim(export *Export, resource schema.GroupVersionResource, selector string) {
	ws.k.t.Helper()
	ws.must("AcceptClaim", func() error {
		parsed, err := metav1.ParseToLabelSelector(selector)
		if err != nil {
			return err
		}
		matchAll := len(parsed.MatchLabels)+len(parsed.MatchExpressions) == 0
		return ws.answerClaim(export, resource, apisv1alpha2.ClaimAccepted, apisv1alpha2.PermissionClaimSelector{LabelSelector: *parsed, MatchAll: matchAll})
	})
}

// RejectClaim changes the workspace's APIBinding to reject one of the export's permission claims. As in kcp, the export's
// watches get a delete for each claimed object, although it exists.
func (ws *Workspace) RejectClaim(export *Export, resource schema.GroupVersionResource) {
	ws.k.t.Helper()
	ws.must("RejectClaim", func() error {
		return ws.answerClaim(export, resource, apisv1alpha2.ClaimRejected, apisv1alpha2.PermissionClaimSelector{MatchAll: true})
	})
}

func (ws *Workspace) answerClaim(e *Export, resource schema.GroupVersionResource, state apisv1alpha2.AcceptablePermissionClaimState, selector apisv1alpha2.PermissionClaimSelector) error {
	if err := ws.canRebind(e); err != nil {
		return err
	}
	b, c := ws.binding(e), e.findClaim(claimedAs(resource.GroupResource()))
	switch {
	case b == nil || ws.unbinding(b):
		return fmt.Errorf("%s is not bound", e)
	case c == nil:
		return fmt.Errorf("%s does not claim %s", e, resource.GroupResource())
	}
	return putClaim(ws.ref(bindingsAPI, "", b.name), c.resource(), new(c.answer(state, &selector)))
}

func (c *claim) isAnsweredBy(answer apisv1alpha2.AcceptablePermissionClaim) bool {
	return answer.GroupResource == c.GroupResource
}

// unexpectedClaim names one that the binding accepts, and its export does not make.
func (b *binding) unexpectedClaim() problem {
	for _, answer := range b.answers {
		resource := schema.GroupResource(answer.GroupResource)
		if c := b.export.findClaim(resource); answer.State == apisv1alpha2.ClaimAccepted && (c == nil || c.IdentityHash != answer.IdentityHash) {
			return problem{apisv1alpha2.InvalidPermissionClaimsReason, fmt.Sprintf("the export has no such claim on %s", resource)}
		}
	}
	return problem{}
}

// accepted returns a binding's acceptance of the claim on a resource, or nil.
func (b *binding) accepted(resource schema.GroupResource) *apisv1alpha2.ScopedPermissionClaim {
	c := b.export.findClaim(claimedAs(resource))
	for n, answer := range b.answers {
		if c != nil && c.isAnsweredBy(answer) && answer.State == apisv1alpha2.ClaimAccepted && answer.IdentityHash == c.IdentityHash {
			return &b.answers[n].ScopedPermissionClaim
		}
	}
	return nil
}

func (b *binding) acceptedClaims() (all []apisv1alpha2.ScopedPermissionClaim) {
	for _, c := range b.export.claims {
		if accepted := b.accepted(c.resource()); accepted != nil && c.resource() == claimedAs(c.resource()) {
			all = append(all, *accepted)
		}
	}
	return all
}

func selects(accepted *apisv1alpha2.ScopedPermissionClaim, doc document) bool {
	selector, err := metav1.LabelSelectorAsSelector(&accepted.Selector.LabelSelector)
	return accepted.Selector.MatchAll || err == nil && selector.Matches(labels.Set(doc.meta().GetLabels()))
}

// allows reports whether an export may do something in a workspace that binds it.
func (b *binding) allows(verb string, resource schema.GroupResource) bool {
	if hasGroupResource(b.export.apis, resource) || resource == bindingsAPI.groupResource() && slices.Contains([]string{"get", "list", "watch"}, verb) {
		return true
	}
	accepted := b.accepted(resource)
	return accepted != nil && slices.ContainsFunc([]string{verb, anyVerb}, func(verb string) bool {
		return slices.Contains(accepted.Verbs, verb) && slices.Contains(b.export.findClaim(claimedAs(resource)).Verbs, verb)
	})
}

// keepWithinClaim gives an object that an export writes the labels that the claim's
// selector asks for, and refuses it if it still does not match.
func (c *call) keepWithinClaim(doc document) error {
	if c.virtual == nil || c.api.export == c.virtual {
		return nil
	}
	accepted := c.workspace.binding(c.virtual).accepted(c.api.groupResource())
	if accepted == nil || accepted.Selector.MatchAll {
		return nil
	}
	if all := maps.Clone(accepted.Selector.MatchLabels); len(all) > 0 {
		maps.Copy(all, doc.meta().GetLabels())
		doc.meta().SetLabels(all)
	}
	if !selects(accepted, doc) {
		return apierrors.NewForbidden(c.api.groupResource(), doc.meta().GetName(), errors.New("its labels do not match the selector of the accepted claim"))
	}
	return nil
}

// claimants returns the exports that see an object which is not theirs: those
// whose claim on it is accepted, and for an APIBinding the export it names.
func (ws *Workspace) claimants(a *api, doc document) []*Export {
	var exports []*Export
	for _, b := range ws.bindings {
		if accepted := b.accepted(a.groupResource()); accepted != nil && accepted.IdentityHash == a.identity() && selects(accepted, doc) {
			exports = append(exports, b.export)
		}
	}
	if a.groupResource() == bindingsAPI.groupResource() {
		if e := ws.exportOfBinding(doc); e != nil {
			exports = append(exports, e)
		}
	}
	return exports
}

// exportOfBinding returns nil if there is none.
func (ws *Workspace) exportOfBinding(doc document) *Export {
	path, _, _ := unstructured.NestedString(doc, "spec", "reference", "export", "path")
	name, _, _ := unstructured.NestedString(doc, "spec", "reference", "export", "name")
	return ws.exportAt(path, name)
}
