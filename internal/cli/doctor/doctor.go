// Package doctor checks each step between a controller and its objects. It only reads.
//
// A failed step ends the chain that depends on it. Each shard has a chain of its own, and they
// run side by side.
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
	"github.com/kcp-dev/sdk/apis/core"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/internal/cli/target"
	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
	"github.com/shardwatch/shardwatch/internal/net/partition"
	"github.com/shardwatch/shardwatch/roundtripper"
)

const (
	// timeLimit leaves time to stop and print within 30 s.
	timeLimit = 27 * time.Second
	// sourceTimeLimit leaves the rest to the shards.
	sourceTimeLimit = 15 * time.Second
	// pluginTimeLimit is for an exec plugin, which may ask a person to log in.
	pluginTimeLimit = 15 * time.Second
)

// examination is one run. Its fields do not change once the shards are being checked.
type examination struct {
	checklist
	target *target.Target
	config *rest.Config
	pool   *roundtripper.Pool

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
func Examine(ctx context.Context, t *target.Target) Report { return examine(ctx, t, t.Login) }

func examine(ctx context.Context, t *target.Target, login func() (target.Login, error)) Report {
	ctx, cancel := context.WithTimeout(logr.NewContext(ctx, logr.Discard()), timeLimit)
	defer cancel()
	e := &examination{target: t}
	if e.checkKubeconfig(login()) {
		defer e.pool.Close()
		e.awaitPlugin(ctx)
		e.checkShards(ctx, e.findEndpoints(ctx))
	}
	return Report{OK: !slices.ContainsFunc(e.checks, func(c Check) bool { return c.Result == Failed }), Checks: e.checks}
}

func (e *examination) checkKubeconfig(login target.Login, err error) bool {
	const name, fix = "kubeconfig", "Give the controller's kubeconfig with --kubeconfig or KUBECONFIG, and choose its context with --context."
	if err = cmp.Or(err, login.Lacks); err != nil {
		return e.add(failed(name, err.Error(), fix))
	}
	e.config = login.Config
	if err := e.target.Source.Validate(e.config); err != nil {
		return e.add(failed(name, err.Error(), "Check the server's URL. If it does not end in /clusters/WORKSPACE, give the export as WORKSPACE:NAME."))
	}
	if e.pool, err = roundtripper.NewPool(e.config, e.target.Hosts); err != nil {
		return e.add(failed(name, err.Error(), fix))
	}
	detail := cmp.Or(kcpurl.Redact(e.config.Host), "none")
	if login.Context != "" {
		detail += ", context " + login.Context
	}
	if as := e.config.Impersonate.UserName; as != "" {
		detail += ", as " + as
	}
	return e.add(passed(name, detail))
}

// awaitPlugin makes an exec plugin run. If it fails, the next check says so.
func (e *examination) awaitPlugin(ctx context.Context) {
	if e.config.ExecProvider != nil && e.config.Host != "" {
		_, _ = ask[struct{}](ctx, question{server: e.pool.Base(), workspace: core.RootCluster.Path(), path: "api", patience: pluginTimeLimit})
	}
}

// findEndpoints returns none if a check has failed.
func (e *examination) findEndpoints(ctx context.Context) []shards.Endpoint {
	ctx, cancel := context.WithTimeout(ctx, sourceTimeLimit)
	defer cancel()
	if e.target.Export != "" {
		return e.followExport(ctx)
	}
	endpoints, err := target.FirstAnswer(ctx, e.pool.Base(), e.target.Source)
	switch {
	case e.target.IsStatic():
	case apierrors.IsForbidden(err):
		e.add(forbidden("shards", err, "root", rule{"core.kcp.io", "shards", "", []string{"list", "watch"}}))
	case err != nil:
		e.add(serverTrouble(err))
	case len(endpoints) == 0:
		e.add(failed("shards", "the root workspace has no Shards", "Check that the kubeconfig's server is kcp."))
	default:
		e.add(passed("shards", count(len(endpoints), "shard")))
	}
	return endpoints
}

func (e *examination) checkShards(ctx context.Context, endpoints []shards.Endpoint) {
	visits := make([]*visit, len(endpoints))
	var visiting sync.WaitGroup
	for n, endpoint := range endpoints {
		visits[n] = newVisit(e, endpoint)
		visiting.Go(func() { visits[n].run(ctx) })
	}
	visiting.Wait()
	slices.SortStableFunc(visits, func(a, b *visit) int { return cmp.Compare(a.shard, b.shard) })
	for _, v := range visits {
		e.checks = append(e.checks, v.checks...)
	}
	e.checkServedSomewhere(visits)
	e.checkSchemas(visits)
}
