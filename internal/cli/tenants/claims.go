package tenants

import (
	"slices"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/internal/core/place"
)

// ClaimState is what has become of a permission claim in one workspace.
type ClaimState string

// The states of a permission claim.
const (
	Accepted   ClaimState = "Accepted"
	Rejected   ClaimState = "Rejected"
	Unanswered ClaimState = "Unanswered"
	// Pending is accepted, but kcp has not applied it yet.
	Pending ClaimState = "Pending"
	// NotApplied is accepted, but kcp has failed to apply it.
	NotApplied ClaimState = "NotApplied"
)

var claimStates = map[place.Access]ClaimState{
	place.Accepted: Accepted, place.Rejected: Rejected, place.Unanswered: Unanswered, place.Unapplied: Pending, place.Ineffective: NotApplied,
}

// Claim is a tenant's decision about one permission claim of the export.
type Claim struct {
	Resource string     `json:"resource"`
	State    ClaimState `json:"state"`
	// Selector is set if the claim is accepted only for objects with these labels.
	Selector string `json:"selector,omitempty"`
	// MissingVerbs has those that the export asks for, and the tenant has not granted.
	MissingVerbs []string `json:"missingVerbs,omitempty"`
}

// Claims returns them in the export's order. The states are those that an informer acts on.
func (t Tenant) Claims() []Claim {
	b, claims := t.Binding, []Claim{}
	states := place.ClaimsOf(b)
	for _, asked := range b.Status.ExportPermissionClaims {
		resource := schema.GroupResource(asked.GroupResource)
		claim := Claim{Resource: resource.String(), State: claimStates[states.Of(place.ClaimName(resource)).Access]}
		at := slices.IndexFunc(b.Spec.PermissionClaims, func(given apisv1alpha2.AcceptablePermissionClaim) bool {
			return given.EqualGRI(asked) && given.State == apisv1alpha2.ClaimAccepted
		})
		if at >= 0 {
			given := b.Spec.PermissionClaims[at]
			// kcp allows a verb only if both lists have it. There, * matches only *.
			claim.MissingVerbs = slices.DeleteFunc(slices.Clone(asked.Verbs), func(verb string) bool { return slices.Contains(given.Verbs, verb) })
			if !given.Selector.MatchAll {
				claim.Selector = metav1.FormatLabelSelector(&given.Selector.LabelSelector)
			}
		}
		claims = append(claims, claim)
	}
	return claims
}
