// Package target turns the command line into what to look at: a kubeconfig, a source of
// shards, resources and their identities.
package target

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
	"github.com/shardwatch/shardwatch/roundtripper"
)

// Flags is the command line as it was typed.
type Flags struct {
	kubeconfig                             string
	overrides                              clientcmd.ConfigOverrides
	resources, exports, shards, identities []string
	extraHosts                             []string
	allShards                              bool
	pageTimeout                            time.Duration
}

// AddTo defines the flags.
func (f *Flags) AddTo(set *pflag.FlagSet) {
	set.StringArrayVar(&f.exports, "export", nil, "look at this APIExport, or at its endpoint slice of another name, as `[WORKSPACE:]NAME`; the default is the only one in the kubeconfig's workspace")
	set.StringArrayVar(&f.resources, "resource", nil, "a `RESOURCE` as for kubectl: widgets, Widget or widgets.v1.demo.example")
	set.StringArrayVar(&f.shards, "shard", nil, "look at this endpoint, as `NAME=URL`; repeat for each")
	set.BoolVar(&f.allShards, "all-shards", false, "look at every shard directly, which needs system:masters")
	set.StringArrayVar(&f.identities, "identity", nil, "for shards watched directly, a group's APIExport or its hash, as `GROUP=EXPORT`")
	set.StringSliceVar(&f.extraHosts, "extra-host", nil, "let shards be on this `HOST` too, and send it the credentials; *.DOMAIN stands for all below a domain")
	set.DurationVar(&f.pageTimeout, "request-timeout", 10*time.Second, "give up on a shard if one page of a list takes longer than this `DURATION`")
	set.StringVar(&f.kubeconfig, "kubeconfig", "", "the `FILE` to use, instead of $KUBECONFIG or ~/.kube/config")

	names := clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	// A flag with no name is left out.
	for _, unused := range []*clientcmd.FlagInfo{
		&names.Timeout, &names.ContextOverrideFlags.Namespace, &names.AuthOverrideFlags.Username, &names.AuthOverrideFlags.Password,
		&names.ClusterOverrideFlags.DisableCompression,
	} {
		unused.LongName = ""
	}
	clientcmd.BindOverrideFlags(&f.overrides, set, names)
}

// Target is the command line once it is understood.
type Target struct {
	// Source is nil if the command line names none. See [Target.UseOnlyExport].
	Source shards.Source
	// Workspace and Export are set for --export. An empty Workspace is the kubeconfig's.
	Workspace logicalcluster.Path
	Export    string
	Resources []ResourceName
	// Hosts allows those that the command line names.
	Hosts roundtripper.Option
	// PageTimeout is for one page of a list.
	PageTimeout time.Duration

	flags      *Flags
	identities []identityFlag
}

// IsStatic reports whether the source is a fixed list, which needs no server.
func (t *Target) IsStatic() bool { return len(t.flags.shards) > 0 }

// Parse takes the resources that were given as arguments. It reads no file and sends no request.
func (f *Flags) Parse(resources ...string) (_ *Target, err error) {
	t := &Target{flags: f, Hosts: roundtripper.WithExtraHosts(f.extraHosts...), PageTimeout: cmp.Or(f.pageTimeout, math.MaxInt64)}
	if f.pageTimeout < 0 {
		return nil, fmt.Errorf("--request-timeout %v is negative: give a time such as 30s, or 0 for no limit", f.pageTimeout)
	}
	pool, err := roundtripper.NewPool(new(rest.Config), t.Hosts)
	if err != nil {
		return nil, fmt.Errorf("--extra-host: %w", err)
	}
	pool.Close()
	for _, list := range slices.Concat(resources, f.resources) {
		for value := range strings.SplitSeq(list, ",") {
			name, err := parseResource(value)
			if err != nil {
				return nil, fmt.Errorf("the resource %q: %w", value, err)
			}
			t.Resources = append(t.Resources, name)
		}
	}
	if err := t.parseSource(); err != nil {
		return nil, err
	}
	t.identities, err = parseIdentities(f.identities)
	return t, err
}

func (t *Target) parseSource() (err error) {
	f := t.flags
	var given []string
	if t.IsStatic() {
		given = append(given, "--shard")
	}
	for range f.exports {
		given = append(given, "--export")
	}
	if f.allShards {
		given = append(given, "--all-shards")
	}
	switch {
	case len(given) == 0:
		return nil
	case len(given) > 1:
		return fmt.Errorf("%s each say where to look: give only one", strings.Join(given, " and "))
	case f.allShards:
		t.Source = shards.All()
	case t.IsStatic():
		var endpoints []shards.Endpoint
		endpoints, err = parseShards(f.shards)
		t.Source, t.Hosts = withKCPNames{shards.Static(endpoints...)}, hostsOf(endpoints, f.extraHosts)
	default:
		if t.Workspace, t.Export, err = parseExport(f.exports[0]); err != nil {
			return fmt.Errorf("--export %q: %w", f.exports[0], err)
		}
		t.Source = withKCPNames{shards.APIExport(t.Workspace, t.Export)}
	}
	return err
}

// hostsOf leaves out a malformed URL, which the source reports.
func hostsOf(endpoints []shards.Endpoint, others []string) roundtripper.Option {
	hosts := slices.Clone(others)
	for _, endpoint := range endpoints {
		if url, err := kcpurl.Normalize(endpoint.URL); err == nil {
			hosts = append(hosts, url)
		}
	}
	return roundtripper.WithExtraHosts(hosts...)
}
