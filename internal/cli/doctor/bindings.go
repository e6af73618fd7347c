package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/cli/target"
	"github.com/shardwatch/shardwatch/internal/cli/tenants"
	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/watchlist"
)

const (
	bindingsCheck = "bindings"
	claimsCheck   = "claims"
	// workspacesCheck has the name of the factory's own watch in its status.
	workspacesCheck = "workspaces"
)

// checkWorkspacesWatch starts a factory with no informer, which still watches which workspaces the shard has.
func (v *visit) checkWorkspacesWatch(ctx context.Context) bool {
	f, err := v.newFactory()
	if err != nil {
		return v.add(failed(workspacesCheck, err.Error(), ""))
	}
	defer f.Shutdown()
	f.Start(context.WithoutCancel(ctx))
	for _, status := range settle(ctx, f, func(string) bool { return true }) {
		if status.State != watchlist.Synced {
			c := unsynced(workspacesCheck, status)
			c.Detail = "cannot watch which workspaces the shard has: " + c.Detail
			return v.add(c)
		}
	}
	return true
}

func (v *visit) checkBindings(ctx context.Context) bool {
	survey := tenants.List(ctx, v.e.Connection, []*target.Shard{v.Shard})
	if err := survey.Failed[v.Shard]; err != nil {
		return v.add(trouble(bindingsCheck, err))
	}
	v.tenants = survey.Tenants
	if !v.isExport() {
		return v.add(passed(bindingsCheck, count(len(v.tenants), "binding")+", to any export"))
	}
	v.checkReady()
	v.checkClaims()
	return true
}

func (v *visit) bindings() (all []*apisv1alpha2.APIBinding) {
	for _, t := range v.tenants {
		all = append(all, t.Binding)
	}
	return all
}

// findings merges the checks of tenants that have the same problem.
type findings map[finding][]string

// finding is a check whose detail has a gap for the workspaces.
type finding struct {
	name, resource string
	result         Result
	reason         informer.Reason
	before, after  string
	fix            string
}

// add takes a check whose Detail is the text before " in WORKSPACES".
func (all findings) add(t tenants.Tenant, c Check, after string) {
	f := finding{c.Name, c.Resource, c.Result, c.Reason, c.Detail, after, c.Fix}
	all[f] = append(all[f], t.Path())
}

func (all findings) report(to *checklist) {
	for _, f := range slices.SortedFunc(maps.Keys(all), func(a, b finding) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) }) {
		detail := strings.TrimSuffix(f.before+" in "+some(all[f])+": "+f.after, ": ")
		to.add(Check{Name: f.name, Resource: f.resource, Result: f.result, Reason: f.reason, Detail: detail, Fix: f.fix, Workspaces: all[f]})
	}
}

func (v *visit) checkReady() {
	found, ready := findings{}, sets.New[string]()
	for _, t := range v.tenants {
		if state, _ := t.State(); state == tenants.Ready {
			ready.Insert(t.Path())
		}
	}
	for _, t := range v.tenants {
		switch state, why := t.State(); {
		case state == tenants.Unbinding:
			found.add(t, v.e.ofOneTenant(failed(bindingsCheck, "being deleted", "An unbind ends when all of the export's objects are gone, so it waits for their finalizers.")), why)
		case state == tenants.NotReady && ready.Has(t.Path()):
			found.add(t, note(bindingsCheck, "a second APIBinding to the export has no effect", ""), why)
		case state == tenants.NotReady:
			found.add(t, v.notReady(t), why)
		}
	}
	switch {
	case len(found) > 0:
		found.report(&v.checklist)
	case v.e.tenant.Empty():
		v.add(passed(bindingsCheck, count(len(v.tenants), "workspace")))
	default:
		v.add(passed(bindingsCheck, "the APIBinding "+v.tenants[0].Binding.Name+" is ready"))
	}
}

// notReady is a failure for all if the export is to blame.
func (v *visit) notReady(t tenants.Tenant) Check {
	c := failed(bindingsCheck, "not ready", "A new APIBinding takes some seconds. If this lasts, read its conditions.").because(informer.ReasonNotServedYet)
	switch problem := t.Problem(); {
	case problem == nil:
	case problem.Reason == apisv1alpha2.NamingConflictsReason:
		c.Fix = "Another APIBinding or a CRD in that workspace has a resource of the same name. The tenant must remove one of the two."
	case problem.Reason == apisv1alpha2.APIResourceSchemaInvalidReason, problem.Reason == apisv1alpha2.InternalErrorReason:
		c.Fix = "Check that the export's APIResourceSchemas exist and are valid."
		return c
	}
	return v.e.ofOneTenant(c)
}

// checkClaims leaves out the claims on resources that were not asked about.
func (v *visit) checkClaims() {
	found, claimed, asked := findings{}, false, v.askedAbout()
	for _, t := range v.tenants {
		if state, _ := t.State(); state == tenants.NotReady {
			continue
		}
		for _, claim := range t.Claims() {
			if asked == nil || asked.Has(place.ClaimName(schema.ParseGroupResource(claim.Resource))) {
				claimed = true
				v.judgeClaim(t, claim, found)
			}
		}
	}
	if claimed && len(found) == 0 {
		v.add(passed(claimsCheck, "all accepted"))
	}
	found.report(&v.checklist)
}

func (v *visit) judgeClaim(t tenants.Tenant, claim tenants.Claim, found findings) {
	refusal := func(how, fix string) Check {
		return failed(claimsCheck, how, fix).because(informer.ReasonClaimNotAccepted).of(claim.Resource)
	}
	whyFalse := tenants.Describe(tenants.FalseCondition(t.Binding.Status.Conditions, apisv1alpha2.PermissionClaimsApplied, apisv1alpha2.PermissionClaimsValid))
	switch accept := informer.ReasonClaimNotAccepted.Advice(); {
	case claim.State == tenants.Rejected:
		found.add(t, v.e.ofOneTenant(refusal("rejected", accept)), "")
	case claim.State == tenants.Unanswered:
		found.add(t, v.e.ofOneTenant(refusal("not accepted", accept)), whyFalse) // The tenant may have mistyped it.
	case claim.State == tenants.Pending:
		found.add(t, v.e.ofOneTenant(refusal("accepted, but not yet applied by kcp,", "Wait some seconds.")), "")
	case claim.State == tenants.NotApplied:
		found.add(t, refusal("accepted, but kcp could not apply it,", "Read the APIBinding's conditions. For Events, the export must claim those of the core group."), whyFalse)
	case len(claim.MissingVerbs) > 0:
		c := failed(claimsCheck, "accepted without the verbs "+strings.Join(claim.MissingVerbs, ", ")+",",
			"The workspace's owner must list the same verbs in the APIBinding as the export does. There, * matches only *.")
		found.add(t, v.e.ofOneTenant(c.of(claim.Resource)), "")
	}
	if claim.State == tenants.Accepted && claim.Selector != "" {
		found.add(t, note(claimsCheck, "accepted only for the labels "+claim.Selector+",", "").of(claim.Resource), "other objects read as NotFound")
	}
}

// askedAbout returns the names that claims have for the resources on the command line, or nil if it names none.
func (v *visit) askedAbout() (names sets.Set[string]) {
	if len(v.e.Resources) == 0 {
		return nil
	}
	names = sets.New[string]()
	for _, name := range v.e.Resources {
		if found, err := v.find(name); err == nil {
			names.Insert(place.ClaimName(found.GroupResource()))
		}
	}
	return names
}
