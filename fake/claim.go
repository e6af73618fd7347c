package fake

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const anyVerb = "*"

// claim is a permission claim of an export.
type claim struct {
	resource schema.GroupResource
	verbs    []string
	// apis has each version of the resource, and for events those of both groups.
	apis []*api
}

// claimedAs returns the resource whose claim counts for another. One on the core
// group's events covers those of both groups.
func claimedAs(resource schema.GroupResource) schema.GroupResource {
	if resource == (schema.GroupResource{Group: "events.k8s.io", Resource: "events"}) {
		resource.Group = ""
	}
	return resource
}

// Claim adds a permission claim for all verbs, which all bindings accept: the virtual
// workspace then serves that resource too, for the workspaces that bind this
// export. It is a built-in resource, or one that exactly one other export has.
func (e *Export) Claim(resource schema.GroupVersionResource) {
	e.k.t.Helper()
	e.ClaimVerbs(resource, anyVerb)
}

// ClaimVerbs is [Export.Claim] for only some verbs, such as "get" and "list". Others get
// 403 in a workspace. As in kcp, lists and watches of all workspaces need none.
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
			if other != claimed.export && findAPI(other.apis, resource) != nil {
				return fmt.Errorf("both %s and %s export %s", claimed.export, other, resource.GroupResource())
			}
		}
		gr := claimedAs(resource.GroupResource())
		if gr.Resource == "events" && e.findClaim(gr) != nil {
			return nil
		}
		if err := e.addClaim(gr, claimed.export, verbs); err != nil {
			return err
		}
		return e.republish()
	})
}

// addClaim takes the export that has the resource, or nil for a built-in one.
func (e *Export) addClaim(resource schema.GroupResource, owner *Export, verbs []string) error {
	if hasGroupResource(e.apis, resource) || e.findClaim(resource) != nil {
		return fmt.Errorf("the export already has %s", resource)
	}
	c, versions := &claim{resource: resource, verbs: slices.Clone(verbs)}, e.k.common
	if owner != nil {
		versions = owner.apis
	}
	for _, a := range versions {
		if claimedAs(a.groupResource()) == claimedAs(resource) && a.export == owner {
			c.apis = append(c.apis, a)
		}
	}
	if len(c.apis) == 0 {
		return fmt.Errorf("the claimed resource %s is not built in or given to WithResources, and its claim has not the identity of an export that has it", resource)
	}
	e.claims = append(e.claims, c)
	return nil
}

func (e *Export) findClaim(resource schema.GroupResource) *claim {
	for _, c := range e.claims {
		if c.resource == resource {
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

func (c *claim) asObject() apisv1alpha2.PermissionClaim {
	claim := apisv1alpha2.PermissionClaim{GroupResource: apisv1alpha2.GroupResource(c.resource), Verbs: c.verbs}
	if owner := c.apis[0].export; owner != nil {
		claim.IdentityHash = owner.identity
	}
	return claim
}

func (e *Export) permissionClaims() (claims []apisv1alpha2.PermissionClaim) {
	for _, c := range e.claims {
		claims = append(claims, c.asObject())
	}
	return claims
}

// AcceptClaim changes the workspace's APIBinding to accept one of the export's claims. The
// selector is as in kubectl's -l, and the empty one stands for all objects. The others
// are hidden from the export, and it cannot write one that does not match.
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

// RejectClaim changes the workspace's APIBinding to reject one of the export's claims. As
// in kcp, the export's watches get a delete for each claimed object, although it exists.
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
	b.answers = append(slices.DeleteFunc(slices.Clone(b.answers), c.isAnsweredBy), apisv1alpha2.AcceptablePermissionClaim{
		ScopedPermissionClaim: apisv1alpha2.ScopedPermissionClaim{PermissionClaim: c.asObject(), Selector: selector}, State: state,
	})
	b.decided = append(b.decided, c)
	return errors.Join(ws.publishBinding(b), ws.applyClaims(b))
}

func (c *claim) isAnsweredBy(answer apisv1alpha2.AcceptablePermissionClaim) bool {
	return schema.GroupResource(answer.GroupResource) == c.resource
}

// acceptNewClaims is for the claims that nobody has decided about for a binding.
func (b *binding) acceptNewClaims() {
	b.answers = slices.Clone(b.answers)
	for _, c := range b.export.claims {
		switch at := slices.IndexFunc(b.answers, c.isAnsweredBy); {
		case at >= 0:
			b.answers[at].IdentityHash = c.asObject().IdentityHash
		case !slices.Contains(b.decided, c):
			b.answers = append(b.answers, apisv1alpha2.AcceptablePermissionClaim{
				ScopedPermissionClaim: apisv1alpha2.ScopedPermissionClaim{PermissionClaim: c.asObject(), Selector: apisv1alpha2.PermissionClaimSelector{MatchAll: true}},
				State:                 apisv1alpha2.ClaimAccepted,
			})
		}
	}
}

// accepted returns a binding's acceptance of the claim on a resource, or nil.
func (b *binding) accepted(resource schema.GroupResource) *apisv1alpha2.ScopedPermissionClaim {
	c := b.export.findClaim(claimedAs(resource))
	for n, answer := range b.answers {
		if c != nil && c.isAnsweredBy(answer) && answer.State == apisv1alpha2.ClaimAccepted && answer.IdentityHash == c.asObject().IdentityHash {
			return &b.answers[n].ScopedPermissionClaim
		}
	}
	return nil
}

func (b *binding) acceptedClaims() (all []apisv1alpha2.ScopedPermissionClaim) {
	for _, c := range b.export.claims {
		if accepted := b.accepted(c.resource); accepted != nil && c.resource == claimedAs(c.resource) {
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
		return slices.Contains(accepted.Verbs, verb) && slices.Contains(b.export.findClaim(claimedAs(resource)).verbs, verb)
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
		if accepted := b.accepted(a.groupResource()); accepted != nil && slices.Contains(b.export.claimedAPIs(), a) && selects(accepted, doc) {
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
	return ws.k.findExport(ws.k.findWorkspace(cmp.Or(path, ws.path)), name)
}

// applyClaims writes the claimed objects again, so that they enter or leave the export's
// virtual workspace, and then says so in the binding's status.
func (ws *Workspace) applyClaims(b *binding) error {
	var errs []error
	for _, a := range b.export.claimedAPIs() {
		for _, o := range ws.list(a) {
			if a.storage == nil && o.export == a.export {
				_, err := ws.update(a, o, o.doc.fork())
				errs = append(errs, err)
			}
		}
	}
	if b.applied = b.acceptedClaims(); !ws.unbinding(b) {
		errs = append(errs, ws.publishBinding(b))
	}
	return errors.Join(errs...)
}

// readAnswers takes the claims from a binding that a client or the test has changed.
func (ws *Workspace) readAnswers(b *binding) error {
	o := ws.get(bindingsAPI, "", b.name)
	if o == nil || o == b.seen {
		return nil
	}
	b.seen = o
	changed, err := typed[apisv1alpha2.APIBinding](o.doc)
	if err != nil || equality.Semantic.DeepEqual(changed.Spec.PermissionClaims, b.answers) {
		return nil //nolint:nilerr // A test may store what does not decode.
	}
	b.answers, b.decided = changed.Spec.PermissionClaims, slices.Clone(b.export.claims)
	return ws.applyClaims(b)
}
