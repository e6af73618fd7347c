// Package doctor checks each step between a controller and its objects. It only reads.
//
// A failed check ends the checks that depend on it. The shards are checked at the same time, each by itself.
package doctor

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shardwatch/shardwatch/internal/cli/target"
	"github.com/shardwatch/shardwatch/internal/cli/tenants"
	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
	"github.com/shardwatch/shardwatch/internal/net/partition"
)

const (
	// timeLimit leaves time to stop and print within 30 s.
	timeLimit = 27 * time.Second
	// sourceTimeLimit leaves the rest to the shards.
	sourceTimeLimit = 15 * time.Second
)

// Subject is what to check.
type Subject struct {
	Target *target.Target
	// Workspace is the one tenant to follow. If it is empty, all shards are checked.
	Workspace logicalcluster.Path
	Group     tenants.GroupSpec
}

// examination is one run. Its fields do not change once the shards are being checked.
type examination struct {
	checklist
	*target.Connection
	// tenant is [Subject.Workspace].
	tenant logicalcluster.Path
	group  tenants.GroupSpec

	// These are for --export. home has the export, and workspace the slice.
	workspace, home logicalcluster.Path
	exportName      string
	slice           *apisv1alpha1.APIExportEndpointSlice
	export          *apisv1alpha2.APIExport // nil if it may not be read
	noSchema        []Check
	// known is kcp's Shard objects, or nil if they may not be read.
	known partition.Shards
}

// Examine runs the checks.
func Examine(ctx context.Context, s Subject) Report { return examine(ctx, s, s.Target.Login) }

func examine(ctx context.Context, s Subject, login func() (target.Login, error)) Report {
	ctx, cancel := context.WithTimeout(logr.NewContext(ctx, logr.Discard()), timeLimit)
	defer cancel()
	e := &examination{tenant: s.Workspace, group: s.Group}
	if e.checkKubeconfig(s.Target, login) {
		defer e.Close()
		e.run(ctx)
	}
	return Report{OK: !slices.ContainsFunc(e.checks, func(c Check) bool { return c.Result == Failed }), Checks: e.checks}
}

func (e *examination) run(ctx context.Context) {
	e.AwaitPlugin(ctx)
	if err := e.LookUpIdentities(ctx); err != nil {
		e.add(failed(identityCheck, err.Error(), identityFix))
		return
	}
	shards := e.findShards(ctx)
	if len(shards) == 0 && (e.tenant.Empty() || e.slice == nil) {
		return
	}
	// The Leases are watched for some seconds, so that is done at the same time.
	var groups *groups
	var reading sync.WaitGroup
	reading.Go(func() { groups = e.readGroups(ctx) })
	var tenant *tenants.Tenant
	if e.tenant.Empty() {
		e.checkShards(ctx, shards)
	} else {
		tenant = e.followTenant(ctx, shards)
	}
	reading.Wait()
	switch {
	case tenant != nil:
		e.checkGroups(groups, ownerCheck, func(g tenants.Group) Check { return checkOwner(g, tenant.Cluster(), len(shards)) })
	case e.tenant.Empty():
		e.checkGroups(groups, replicasCheck, checkReplicas)
	}
}

func (e *examination) checkKubeconfig(t *target.Target, load func() (target.Login, error)) bool {
	const name, fix = "kubeconfig", "Correct that. The controller's kubeconfig is chosen with --kubeconfig or KUBECONFIG, and its context with --context."
	login, err := load()
	if err := cmp.Or(err, login.Lacks); err != nil {
		return e.add(failed(name, err.Error(), fix))
	}
	if err := t.Source.Validate(login.Config); err != nil {
		return e.add(failed(name, err.Error(), "Check the server's URL. If it does not end in /clusters/WORKSPACE, give the export as WORKSPACE:NAME."))
	}
	if e.Connection, err = t.Connect(login.Config); err != nil {
		return e.add(failed(name, err.Error(), fix))
	}
	if login.BadToken != nil {
		e.add(failed(name, login.BadToken.Error(), "Remove the newline. In YAML, write the token on the same line as its key, or after |- and not |."))
		return true // shardwatch's own requests work.
	}
	detail := cmp.Or(kcpurl.Redact(e.Config.Host), "none")
	if login.Context != "" {
		detail += ", context " + login.Context
	}
	if as := e.Config.Impersonate.UserName; as != "" {
		detail += ", as " + as
	}
	if login.TokenWithCertificate {
		return e.add(note(name, detail+": a client certificate is sent too, and if kcp accepts that, it ignores --token",
			"To check the token's user, use a kubeconfig that has no client certificate."))
	}
	return e.add(passed(name, detail))
}

// findShards returns none if a check has failed.
func (e *examination) findShards(ctx context.Context) []*target.Shard {
	ctx, cancel := context.WithTimeout(ctx, sourceTimeLimit)
	defer cancel()
	if e.Export != "" {
		return e.followExport(ctx)
	}
	shards, err := e.Shards(ctx)
	switch {
	case e.IsStatic():
	case apierrors.IsForbidden(err):
		e.add(forbidden("shards", err, "root", rule{"core.kcp.io", "shards", "", []string{"list", "watch"}}))
	case err != nil:
		e.add(serverTrouble(err))
	case len(shards) == 0:
		e.add(failed("shards", "the root workspace has no Shards", "Check that the kubeconfig's server is kcp."))
	default:
		e.add(passed("shards", count(len(shards), "shard")))
	}
	return shards
}

func (e *examination) checkShards(ctx context.Context, shards []*target.Shard) {
	visits := make([]*visit, len(shards))
	var visiting sync.WaitGroup
	for n, shard := range shards {
		visits[n] = newVisit(e, shard)
		visiting.Go(func() { visits[n].run(ctx) })
	}
	visiting.Wait()
	for _, v := range visits {
		e.checks = append(e.checks, v.checks...)
	}
	e.checkServedSomewhere(visits)
	e.checkSchemas(visits)
}

// ofOneTenant takes a failed check that concerns only some tenants. It is a note, unless one tenant is being followed.
func (e *examination) ofOneTenant(c Check) Check {
	if e.tenant.Empty() {
		return c.asNote()
	}
	return c
}
