package main

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/zapr"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/fake"
)

func TestDemoEndsByItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stdout, stderr bytes.Buffer
		if code := run(t.Context(), nil, &stdout, &stderr); code != 0 || stderr.Len() > 0 {
			t.Fatalf("exit code %d: %s", code, &stderr)
		}
		plot := `(?s)begun to own.*Reserved.*owns no workspaces.*begun to own.*Released[^\n]*beta\|default/gear.*lever.*` +
			`ClaimNotAccepted.*Released[^\n]*beta\|default/wheel.*Closed an account.*# The end`
		if text := stdout.String(); !regexp.MustCompile(plot).MatchString(text) || strings.Count(text, "Released") != 2 {
			t.Errorf("the demo does not follow %s:\n%s", plot, text)
		}
	})
}

func TestReadinessSaysWhatItWaitsFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.Shard("b").Fail(http.StatusForbidden)
		r := w.start(t)
		code, body := r.get("/readyz")
		if code != http.StatusServiceUnavailable || !strings.Contains(body, "b.kcp.test") || !strings.Contains(body, "403") {
			t.Errorf("got %d %q", code, body)
		}
		if code, _ := r.get("/healthz"); code != http.StatusOK {
			t.Errorf("/healthz gives %d", code)
		}
		<-time.After(31 * time.Second)
		if code, body := r.get("/readyz"); code != http.StatusOK {
			t.Errorf("one shard keeps it unready: %d %s", code, body)
		}
		if _, body := r.get("/status"); !strings.Contains(body, "Failing") {
			t.Errorf("/status hides the shard:\n%s", body)
		}
	})
}

// onLoopback returns a world, and a kubeconfig for its workspace root.
func onLoopback(t *testing.T) (*world, string) {
	w, kubeconfig := newWorld(t, fake.WithLoopback()), filepath.Join(t.TempDir(), "kubeconfig")
	w.WriteKubeconfig(kubeconfig)
	return w, kubeconfig
}

func TestRunsFromAKubeconfig(t *testing.T) {
	w, kubeconfig := onLoopback(t)
	w.alpha.Create(newWidget("gear", 3))
	opts, err := parseFlags([]string{"--kubeconfig", kubeconfig, "-workspace= :Root:Provider", "--listen", "127.0.0.1:0"}, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	core, logs := observer.New(zap.InfoLevel)
	ctx, interrupt := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- serve(klog.NewContext(ctx, zapr.NewLogger(zap.New(core))), opts) }()
	defer func() {
		interrupt()
		if err := <-ended; err != nil {
			t.Error(err)
		}
	}()

	err = wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		return reserved(w.alpha, "gear") == 3, nil
	})
	if err != nil {
		t.Fatalf("%v; logs: %v", err, logs.All())
	}
	// A workspace is reconciled as soon as its own shard has answered, which can be before the sync ends.
	err = wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, 10*time.Second, true, func(context.Context) (bool, error) {
		response, err := http.Get("http://" + logs.All()[0].ContextMap()["address"].(string) + "/readyz")
		if err != nil {
			return false, err
		}
		return response.StatusCode == http.StatusOK, response.Body.Close()
	})
	if err != nil {
		t.Errorf("/readyz does not pass: %v", err)
	}
}

func TestListensOnLoopbackByDefault(t *testing.T) {
	if opts, err := parseFlags(nil, io.Discard); err != nil || !strings.HasPrefix(opts.listen, "127.0.0.1:") {
		t.Errorf("got %q, %v", opts.listen, err)
	}
}

func TestBadInputNamesItsCause(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	t.Setenv("KUBERNETES_MASTER", "")
	_, kubeconfig := onLoopback(t)
	good, err := os.ReadFile(kubeconfig)
	if err != nil {
		t.Fatal(err)
	}
	file := func(content string) string {
		path := filepath.Join(t.TempDir(), "kubeconfig")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()

	for _, test := range []struct {
		args []string
		code int
		want string
	}{
		{[]string{"--help"}, 0, "-kubeconfig file"},
		{[]string{"--config", "x"}, 2, "not defined: -config"},
		{[]string{"admin.kubeconfig"}, 2, "goes after --kubeconfig"},
		{[]string{"--workers", "0"}, 2, "at least 1"},
		{[]string{"--listen", "8080"}, 2, "HOST:PORT"},
		{[]string{"--workspace", "root/provider"}, 2, "such as root:provider"},
		{[]string{"--workspace", "*"}, 2, "such as root:provider"},
		{[]string{"--kubeconfig", kubeconfig + ".absent"}, 1, "no such file"},
		{[]string{"--kubeconfig", file("")}, 1, "no kubeconfig names a server"},
		{[]string{"--kubeconfig", file("<html>")}, 1, "reading the kubeconfig"},
		{[]string{"--kubeconfig", file(strings.ReplaceAll(string(good), "/clusters/root", ""))}, 1, "--workspace root:provider"},
		{[]string{"--kubeconfig", kubeconfig, "--listen", taken.Addr().String()}, 1, "already in use"},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		var out bytes.Buffer
		if code := run(ctx, test.args, &out, &out); code != test.code || !strings.Contains(out.String(), test.want) {
			t.Errorf("%q: exit code %d and %q, want %d and %q", test.args, code, &out, test.code, test.want)
		}
		cancel()
	}
}
