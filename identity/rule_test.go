package identity_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/identity"
)

var (
	consumer = logicalcluster.NewPath("root:consumer")
	binding  = answer(http.StatusOK, fmt.Sprintf(`{"status":{"boundResources":[
		{"group":"other.example","resource":"widgets","schema":{"identityHash":%q}},
		{"group":"demo.example","resource":"widgets","schema":{"identityHash":%q}}]}}`, hashC, hashA))

	workspaces = schema.GroupResource{Group: "tenancy.kcp.io", Resource: "workspaces"}
	partitions = schema.GroupResource{Group: "topology.kcp.io", Resource: "partitions"}
	shards     = schema.GroupResource{Group: "core.kcp.io", Resource: "shards"}
	migrations = schema.GroupResource{Group: "migration.kcp.io", Resource: "logicalclustermigrations"}
)

func configMap(export, hash string) http.HandlerFunc {
	return answer(http.StatusOK, fmt.Sprintf(`{"data":{%q:%q}}`, export, hash))
}

func TestEachSourceFindsTheHash(t *testing.T) {
	for name, tc := range map[string]struct {
		source identity.Source
		asks   []string
	}{
		"export":                  {identity.FromExport(provider, "widgets"), []string{exportPath}},
		"export in own workspace": {identity.FromExport(logicalcluster.None, "widgets"), []string{exportPath}},
		"binding":                 {identity.FromBinding(consumer, "widgets"), []string{bindingPath}},
		"ConfigMap":               {identity.FromConfigMap("widgets"), []string{configMapPath}},
		"given":                   {identity.FromHash(hashA), nil},
		"pasted":                  {identity.FromHash(" " + strings.ToUpper(hashA[:40]) + "\n  " + hashA[40:] + "\n"), nil},
	} {
		for scope, rule := range map[string]identity.Rule{
			"group":    identity.Group(widgets.Group, tc.source),
			"resource": identity.Resource(widgets, tc.source),
		} {
			t.Run(name+"/"+scope, func(t *testing.T) {
				s := newServer().handle(exportPath, export(hashA)).handle(bindingPath, binding).handle(configMapPath, configMap("widgets", hashA))
				config := s.config()
				config.Host = "KCP.example:443/clusters/root:provider/"
				r := newResolver(t, config, rule)
				if got := s.requests(); len(got) > 0 {
					t.Errorf("construction asked for %q", got)
				}
				wantHash(t, r, widgets, hashA)
				wantHash(t, r, widgets, hashA)
				if diff := cmp.Diff(tc.asks, s.requests()); diff != "" {
					t.Error(diff)
				}
			})
		}
	}
}

func TestTheNarrowestRuleApplies(t *testing.T) {
	r := newResolver(t, &rest.Config{},
		identity.Resource(gadgets, identity.FromHash(hashB)),
		identity.Group("demo.example", identity.FromHash(hashA)),
		identity.Group("core.kcp.io", identity.FromHash(hashC)))
	wantHash(t, r, widgets, hashA)
	wantHash(t, r, gadgets, hashB)
	wantHash(t, r, shards, hashC)
	wantHash(t, r, schema.GroupResource{Group: "core.kcp.io", Resource: "logicalclusters"}, "")
	wantHash(t, r, schema.GroupResource{Resource: "configmaps"}, "")
}

func rootShard() *server {
	return newServer().
		handle(rootExports+"tenancy.kcp.io", export(hashA)).
		handle(rootExports+"topology.kcp.io", export(hashB)).
		handle(rootExports+"shards.core.kcp.io", export(hashC))
}

func TestRootExportsOnTheRootShard(t *testing.T) {
	root := rootShard()
	r := newResolver(t, root.config(), identity.RootExports(nil))
	// There is no migration export yet, and Resolve must not wait for one.
	if err := r.Resolve(within(t, time.Minute)); err != nil {
		t.Fatal(err)
	}
	wantHash(t, r, workspaces, hashA)
	wantHash(t, r, partitions, hashB)
	wantHash(t, r, shards, hashC)
	wantHash(t, r, schema.GroupResource{Group: "apis.kcp.io", Resource: "apibindings"}, "")
	if got := root.requests(); len(got) != 3 {
		t.Errorf("want one request for each export, got %q", got)
	}
	root.handle(rootExports+"migration.kcp.io", export(hashB))
	wantHash(t, r, migrations, hashB)
}

func TestRootExportsOnAnotherShard(t *testing.T) {
	for name, tc := range map[string]struct {
		local     http.HandlerFunc
		want      string
		asksRoots int
	}{
		"the local copy comes first": {configMap("tenancy.kcp.io", hashC), hashC, 0},
		"no copy yet":                {http.NotFound, hashA, 1},
		"the copy lacks the export":  {configMap("other", hashC), hashA, 1},
		"the copy is malformed":      {configMap("tenancy.kcp.io", "x"), hashA, 1},
		"the shard hangs":            {hang, hashA, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				root, local := rootShard(), newServer().handle(configMapPath, tc.local)
				r := newResolver(t, root.config(), identity.RootExports(local.config()))
				if got, err := r.Hash(within(t, 9*time.Second), workspaces); got != tc.want || err != nil {
					t.Errorf("got %q, %v; want %q", got, err, tc.want)
				}
				if got := root.requests(); len(got) != tc.asksRoots {
					t.Errorf("the root shard was asked for %q", got)
				}
			})
		})
	}
}

func TestRootExportsReportsBothFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newResolver(t, newServer().config(), identity.RootExports(newServer().config()))
		_, err := r.Hash(within(t, time.Second), workspaces)
		wantError(t, err, "apiexport-identity-cache", `APIExport "tenancy.kcp.io"`)
	})
}

func TestBadInputIsRefusedWithTheCause(t *testing.T) {
	good := &rest.Config{Host: "https://kcp.example"}
	from := func(source identity.Source) []identity.Rule {
		return []identity.Rule{identity.Group("demo.example", source)}
	}
	given := identity.FromHash(hashA)
	for name, tc := range map[string]struct {
		config *rest.Config
		rules  []identity.Rule
		cause  string
	}{
		"nil config":         {nil, nil, "config is nil"},
		"no host":            {&rest.Config{}, []identity.Rule{fromExport}, "no host"},
		"password in host":   {&rest.Config{Host: "https://me:SECRET@h"}, []identity.Rule{fromExport}, "password"},
		"bad local config":   {good, []identity.Rule{identity.RootExports(&rest.Config{Host: "ftp://h"})}, "scheme"},
		"short hash":         {good, from(identity.FromHash("SECRET")), "64 hex digits"},
		"empty hash":         {good, from(identity.FromHash("")), "64 hex digits"},
		"hash is not hex":    {good, from(identity.FromHash("SECRET" + hashA[6:])), "64 hex digits"},
		"export name":        {good, from(identity.FromExport(provider, "../secrets")), "would change the request's path"},
		"binding name":       {good, from(identity.FromBinding(provider, "a?b")), "would change the request's path"},
		"no export name":     {good, from(identity.FromConfigMap("")), "is empty"},
		"workspace":          {good, from(identity.FromExport(logicalcluster.NewPath("root/x"), "w")), "invalid workspace"},
		"wildcard workspace": {good, from(identity.FromExport(logicalcluster.Wildcard, "w")), "wildcard"},
		"no workspace":       {good, from(identity.FromExport(logicalcluster.None, "w")), "no workspace"},
		"group":              {good, []identity.Rule{identity.Group("demo.example/v1", given)}, "API group"},
		"no resource":        {good, []identity.Rule{identity.Resource(schema.GroupResource{Group: "g"}, given)}, "resource is empty"},
		"zero source":        {good, from(identity.Source{}), "source is empty"},
		"zero rule":          {good, []identity.Rule{{}}, "it is empty"},
		"two rules":          {good, []identity.Rule{fromExport, fromExport}, "group demo.example: there are two"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := identity.NewResolver(tc.config, tc.rules...)
			wantError(t, err, tc.cause)
		})
	}
}
