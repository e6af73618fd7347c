// Package example builds the programs in examples, to be run as their users do.
package example

import (
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Dir holds the examples. It is relative to a suite's directory.
const Dir = "../../examples"

// Command builds an example, and returns a command that runs it with a kubeconfig
// for config's server, CA and token. Its standard error goes to the test's log.
func Command(t *testing.T, name string, config *rest.Config, args ...string) *exec.Cmd {
	t.Helper()
	binary, kubeconfig := filepath.Join(t.TempDir(), filepath.Base(name)), Kubeconfig(t, config)
	build := exec.CommandContext(t.Context(), "go", "build", "-o", binary, ".")
	build.Dir = filepath.Join(Dir, name)
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", name, err, out)
	}
	cmd := exec.CommandContext(t.Context(), binary, slices.Concat(args, []string{"--kubeconfig", kubeconfig})...)
	cmd.Stderr = t.Output()
	return cmd
}

// Kubeconfig writes one for config's server, CA, token and client certificate, and returns its path.
func Kubeconfig(t *testing.T, config *rest.Config) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	err := clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{"test": {
			Server: config.Host, CertificateAuthority: config.CAFile, CertificateAuthorityData: config.CAData,
			TLSServerName: config.ServerName, InsecureSkipTLSVerify: config.Insecure,
		}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{"test": {
			Token: config.BearerToken, Impersonate: config.Impersonate.UserName,
			ClientCertificate: config.CertFile, ClientCertificateData: config.CertData, ClientKey: config.KeyFile, ClientKeyData: config.KeyData,
		}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		CurrentContext: "test",
	}, path)
	if err != nil {
		t.Fatal(err)
	}
	return path
}
