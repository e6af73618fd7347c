package conformance

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/test/internal/apiserver"
	"github.com/shardwatch/shardwatch/test/internal/realkcp"
)

var (
	widgets    = fake.Resource{GVR: schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"}, Kind: "Widget"}
	gadgets    = fake.Resource{GVR: schema.GroupVersionResource{Group: "other.example", Version: "v1", Resource: "gadgets"}, Kind: "Gadget", ClusterScoped: true}
	configMaps = fake.Resource{GVR: schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}, Kind: "ConfigMap"}
	namespaces = fake.Resource{GVR: schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}, Kind: "Namespace"}
)

// installation is a kcp with three shards. A provider on the first exports
// gadgets, and widgets with claims on gadgets and ConfigMaps.
type installation struct {
	admin    *rest.Config
	master   func(testing.TB) *rest.Config
	shards   []string // their URLs
	provider string   // its cluster
	isV032   bool     // as in realkcp.KCP
	identity map[fake.Resource]string
	// workspace makes a workspace on a shard.
	workspace func(t *testing.T, name string, shard int) workspace
	// user returns the config of one who has no rights yet.
	user func(name string) *rest.Config
	// account returns the config of a service account in a workspace's default namespace. An
	// impersonated user cannot stand in for it: kcp refuses that in a claim that lists its verbs.
	account func(t *testing.T, home workspace, name string) *rest.Config
	// deadShard leaves the URL of a shard that does not exist in an export's slice.
	deadShard func(t *testing.T, home workspace, export string) string
}

type workspace struct {
	path, cluster string
	bind, unbind  func(t *testing.T, exported fake.Resource)
	create        func(*testing.T, *unstructured.Unstructured)
	move          func(t *testing.T, shard int)
	// stallMove begins a move that does not go on until finish is called.
	stallMove func(t *testing.T, shard int) (finish func())
}

// virtual returns the URL of the virtual workspace of widgets on a shard.
func (in installation) virtual(shard int) string {
	return in.shards[shard] + "/services/apiexport/" + in.provider + "/widgets"
}

func fakeKCP(t *testing.T, opts ...fake.Option) installation {
	k := fake.New(t, append(opts, fake.WithShards("root", "shard-1", "shard-2"))...)
	exports := map[fake.Resource]*fake.Export{
		gadgets: k.Export("root:provider", "gadgets", gadgets),
		widgets: k.Export("root:provider", "widgets", widgets),
	}
	exports[widgets].Claim(gadgets.GVR)
	exports[widgets].Claim(configMaps.GVR)
	shards := k.Shards()
	return installation{
		admin:    k.Config(),
		master:   func(testing.TB) *rest.Config { return k.Config() },
		shards:   []string{shards[0].URL(), shards[1].URL(), shards[2].URL()},
		provider: k.Workspace("root:provider").Cluster().String(),
		identity: map[fake.Resource]string{gadgets: exports[gadgets].Identity(), widgets: exports[widgets].Identity()},
		user:     func(name string) *rest.Config { return k.UserConfig(name) },
		account: func(_ *testing.T, _ workspace, name string) *rest.Config {
			return k.UserConfig("system:serviceaccount:default:" + name)
		},
		deadShard: func(_ *testing.T, home workspace, name string) string {
			shard, export := k.AddShard("dead"), k.Export(home.path, name)
			shard.Workspace("root:doomed").Bind(export)
			shard.RemoveButStayListed()
			return export.URL(shard)
		},
		workspace: func(_ *testing.T, name string, shard int) workspace {
			ws := shards[shard].Workspace("root:" + name)
			return workspace{
				path: ws.Path().String(), cluster: ws.Cluster().String(),
				bind:   func(_ *testing.T, r fake.Resource) { ws.Bind(exports[r]) },
				unbind: func(_ *testing.T, r fake.Resource) { ws.Unbind(exports[r]) },
				create: func(_ *testing.T, obj *unstructured.Unstructured) { ws.Create(obj) },
				move: func(_ *testing.T, shard int) {
					move := ws.BeginMove(shards[shard])
					move.Arrive()
					move.Leave()
				},
				stallMove: func(_ *testing.T, shard int) func() {
					move := ws.BeginMove(shards[shard])
					return func() {
						move.Arrive()
						move.Leave()
					}
				},
			}
		},
	}
}

func realKCP(t *testing.T) installation {
	k := realkcp.Connect(t)
	provider := k.Workspace(t, "provider", 0)
	exports := map[fake.Resource]*realkcp.Export{gadgets: provider.Export(t, gadgets)}
	exports[widgets] = provider.Export(t, widgets,
		realkcp.Claim{Resource: gadgets.GVR.GroupResource(), Identity: exports[gadgets].Identity},
		realkcp.Claim{Resource: configMaps.GVR.GroupResource()})
	return installation{
		admin:    k.Config(),
		master:   k.Master,
		isV032:   k.IsV032,
		shards:   []string{k.Shards[0].URL, k.Shards[1].URL, k.Shards[2].URL},
		provider: provider.Cluster.String(),
		identity: map[fake.Resource]string{gadgets: exports[gadgets].Identity, widgets: exports[widgets].Identity},
		user: func(name string) *rest.Config {
			config := k.Config()
			config.Impersonate.UserName = name
			return config
		},
		account: func(t *testing.T, home workspace, name string) *rest.Config {
			url := k.Config().Host + "/clusters/" + home.path + "/api/v1/namespaces/default/serviceaccounts/" + name + "/token"
			config := rest.AnonymousClientConfig(k.Config())
			config.BearerToken = field(newClient(t, k.Config()).add(url, `{apiVersion: authentication.k8s.io/v1, kind: TokenRequest}`).Unstructured, "status", "token")
			return config
		},
		// A test cannot delete a shard, so this applies what one would have.
		deadShard: func(t *testing.T, home workspace, name string) string {
			c, url := newClient(t, k.Config()), "https://127.0.0.1:1/services/apiexport/"+home.cluster+"/"+name
			c.eventually("the slice", "200", func() answer {
				return c.patch(k.Config().Host+"/clusters/"+home.path+"/apis/apis.kcp.io/v1alpha1/apiexportendpointslices/"+name+"/status?fieldManager=dead", applyPatch,
					c.asJSON(`{apiVersion: apis.kcp.io/v1alpha1, kind: APIExportEndpointSlice, metadata: {name: %s}, status: {endpoints: [{url: %q}]}}`, name, url))
			})
			return url
		},
		workspace: func(t *testing.T, name string, shard int) workspace {
			ws := k.Workspace(t, name, shard)
			return workspace{
				path: ws.Path.String(), cluster: ws.Cluster.String(),
				bind:      func(t *testing.T, r fake.Resource) { ws.Bind(t, exports[r]) },
				unbind:    func(t *testing.T, r fake.Resource) { ws.Unbind(t, exports[r]) },
				create:    func(t *testing.T, obj *unstructured.Unstructured) { ws.Create(t, obj) },
				move:      func(t *testing.T, shard int) { k.Mover(t).Move(t, ws, shard) },
				stallMove: func(t *testing.T, shard int) func() { return k.Mover(t).Stall(t, ws, shard) },
			}
		},
	}
}

func onEachKCP(t *testing.T, test func(*testing.T, installation), opts ...fake.Option) {
	t.Run("fake", func(t *testing.T) { test(t, fakeKCP(t, opts...)) })
	t.Run("kcp", func(t *testing.T) { test(t, realKCP(t)) })
}

func TestKubernetes(t *testing.T) {
	t.Run("apiserver", func(t *testing.T) {
		server := apiserver.Start(t)
		server.Define(t, widgets)
		testKubernetes(t, server.Config, server.Config.Host, func(*testing.T, string) {})
	})
	onEachKCP(t, func(t *testing.T, in installation) {
		ws := in.workspace(t, "alpha", 1)
		ws.bind(t, widgets)
		ws.create(t, widgets.New("default", "first"))
		addNamespace := func(t *testing.T, name string) { ws.create(t, namespaces.New("", name)) }
		t.Run("front-proxy", func(t *testing.T) { testKubernetes(t, in.admin, in.admin.Host+"/clusters/"+ws.path, addNamespace) })
		t.Run("virtual workspace", func(t *testing.T) { testKubernetes(t, in.admin, in.virtual(1)+"/clusters/"+ws.cluster, addNamespace) })
	})
}
