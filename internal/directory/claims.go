package directory

import (
	"fmt"
	"slices"
	"strings"
	"unique"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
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
)

// ClaimsOf reads an APIBinding.
func ClaimsOf(b *apisv1alpha2.APIBinding) Claims {
	var lines strings.Builder
	for _, claim := range b.Status.ExportPermissionClaims {
		state, terms := Unanswered, ""
		for _, answer := range b.Spec.PermissionClaims {
			switch {
			case !answer.EqualGRI(claim), state == Accepted:
			case answer.State != apisv1alpha2.ClaimAccepted:
				state = Rejected
			// kcp never applies a claim on a resource that nothing on the shard binds.
			case claim.IdentityHash == "" && !slices.ContainsFunc(b.Status.AppliedPermissionClaims, func(applied apisv1alpha2.ScopedPermissionClaim) bool { return applied.EqualGRI(claim) }):
				state = Unapplied
			default:
				state, terms = Accepted, fmt.Sprint(answer.Verbs, answer.Selector.MatchAll, answer.Selector.LabelSelector.String())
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

// ClaimOn returns the state of the claim on a resource in a workspace that is bound. known is
// false for any other workspace.
func (d *Directory) ClaimOn(cluster string, resource schema.GroupResource) (state ClaimState, known bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if ws := d.find(cluster); ws != nil && ws.bound != nil {
		return ws.bound.Claims.StateOf(resource), true
	}
	return "", false
}

// binding returns the name and the claims of the binding that counts. Between two shards
// they stay as they were.
func (ws *workspace) binding() (string, Claims) {
	switch {
	case len(ws.home.bindings) > 0:
		return ws.home.bindings[0].Name, ws.home.bindings[0].Claims
	case ws.bound != nil:
		return ws.bound.Binding, ws.bound.Claims
	}
	return "", ""
}
