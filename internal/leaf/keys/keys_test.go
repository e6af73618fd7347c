package keys_test

import (
	"testing"

	kcpcache "github.com/kcp-dev/apimachinery/v2/pkg/cache"

	"github.com/shardwatch/shardwatch/internal/leaf/keys"
)

func TestKeysAreKcpsAndComeApartAgain(t *testing.T) {
	for key, parts := range map[string][3]string{
		"alpha|default/x":        {"alpha", "default", "x"},
		"alpha|x":                {"alpha", "", "x"},
		"default/x":              {"", "default", "x"},
		"x":                      {"", "", "x"},
		"system:shard|kube:role": {"system:shard", "", "kube:role"},
		"alpha|oidc|user":        {"alpha", "", "oidc|user"},
		"alpha|default/a|b":      {"alpha", "default", "a|b"},
		"default/a|b":            {"", "default", "a|b"},
	} {
		if got := keys.Join(parts[0], parts[1], parts[2]); got != key || got != kcpcache.ToClusterAwareKey(parts[0], parts[1], parts[2]) {
			t.Errorf("Join(%q) = %q, want kcp's %q", parts, got, key)
		}
		if cluster, namespace, name := keys.Split(key); [3]string{cluster, namespace, name} != parts {
			t.Errorf("Split(%q) = %q, %q, %q", key, cluster, namespace, name)
		}
		if got := keys.Cluster(key); got != parts[0] {
			t.Errorf("Cluster(%q) = %q", key, got)
		}
		if n := testing.AllocsPerRun(1, func() { keys.Split(key) }); n > 0 {
			t.Errorf("Split(%q) allocates %v times", key, n)
		}
	}
}

func TestANameWithABarAndNothingElseComesApartAgain(t *testing.T) {
	for _, want := range []string{"a|b", "|", "|a", "a|"} {
		if cluster, namespace, name := keys.Split(keys.Join("", "", want)); cluster != "" || namespace != "" || name != want {
			t.Errorf("%q came back as %q, %q, %q", want, cluster, namespace, name)
		}
	}
}
