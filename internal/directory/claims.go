package directory

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"unique"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Claims is what a binding says about each permission claim of its export. It has a line
// for each, with the resource, its state and what was accepted, so that it can be compared
// and shared.
type Claims string

// ClaimState is a workspace's answer to a claim, as words for a sentence.
type ClaimState string

// The states. The empty one is for a resource that is not claimed.
const (
	Accepted   ClaimState = "has accepted"
	Rejected   ClaimState = "has rejected"
	Unanswered ClaimState = "has not accepted"
	// Unapplied is accepted, but kcp has yet to show the export the objects.
	Unapplied ClaimState = "waits for kcp to apply"
	// Unread is for a workspace whose binding has not been seen, if the export may claim the resource.
	Unread ClaimState = "may not have accepted"
)

// ClaimsOf reads an APIBinding.
func ClaimsOf(b *apisv1alpha2.APIBinding) Claims {
	applyFailed := slices.ContainsFunc(b.Status.Conditions, func(c conditionsv1alpha1.Condition) bool {
		return c.Type == apisv1alpha2.PermissionClaimsApplied && c.Status == corev1.ConditionFalse
	})
	var lines strings.Builder
	for _, claim := range b.Status.ExportPermissionClaims {
		state, terms := Unanswered, ""
		for _, answer := range b.Spec.PermissionClaims {
			switch {
			case !answer.EqualGRI(claim), state == Accepted:
			case answer.State != apisv1alpha2.ClaimAccepted:
				state = Rejected
			case slices.ContainsFunc(b.Status.AppliedPermissionClaims, func(applied apisv1alpha2.ScopedPermissionClaim) bool {
				return applied.EqualGRI(claim) && equality.Semantic.DeepEqual(applied.Selector, answer.Selector)
			}):
				state, terms = Accepted, fmt.Sprint(answer.Verbs, answer.Selector.MatchAll, answer.Selector.String())
			// kcp fails to apply a claim on a resource that nothing on the shard binds. That hides no object.
			case claim.IdentityHash != "" && applyFailed:
				state = Accepted
			default:
				state = Unapplied
			}
		}
		fmt.Fprintf(&lines, "%s\t%s\t%q\n", schema.GroupResource(claim.GroupResource), state, terms)
	}
	return Claims(unique.Make(lines.String()).Value())
}

// Each calls do for each claim.
func (c Claims) Each(do func(schema.GroupResource, ClaimState)) {
	for line := range strings.Lines(string(c)) {
		resource, rest, _ := strings.Cut(line, "\t")
		state, _, _ := strings.Cut(rest, "\t")
		do(schema.ParseGroupResource(resource), ClaimState(state))
	}
}

// StateOf returns the state of the claim that counts for a resource. kcp serves both groups
// of events for a claim on either.
func (c Claims) StateOf(wanted schema.GroupResource) (found ClaimState) {
	isEvents := func(r schema.GroupResource) bool {
		return r.Resource == "events" && (r.Group == "" || r.Group == "events.k8s.io")
	}
	c.Each(func(resource schema.GroupResource, state ClaimState) {
		if found != Accepted && (resource == wanted || isEvents(resource) && isEvents(wanted)) {
			found = state
		}
	})
	return found
}

// ClaimOn returns the state of a workspace's claim on a resource. changed is when its claims
// last changed, or zero.
func (d *Directory) ClaimOn(cluster string, resource schema.GroupResource) (state ClaimState, changed Tick) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if ws := d.find(cluster); ws != nil && ws.binding != nil {
		return ws.binding.Claims.StateOf(resource), ws.claimsChanged
	}
	if d.anyClaims == nil || d.anyClaims.StateOf(resource) != "" {
		return Unread, 0
	}
	return "", 0
}

// BindingOf returns the binding that counts for a workspace, or nil. Do not change it.
func (d *Directory) BindingOf(cluster string) *Binding {
	d.mu.Lock()
	defer d.mu.Unlock()
	if ws := d.find(cluster); ws != nil {
		return ws.binding
	}
	return nil
}

// chooseBinding finds the binding that counts, and tells of a change to its claims. kcp also
// stores a second binding to one export, which never becomes ready.
func (d *Directory) chooseBinding(ws *workspace, bound bool) {
	old := ws.binding
	switch {
	case ws.home != nil && ws.gone == 0 && len(ws.home.bindings) > 0:
		rank := func(b Binding) int {
			if b.Ready || slices.Contains(ws.ready, b.UID) {
				return math.MaxInt
			}
			return len(b.Resources)
		}
		best := slices.MaxFunc(ws.home.bindings, func(a, b Binding) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(b.Name, a.Name)) })
		if old != nil && old.UID == best.UID && old.Version == best.Version && old.Claims == best.Claims {
			return
		}
		if ws.binding = &best; best.Ready || best.Claims != "" {
			d.anyClaims = &best.Claims
		}
		if old != nil && old.Claims != best.Claims {
			if ws.claimsChanged = d.Now(); d.config.OnClaims != nil {
				d.config.OnClaims(ws.name)
			}
		}
	case !bound: // Between two shards, the last one stays.
		ws.binding = nil
	}
}
