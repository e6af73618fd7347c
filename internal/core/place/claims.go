package place

import (
	"fmt"
	"iter"
	"slices"
	"strings"
	"unique"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
)

// Access is whether a workspace lets the export see a resource.
type Access byte

// The values are letters, as [Claims] is text.
const (
	// Owned is a resource that needs no permission claim.
	Owned Access = 0
	// Accepted is a claim that is in force.
	Accepted Access = 'A'
	// Unapplied is accepted, but kcp has yet to show the export the objects.
	Unapplied Access = 'W'
	// Ineffective is accepted, but kcp has failed to apply it.
	Ineffective Access = 'F'
	// Rejected is a claim that the tenant has refused.
	Rejected Access = 'R'
	// Unanswered is a claim that the tenant has neither accepted nor rejected.
	Unanswered Access = 'N'
)

// IsRefused reports whether the workspace hides the resource's objects from the export.
func (a Access) IsRefused() bool { return a == Ineffective || a == Rejected || a == Unanswered }

// Refusal is the error for a read or a write under a claim that is refused.
func (a Access) Refusal(cluster string, resource schema.GroupResource) error {
	return fmt.Errorf("%w: %w", trouble.ErrClaimNotAccepted, &trouble.Error{Reason: trouble.ClaimNotAccepted, Err: a.Explain(cluster, resource)})
}

// Explain describes a claim that is not in force.
func (a Access) Explain(cluster string, resource schema.GroupResource) error {
	format := "workspace %q has not accepted the permission claim on %s"
	switch a {
	case Unapplied:
		format = "workspace %q waits for kcp to apply the permission claim on %s"
	case Ineffective:
		format = "workspace %q has accepted the permission claim on %s, but kcp could not apply it: see the APIBinding's conditions"
	case Rejected:
		format = "workspace %q has rejected the permission claim on %s"
	}
	return fmt.Errorf(format, cluster, resource)
}

// Claims is what an APIBinding says about each permission claim of its export. It is text, so
// that it can be compared and shared. Each line has the letter of an [Access], the resource, and
// after tabs the label selector and the verbs that were accepted.
type Claims string

var (
	coreEvents = schema.GroupResource{Resource: "events"}
	newEvents  = schema.GroupResource{Group: "events.k8s.io", Resource: "events"}
)

// ClaimName returns the name under which [Claims] has a resource. kcp serves both groups of
// Events for a claim on the core group's.
func ClaimName(resource schema.GroupResource) string {
	if resource == newEvents {
		resource = coreEvents
	}
	return resource.String()
}

// ClaimsOf returns those of an APIBinding.
func ClaimsOf(b *apisv1alpha2.APIBinding) Claims {
	var lines strings.Builder
	claimsCoreEvents := slices.ContainsFunc(b.Status.ExportPermissionClaims, func(c apisv1alpha2.PermissionClaim) bool {
		return schema.GroupResource(c.GroupResource) == coreEvents
	})
	for _, claim := range b.Status.ExportPermissionClaims {
		resource := schema.GroupResource(claim.GroupResource)
		access, terms := answerTo(claim, b)
		switch {
		case resource != newEvents:
		case claimsCoreEvents:
			continue
		case access == Accepted:
			access = Ineffective // kcp lists such a claim as applied, and never matches it.
		}
		fmt.Fprintf(&lines, "%c%s\t%s\n", access, ClaimName(resource), terms)
	}
	return Claims(unique.Make(lines.String()).Value())
}

func answerTo(claim apisv1alpha2.PermissionClaim, b *apisv1alpha2.APIBinding) (access Access, terms string) {
	access = Unanswered
	for _, answer := range b.Spec.PermissionClaims {
		isApplied := func(applied apisv1alpha2.ScopedPermissionClaim) bool {
			return applied.EqualGRI(claim) && equality.Semantic.DeepEqual(applied.Selector, answer.Selector)
		}
		switch {
		case !answer.EqualGRI(claim):
		case answer.State != apisv1alpha2.ClaimAccepted:
			access = Rejected
		case slices.ContainsFunc(b.Status.AppliedPermissionClaims, isApplied):
			// A selector that is not valid is written as "<error>", which does not parse.
			return Accepted, fmt.Sprintf("%s\t%q", metav1.FormatLabelSelector(&answer.Selector.LabelSelector), answer.Verbs)
		case condition(b.Status.Conditions, apisv1alpha2.PermissionClaimsApplied) == metav1.ConditionFalse:
			access = Ineffective
		default:
			access = Unapplied
		}
	}
	return access, ""
}

// Claim is one line of [Claims].
type Claim struct {
	Name     string
	Access   Access
	selector string
}

// All returns the claims in the export's order.
func (c Claims) All() iter.Seq[Claim] {
	return func(yield func(Claim) bool) {
		for line := range strings.Lines(string(c)) {
			name, terms, _ := strings.Cut(line[1:], "\t")
			selector, _, _ := strings.Cut(terms, "\t")
			if !yield(Claim{name, Access(line[0]), selector}) {
				return
			}
		}
	}
}

// Of returns the claim with a [ClaimName]. If there is none, its Access is Owned.
func (c Claims) Of(name string) Claim {
	for claim := range c.All() {
		if claim.Name == name {
			return claim
		}
	}
	return Claim{}
}

// Hides reports whether the tenant has accepted the claim only for objects with other labels.
func (c Claim) Hides(of labels.Labels) bool {
	if c.Access != Accepted || strings.HasPrefix(c.selector, "<") {
		return false
	}
	selector, err := labels.Parse(c.selector)
	return err == nil && !selector.Matches(of)
}
