// Package realkcp sets up workspaces, exports and bindings on a running sharded
// kcp, and removes them when the test ends.
package realkcp

import (
	"cmp"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/shardwatch/shardwatch/test/internal/await"
)

const (
	adminVariable  = "SHARDWATCH_KCP_KUBECONFIG"
	masterVariable = "SHARDWATCH_KCP_SHARD_KUBECONFIG"
)

// KCP is one test's part of the installation.
type KCP struct {
	// IsV032 says that it is a release of v0.32. That gives 404 for a resource which a shard does not serve
	// yet, and never serves it for a workspace that moves there.
	IsV032 bool
	// Shards has at least three, the root shard first.
	Shards []Shard

	config *rest.Config
	root   *Workspace
	// prefix keeps this test's workspaces apart from all others.
	prefix string
	made   []*Workspace
}

// Shard is what a Shard object says.
type Shard struct{ Name, URL string }

// Connect reaches the kcp that the environment names, or skips the test.
func Connect(t testing.TB) *KCP {
	t.Helper()
	file := os.Getenv(adminVariable)
	if file == "" {
		t.Skipf("skipped: no real kcp; set %s to the admin kubeconfig of one with three shards", adminVariable)
	}
	k := &KCP{config: load(t, adminVariable, ""), prefix: "shardwatch-" + rand.String(5) + "-"}
	k.config.Host, _, _ = strings.Cut(strings.TrimSuffix(k.config.Host, "/"), "/clusters/")
	k.root = k.workspace(t, "root", "root")

	list, err := k.root.Resource(corev1alpha1.SchemeGroupVersion.WithResource("shards")).List(await.Context(t), metav1.ListOptions{})
	if err != nil {
		t.Fatalf("listing the shards of %s=%s: %v", adminVariable, file, err)
	}
	for _, shard := range list.Items {
		k.Shards = append(k.Shards, Shard{shard.GetName(), text(&shard, "spec", "baseURL")})
	}
	if len(k.Shards) < 3 {
		t.Fatalf("the kcp of %s has the shards %v, and the tests need three", adminVariable, k.Shards)
	}
	info, err := discovery.NewDiscoveryClientForConfigOrDie(k.root.Config()).ServerVersion()
	if err != nil {
		t.Fatal(err)
	}
	k.IsV032 = regexp.MustCompile(`kcp-v0\.32\.\d+$`).MatchString(info.GitVersion)
	order := func(s Shard) string { return strings.TrimPrefix(s.Name, corev1alpha1.RootShard) }
	slices.SortFunc(k.Shards, func(a, b Shard) int { return cmp.Compare(order(a), order(b)) })
	t.Cleanup(func() { k.removeWorkspaces(t) })
	return k
}

// load reads the kubeconfig that a variable names. server, if set, replaces its own.
func load(t testing.TB, variable, server string) *rest.Config {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags(server, os.Getenv(variable))
	if err != nil {
		t.Fatalf("%s: %v", variable, err)
	}
	config.QPS = -1
	return config
}

// Config returns the admin's config for the front-proxy, with no /clusters/ in its Host.
func (k *KCP) Config() *rest.Config { return rest.CopyConfig(k.config) }

// Master returns a config for the root shard whose user is in system:masters on
// every shard, or skips the test.
func (k *KCP) Master(t testing.TB) *rest.Config {
	t.Helper()
	if os.Getenv(masterVariable) == "" {
		t.Skipf("skipped: set %s to a kubeconfig whose user is in system:masters on the shards", masterVariable)
	}
	return load(t, masterVariable, k.Shards[0].URL)
}
