package doctor

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/internal/cli/target"
	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
	"github.com/shardwatch/shardwatch/watchlist"
)

// visit is the chain of one shard.
type visit struct {
	checklist
	e      *examination
	url    string
	server *rest.Config
	// scope is the one workspace that the URL names, or the wildcard.
	scope logicalcluster.Path
	// virtual says that the URL is a virtual workspace's, a single workspace's or the cache server's, and not a shard's own.
	virtual bool
	// exportCluster and exportName are set for the virtual workspace of an export.
	exportCluster, exportName string

	catalog    target.Catalog
	catalogErr error
	bindings   []*apisv1alpha2.APIBinding
	// served says of each resource that was checked to the end whether the shard has it.
	served map[string]bool
}

func newVisit(e *examination, endpoint shards.Endpoint) *visit {
	v := &visit{e: e, url: kcpurl.NormalizeEndpoint(endpoint.URL), served: map[string]bool{}}
	_, v.scope, _ = kcpurl.Endpoint(v.url)
	host, service, virtual := strings.Cut(kcpurl.Redact(v.url), "/services/")
	if v.scope != logicalcluster.Wildcard {
		virtual = true
	} else if export, ok := strings.CutPrefix(service, "apiexport/"); ok {
		v.exportCluster, v.exportName, _ = strings.Cut(export, "/")
	}
	v.shard, v.virtual = cmp.Or(endpoint.Name, e.known.NameOf(v.url), strings.TrimPrefix(host, "https://"), "with no URL"), virtual
	return v
}

func (v *visit) hasBindings() bool { return !v.virtual || v.exportName != "" }

func (v *visit) run(ctx context.Context) {
	if !v.checkConnection(ctx) {
		return
	}
	if v.hasBindings() && !v.checkBindings(ctx) {
		return
	}
	v.checkResources(ctx, v.chooseResources())
}

// checkConnection lists the bindings, which kcp serves wherever it has any.
func (v *visit) checkConnection(ctx context.Context) bool {
	conn, err := v.e.pool.Open(v.url)
	if err != nil {
		return v.add(trouble(addressCheck, &watchlist.Error{Phase: watchlist.PhaseConnect, Err: err}))
	}
	v.server = conn.Config()
	all := about(v.server, v.scope, bindings, "")
	_, listErr := ask[struct{}](ctx, all.with(url.Values{"limit": {"1"}}))
	if !v.hasBindings() && apierrors.IsNotFound(listErr) {
		listErr = nil
	}

	failing := ""
	if listErr != nil && !apierrors.IsForbidden(listErr) {
		failing = cmp.Or(map[informer.Reason]string{
			informer.ReasonBadCertificate: tlsCheck, informer.ReasonUnauthorized: credentialsCheck, informer.ReasonNoCredentials: credentialsCheck,
		}[reasonOf(listErr)], addressCheck)
	}
	for _, name := range []string{addressCheck, tlsCheck, credentialsCheck} {
		switch {
		case name == failing:
			return v.add(v.connectionTrouble(name, listErr))
		case name == addressCheck:
			v.add(passed(name, v.url))
		case name == tlsCheck && (v.e.config.Insecure || strings.HasPrefix(v.url, "http:")):
			v.add(skipped(name, "no certificate is checked"))
		default:
			v.add(passed(name, ""))
		}
	}
	_, watchErr := ask[struct{}](ctx, all.with(url.Values{"watch": {"true"}}))
	v.catalog, v.catalogErr = target.Discover(ctx, v.server, v.scope)
	return v.checkRights(listErr, watchErr)
}

func (v *visit) connectionTrouble(name string, err error) Check {
	c := trouble(name, err)
	if name == addressCheck {
		c.Detail = v.url + ": " + c.Detail
	}
	if name != addressCheck || v.e.slice == nil {
		return c
	}
	edit := fmt.Sprintf("in %s:\nkubectl edit apiexportendpointslice %s --subresource=status", v.e.workspace, v.e.target.Export)
	switch {
	case len(v.e.known) > 0 && len(v.e.known.Serving(v.url)) == 0:
		c.Detail += "; no Shard has this URL"
		c.Fix = "kcp leaves a deleted shard in the slice, where it holds up every first sync. Remove its URL, " + edit
	case len(v.e.known) > 0 && c.Reason == informer.ReasonUnreachable:
		c.Fix = "Check that the shard runs, and that its spec.virtualWorkspaceURL can be reached from here."
	}
	return c
}

func (v *visit) checkRights(listErr, watchErr error) bool {
	const name = "rights"
	var missing []string
	for verb, err := range map[string]error{"list": listErr, "watch": watchErr} {
		if apierrors.IsForbidden(err) {
			missing = append(missing, verb)
		}
	}
	if slices.Sort(missing); len(missing) == 0 {
		if watchErr != nil && v.hasBindings() {
			c := trouble(name, watchErr)
			c.Detail, c.Fix = "a list works, but a watch does not: "+c.Detail, "Check that no proxy on the way buffers or refuses long requests."
			return v.add(c)
		}
		return v.add(passed(name, ""))
	}
	c := failed(name, "this user may not "+strings.Join(missing, " or ")+" across workspaces", informer.ReasonForbidden.Advice()).because(informer.ReasonForbidden)
	switch {
	case v.exportName != "":
		c.Fix = addRule(cmp.Or(v.e.home.String(), "the export's workspace"), rule{exports.Group, "apiexports/content", v.exportName, missing})
		if v.e.slice == nil || v.e.home != v.e.workspace {
			c.Fix += "\n" + accessRule // Otherwise the user has read the slice there.
		}
	case !v.virtual:
		c.Fix = "A shard itself needs a user in the group system:masters, and the front-proxy allows this to nobody.\n" +
			"A controller of an APIExport should use --export instead."
	}
	return v.add(c)
}
