// Package plugintest gives tests an exec plugin for credentials. It is a shell script.
package plugintest

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

const (
	apiVersion = "client.authentication.k8s.io/v1"
	script     = `cd "$1" && printf x >> runs && while [ -e hang ]; do sleep 0.05; done; cat output 2>&-`
)

// Plugin prints what it was last given. When the test ends it stops hanging.
type Plugin struct {
	Config *clientcmdapi.ExecConfig

	t   *testing.T
	dir string
}

// New returns a plugin that fails until Give is called.
func New(t *testing.T) *Plugin {
	dir := t.TempDir()
	return &Plugin{t: t, dir: dir, Config: &clientcmdapi.ExecConfig{
		Command: "sh", Args: []string{"-c", script, "plugin", dir}, APIVersion: apiVersion, InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
	}}
}

// Give sets the status of the ExecCredential that the plugin prints, and ends a Hang.
func (p *Plugin) Give(status map[string]string) {
	output, err := json.Marshal(struct {
		APIVersion string            `json:"apiVersion"`
		Kind       string            `json:"kind"`
		Status     map[string]string `json:"status"`
	}{apiVersion, "ExecCredential", status})
	p.check(err)
	p.check(os.WriteFile(filepath.Join(p.dir, "next"), output, 0o600))
	p.check(os.Rename(filepath.Join(p.dir, "next"), filepath.Join(p.dir, "output")))
	p.check(os.RemoveAll(filepath.Join(p.dir, "hang")))
}

// Hang makes each later run wait.
func (p *Plugin) Hang() { p.check(os.WriteFile(filepath.Join(p.dir, "hang"), nil, 0o600)) }

// Runs returns how often the plugin has been started.
func (p *Plugin) Runs() int {
	runs, _ := os.ReadFile(filepath.Join(p.dir, "runs")) // It is missing before the first.
	return len(runs)
}

func (p *Plugin) check(err error) {
	if err != nil {
		p.t.Fatal(err)
	}
}
