package roundtripper_test

import (
	"os"
	"os/exec"
	"runtime"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/roundtripper"
)

func TestWithNoCAOfItsOwnAConfigStaysInItsServersDomain(t *testing.T) {
	for _, test := range []struct {
		base, endpoint string
		allowed        bool
	}{
		{"kcp.example.com", "shard-1.eu.example.com:6443", true},
		{"kcp.example.com", "EXAMPLE.com.", true},
		{"kcp.example.com", "example.net", false},
		{"kcp.example.com", "notexample.com", false},
		{"kcp.example.com", "kcp.example.com.other.net", false},
		{"kcp.example.co.uk", "shard.example.co.uk", true},
		{"kcp.example.co.uk", "other.co.uk", false},
		{"ours.herokuapp.com", "theirs.herokuapp.com", false},
		{"ours.elb.us-east-1.amazonaws.com", "theirs.elb.us-east-1.amazonaws.com", false},
		{"ours.westeurope.cloudapp.azure.com", "theirs.westeurope.cloudapp.azure.com", false},
		{"kcp.192.0.2.1.nip.io", "kcp.192.0.2.2.nip.io", false},
		{"kcp.192.0.2.1.nip.io", "kcp.192.0.2.1.nip.io:6444", true},
		{"front.kcp.svc.cluster.local", "any.tenant.svc.cluster.local", false},
		{"[2001:db8::1]", "[2001:db8:0:0::1]:6444", true},
		{"10.0.0.1:6443", "10.0.0.1:6444", true},
		{"10.0.0.1", "10.9.0.1", false},
		{"localhost:6443", "127.0.0.1:6444", true},
		{"127.0.0.1", "[::1]", true},
		{"kcp.example.com", "localhost", false},
		{"kcp", "shard", false},
	} {
		t.Run(test.base+" to "+test.endpoint, func(t *testing.T) {
			base := &rest.Config{Host: test.base, BearerToken: "SECRET"}
			if _, err := newPool(t, base).Open(test.endpoint); test.allowed {
				check(t, err)
			} else {
				wantError(t, err, "outside the domain", "WithExtraHosts", "--extra-host")
			}
			open(t, newPool(t, base, roundtripper.WithExtraHosts(test.endpoint)), test.endpoint)
		})
	}
}

func TestExtraHostsAddToTheDomainAndAllowedHostsReplaceIt(t *testing.T) {
	base, extra := &rest.Config{Host: "kcp.example.com"}, roundtripper.WithExtraHosts(" *.Example.net ")
	more := newPool(t, base, extra)
	open(t, more, "shard.example.com")
	open(t, more, "shard.example.net")

	only := newPool(t, base, extra, roundtripper.WithAllowedHosts("shard.example.org"))
	open(t, only, "shard.example.org")
	for _, endpoint := range []string{"shard.example.com", "shard.example.net"} {
		_, err := only.Open(endpoint)
		wantError(t, err, "add it to WithAllowedHosts")
	}
}

func TestHostsAreReadAsPeopleTypeThem(t *testing.T) {
	base := &rest.Config{Host: "kcp.example.com"}
	for _, typed := range []string{".example.net", "shard.example.net.", "https://Shard.example.net/"} {
		open(t, newPool(t, base, roundtripper.WithExtraHosts(typed)), "shard.example.net")
	}
	_, err := roundtripper.NewPool(base, roundtripper.WithExtraHosts("192.0.2.0/24"))
	wantError(t, err, "range of addresses")
}

func TestAnOverrideCannotBeForOneWorkspace(t *testing.T) {
	_, err := roundtripper.NewPool(&rest.Config{}, roundtripper.WithOverride("https://shard.example.com/clusters/alpha", roundtripper.Override{}))
	wantError(t, err, "all workspaces", "alpha")
}

func TestAPrivateCADecidesWhichOtherHostsGetTheCredentials(t *testing.T) {
	n := newNetwork(t)
	pool := newPool(t, n.hosts("kcp.example.com", "shard.internal"))
	n.serve("stranger.example.net", "stranger.example.net")
	check(t, get(t, open(t, pool, "shard.internal").Config(), "/x"))
	wantError(t, get(t, open(t, pool, "stranger.example.net").Config(), "/x"), "certificate")
	n.wantRequests("shard.internal GET /x Bearer SECRET")
}

// Go reads the system's CAs once, so the pool runs in a process of its own.
func TestAPublicCAInTheConfigAllowsNoOtherHost(t *testing.T) {
	const variable = "SHARDWATCH_TEST_PUBLIC_CA"
	if file := os.Getenv(variable); file != "" {
		n := newNetwork(t)
		base := n.config("https://kcp.example.com", "", nil)
		base.CAFile = file
		wantError(t, get(t, open(t, newPool(t, base), "stranger.example.net").Config(), "/x"), "outside the domain")
		n.wantConnections(0, 0)
		return
	}
	if runtime.GOOS != "linux" {
		t.Skip("only there does SSL_CERT_FILE name the system's CAs")
	}
	file := newCertificate(t, "public").certFile
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), variable+"="+file, "SSL_CERT_FILE="+file)
	if out, err := child.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}
