//go:build !race

package outside_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/shardwatch/shardwatch/test/internal/await"
)

func followTutorial(t *testing.T, m userModule) {
	tutorial := string(read(t, checkout+"/docs/tutorial.md"))
	for _, file := range regexp.MustCompile("(?s)Save this as `([^`]+)`:\n\n```[a-z]+\n(.*?)```").FindAllStringSubmatch(tutorial, -1) {
		write(t, filepath.Join(m.dir, file[1]), []byte(file[2]))
	}
	if out := m.runGo(t, "test", "-mod=mod", "-v", "-timeout", "2m"); !strings.Contains(out, "--- PASS: TestTwoReplicas") {
		t.Errorf("the test did not run:\n%s", out)
	}
	if _, err := exec.LookPath("kubectl"); err != nil {
		t.Skip("the rest needs kubectl")
	}

	bin := t.TempDir()
	m.env = append(m.env, "GOBIN="+bin)
	m.runGo(t, "install", "-mod=mod", modulePath+"/cmd/shardwatch")
	m.runGo(t, "build", "-o", bin, ".") // A cold build must not use up the script's time.
	script := exec.CommandContext(await.Context(t), "bash", "-euc", shellSteps(t, tutorial))
	script.Dir, script.Stderr, script.WaitDelay = m.dir, t.Output(), time.Minute
	script.Env = append(append(os.Environ(), m.env...), "PATH="+bin+string(os.PathListSeparator)+os.Getenv("PATH"), "KUBECACHEDIR="+t.TempDir())
	script.Cancel = func() error { return script.Process.Signal(os.Interrupt) }
	out, err := script.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for _, want := range []string{`root:tenant +gear +3`, `root:tenant .* Ready +<none> +[^<\s]`, `owns it, and is running`, `Controller widgets:`, `secret/widget-controller patched`, `2 working replicas`} {
		if !regexp.MustCompile(want).Match(out) {
			t.Errorf("no %q in:\n%s", want, out)
		}
	}
}

// shellSteps returns the tutorial's commands from step 6 on, apart from those that need the internet or a real cluster.
func shellSteps(t *testing.T, tutorial string) string {
	_, steps, _ := strings.Cut(tutorial, "## 6. ")
	script := "trap 'kill $(jobs -p); wait' EXIT\n"
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(steps, -1) {
		if !strings.Contains(block[1], "docker ") {
			script += regexp.MustCompile(`(?m)^go install .*`).ReplaceAllString(block[1], "")
		}
	}
	// The renewed tokens must work too.
	script += `for account in token-renewer widget-controller; do
		kubectl get secret $account -o 'go-template={{.data.token | base64decode}}' > secrets/$account/token
	done
	sh deploy/renew.sh secrets/token-renewer/kubeconfig
	shardwatch doctor --kubeconfig $CONTROLLER --export widgets
	curl -fsS http://127.0.0.1:8082/readyz http://127.0.0.1:8082/healthz`
	for _, port := range []int{8081, 8082} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		check(t, err)
		defer listener.Close()
		script = strings.ReplaceAll(script, fmt.Sprint("127.0.0.1:", port), listener.Addr().String())
	}
	return script
}
