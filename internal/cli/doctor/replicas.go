package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/cli/target"
	"github.com/shardwatch/shardwatch/internal/cli/tenants"
)

const (
	replicasCheck = "replicas"
	ownerCheck    = "owner"
)

const startFix = "Start the controller. If it runs, its log and its status page say why it cannot use the Leases."

// groups is the group of replicas that the command line names, or else all that were found.
type groups struct {
	leases tenants.Leases
	all    []tenants.Group
	err    error
	// suggestion is for a named group that does not exist.
	suggestion string
}

// readGroups returns nil if there is no place to look for Leases.
func (e *examination) readGroups(ctx context.Context) (g *groups) {
	if e.Export == "" && e.group == (tenants.GroupSpec{}) {
		return nil
	}
	g = &groups{leases: e.group.Leases(e.Connection)}
	names := []types.NamespacedName{e.group.Name}
	if e.group.Name.Name == "" {
		names, g.err = g.leases.Groups(ctx, metav1.NamespaceAll)
	}
	if apierrors.IsForbidden(g.err) { // A controller's own role is often for one namespace.
		names, g.err = g.leases.Groups(ctx, metav1.NamespaceDefault)
	}
	g.all = make([]tenants.Group, len(names))
	errs := make([]error, len(names))
	var reading sync.WaitGroup
	for n, name := range names {
		reading.Go(func() { g.all[n], errs[n] = g.leases.Read(ctx, name) })
	}
	reading.Wait()
	g.err = cmp.Or(g.err, cmp.Or(errs...))
	if g.err == nil && len(g.all) > 0 && !g.all[0].Exists {
		g.suggestion = g.leases.Suggest(ctx, g.all[0].Name)
	}
	return g
}

// checkGroups judges each group. Of several that were found, the controller's may be any, so one that works is enough.
func (e *examination) checkGroups(g *groups, name string, judge func(tenants.Group) Check) {
	const unknown = ", so it is not known whether the controller runs"
	isNamed := e.group.Name.Name != ""
	switch {
	case g == nil:
	case isNamed && apierrors.IsForbidden(g.err):
		e.add(forbidden(name, g.err, g.leases.String(), rule{"coordination.k8s.io", "leases", "", []string{"get", "list"}}))
	case isNamed && g.err != nil:
		e.add(failed(name, "cannot read the Leases: "+target.Cause(g.err), "Check --group and --group-kubeconfig.").because(informer.ReasonLeasesUnavailable))
	case g.err != nil:
		e.add(skipped(name, "cannot list the Leases in "+g.leases.String()+unknown+"; give --group"))
	case len(g.all) == 0:
		e.add(skipped(name, g.leases.String()+" has no Leases of replicas"+unknown))
	case !g.all[0].Exists:
		e.add(failed(name, fmt.Sprintf("%s has no Lease %s, so no replica of that group has ever run", g.leases, g.all[0].Name),
			"Check the group's namespace and name."+cmp.Or(g.suggestion, " "+startFix)))
	default:
		var checks []Check
		for _, group := range g.all {
			checks = append(checks, judge(group))
		}
		oneWorks := slices.ContainsFunc(checks, func(c Check) bool { return c.Result != Failed })
		for _, c := range checks {
			if oneWorks && c.Result == Failed {
				c = c.asNote()
			}
			e.add(c)
		}
	}
}

func runsNoController(r tenants.Replica) bool { return r.Health != nil && r.Health.Controllers == 0 }

func checkReplicas(g tenants.Group) Check {
	live := g.Live()
	switch {
	case len(live) == 0:
		return failed(replicasCheck, fmt.Sprintf("no replica of %s is running", g.Name), startFix)
	case !slices.ContainsFunc(g.Replicas, func(r tenants.Replica) bool { return r.IsLive && !runsNoController(r) }):
		return failed(replicasCheck, fmt.Sprintf("no replica of %s runs a controller: %s", g.Name, some(live)), "Check that the program calls Run, and that Run has not returned.")
	case len(live) < len(g.Replicas):
		return note(replicasCheck, fmt.Sprintf("%s has %s, and %d that stopped renewing: %s", g.Name, count(len(live), "running replica"), len(g.Replicas)-len(live), some(live)),
			informer.ReasonHandover.Advice())
	}
	return passed(replicasCheck, fmt.Sprintf("%s has %s: %s", g.Name, count(len(live), "working replica"), some(live)))
}

// checkOwner takes the number of shards that the source names.
func checkOwner(g tenants.Group, cluster logicalcluster.Name, shards int) Check {
	switch owner := g.OwnerOf(cluster); {
	case owner != nil && !owner.IsLive:
		c := failed(ownerCheck, fmt.Sprintf("replica %s of %s owns it, but has not renewed its Lease since %s", owner.Name, g.Name, owner.LastRenewal.UTC().Format(time.RFC3339)),
			informer.ReasonHandover.Advice())
		if len(g.Live()) == 0 {
			c.Detail, c.Fix = c.Detail+", and no replica is running", startFix
		}
		return c
	case len(g.Live()) == 0:
		return failed(ownerCheck, fmt.Sprintf("no replica of %s is running", g.Name), startFix)
	case owner == nil:
		return failed(ownerCheck, fmt.Sprintf("none of the replicas of %s has taken it: %s", g.Name, some(g.Live())),
			"A handover takes some seconds. If this lasts, the status page of each replica says why.").because(informer.ReasonHandover)
	case runsNoController(*owner):
		return failed(ownerCheck, fmt.Sprintf("replica %s of %s owns it, but runs no controller", owner.Name, g.Name), "Check that the program calls Run, and that Run has not returned.")
	case owner.Health != nil && owner.Health.Shards < shards:
		return note(ownerCheck, fmt.Sprintf("replica %s of %s owns it, but is up to date with only %d of %s", owner.Name, g.Name, owner.Health.Shards, count(shards, "shard")),
			"That replica's status page says which shard it cannot watch, and why.")
	default:
		return passed(ownerCheck, fmt.Sprintf("replica %s of %s owns it, and is running", owner.Name, g.Name))
	}
}
