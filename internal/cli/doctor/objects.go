package doctor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"
	"golang.org/x/net/publicsuffix"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/cli/target"
	"github.com/shardwatch/shardwatch/internal/cli/tenants"
)

const (
	objectsCheck    = "objects"
	finalizersCheck = "finalizers"
	generationCheck = "generation"
	statusCheck     = "status"
)

const controllerFix = "Check that the controller runs and owns the workspace. Its status page names the keys that fail, and why."

// checkObjects looks for objects that wait for a controller. Claimed resources have other controllers too,
// so it takes those only if the command line names them.
func (v *visit) checkObjects(ctx context.Context, resources []schema.GroupVersionResource) {
	own := sets.New[schema.GroupResource]()
	for _, r := range target.BoundBy(v.bindings()...).Resources() {
		own.Insert(r.GroupResource())
	}
	results := make([][]Check, len(resources))
	var listing sync.WaitGroup
	for n, r := range resources {
		if own.Has(r.GroupResource()) || len(v.e.Resources) > 0 {
			listing.Go(func() { results[n] = v.checkObjectsOf(ctx, r, own.Has(r.GroupResource())) })
		}
	}
	listing.Wait()
	for n, checks := range results {
		for _, c := range checks {
			v.add(c.of(target.FullName(resources[n])))
		}
	}
}

func (v *visit) checkObjectsOf(ctx context.Context, resource schema.GroupVersionResource, isOwn bool) (checks []Check) {
	list, symptoms, followsOne := v.Request(resource), []tenants.Symptom{tenants.Finalizing, tenants.Behind}, !v.e.tenant.Empty()
	list.Timeout = v.e.PageTimeout
	if followsOne {
		list.Workspace = v.tenants[0].Cluster().Path()
	}
	if followsOne && isOwn {
		symptoms = append(symptoms, tenants.NoStatus)
	}
	total, stuck, err := tenants.FindStuck(ctx, list, symptoms...)
	switch {
	case err != nil && !followsOne: // The snapshot has worked, so a controller has what it needs.
		return []Check{skipped(objectsCheck, "cannot look for objects that are stuck: "+target.Cause(err))}
	case target.IsUnserved(err):
		return []Check{v.explainUnserved(resource)}
	case apierrors.IsForbidden(err) && !isOwn:
		return []Check{skipped(objectsCheck, "the permission claim does not allow a list in this workspace")}
	case err != nil:
		return []Check{trouble(objectsCheck, err)}
	case followsOne:
		checks = append(checks, passed(objectsCheck, count(total, "object")))
	}
	return append(checks, v.judgeStuck(resource, stuck)...)
}

func (v *visit) explainUnserved(resource schema.GroupVersionResource) Check {
	detail, reason := "the shard does not serve it in this workspace", informer.ReasonNotServedYet
	switch offered := v.offered().Versions(resource.GroupResource()); {
	case len(offered) == 0:
		reason = informer.ReasonNotInExport
	case !slices.Contains(offered, resource.Version):
		detail, reason = fmt.Sprintf("it is offered in %s, and not in %s", some(offered), resource.Version), informer.ReasonWrongVersion
	}
	return failed(objectsCheck, detail, reason.Advice()).because(reason)
}

// judgeStuck returns one check for each symptom, and for each set of finalizers.
func (v *visit) judgeStuck(resource schema.GroupVersionResource, all []tenants.Stuck) (checks []Check) {
	paths := map[logicalcluster.Name]string{}
	for _, t := range v.tenants {
		paths[t.Cluster()] = t.Path()
	}
	type problem struct {
		symptom    tenants.Symptom
		finalizers string
	}
	byProblem := map[problem][]tenants.Stuck{}
	for _, s := range all {
		if paths[s.Cluster] != "" {
			p := problem{s.Symptom, strings.Join(s.Finalizers, ", ")}
			byProblem[p] = append(byProblem[p], s)
		}
	}
	for _, p := range slices.SortedFunc(maps.Keys(byProblem), func(a, b problem) int {
		return cmp.Or(cmp.Compare(a.symptom, b.symptom), cmp.Compare(a.finalizers, b.finalizers))
	}) {
		var names []string
		workspaces := sets.New[string]()
		for _, s := range byProblem[p] {
			names = append(names, v.describeStuck(s, paths[s.Cluster]))
			workspaces.Insert(paths[s.Cluster])
		}
		c := v.stuckCheck(resource, byProblem[p][0], some(names))
		c.Workspaces = sets.List(workspaces)
		checks = append(checks, c)
	}
	return checks
}

func (v *visit) describeStuck(s tenants.Stuck, workspace string) string {
	text := s.Name
	if v.e.tenant.Empty() {
		text += " in " + workspace
	}
	if s.Symptom == tenants.Behind {
		text += fmt.Sprintf(" (%d of %d)", s.Observed, s.Generation)
	}
	return text
}

func (v *visit) stuckCheck(resource schema.GroupVersionResource, example tenants.Stuck, names string) Check {
	switch example.Symptom {
	case tenants.Behind:
		return v.e.ofOneTenant(failed(generationCheck, "observedGeneration is behind for "+names, controllerFix))
	case tenants.NoStatus:
		return note(statusCheck, "there is no status yet in "+names, "")
	}
	c := failed(finalizersCheck, fmt.Sprintf("the delete of %s waits for %s", names, strings.Join(example.Finalizers, ", ")), controllerFix)
	if slices.ContainsFunc(example.Finalizers, func(finalizer string) bool { return isProviders(finalizer, resource.Group) }) {
		return c
	}
	c.Fix = "Whoever has added a finalizer must remove it. If it is the controller's: " + strings.ToLower(controllerFix[:1]) + controllerFix[1:]
	return v.e.ofOneTenant(c)
}

// isProviders reports whether a finalizer's name is in the same registered domain as an API group.
func isProviders(finalizer, group string) bool {
	prefix, _, _ := strings.Cut(finalizer, "/")
	domain, err := publicsuffix.EffectiveTLDPlusOne(group)
	return err == nil && (prefix == domain || strings.HasSuffix(prefix, "."+domain))
}
