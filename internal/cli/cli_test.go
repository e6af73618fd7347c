package cli

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
)

func expect(t *testing.T, program Program, command string, wantCode int, want string) {
	t.Helper()
	var out screen
	code := Run(t.Context(), program, strings.Split(command, " "), &out, &out)
	if code != wantCode || !strings.Contains(out.String(), want) || strings.Contains(out.String(), "\x1b") {
		t.Errorf("%s %s: exit code %d and %q, want %d and %q", program, command, code, &out, wantCode, want)
	}
}

// edited returns a changed copy of a kubeconfig.
func edited(t *testing.T, path string, edit func(*clientcmdapi.Config)) string {
	t.Helper()
	config, err := clientcmd.LoadFromFile(path)
	if err != nil {
		t.Fatal(err)
	}
	edit(config)
	path = writeFile(t, "")
	if err := clientcmd.WriteToFile(*config, path); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestTheCommandLine(t *testing.T) {
	_, kubeconfig := onLoopback(t)
	expect(t, Shardwatch, "version", 0, "shardwatch ")
	expect(t, Shardwatch, "--version", 0, "built with go")
	expect(t, Shardwatch, "docter", 2, "Did you mean this? doctor")
	expect(t, Shardwatch, "doctor --resource widgets", 2, "Run shardwatch doctor --help")
	expect(t, Shardwatch, "completion bash", 0, "__start_shardwatch")
	expect(t, ProgramOf("/bin/kubectl-shardwatch"), "doctor --help", 0, "kubectl shardwatch doctor [RESOURCE...] [flags]")
	expect(t, ProgramOf("kubectl_complete-shardwatch"), "doctor --kubeconfig "+kubeconfig+" --context ", 0, "fake\n")
}

func TestAKubeconfigThatIsNotUsedIsNamed(t *testing.T) {
	w, kubeconfig := onLoopback(t)
	const export = " --export root:provider:widgets --resource widgets"
	missing := filepath.Join(t.TempDir(), "kubeconfg")
	for path, want := range map[string]string{
		missing: "kubeconfg",
		edited(t, kubeconfig, func(c *clientcmdapi.Config) { c.CurrentContext = "" }):                "no current-context: give --context with one of fake",
		edited(t, kubeconfig, func(c *clientcmdapi.Config) { c.CurrentContext = "gone" }):            `no context "gone"`,
		edited(t, kubeconfig, func(c *clientcmdapi.Config) { c.Contexts["fake"].Cluster = "faek" }):  `names the cluster "faek", which the kubeconfig does not have; it has fake`,
		edited(t, kubeconfig, func(c *clientcmdapi.Config) { c.Contexts["fake"].AuthInfo = "faek" }): `names the user "faek"`,
	} {
		t.Setenv("KUBECONFIG", path)
		expect(t, Shardwatch, "watch"+export, 1, want)
		expect(t, Shardwatch, "doctor"+export, 1, want)
		expect(t, Shardwatch, "doctor --shard "+w.export.URL(w.Shard("a")), 1, want)
	}

	// Fixed shards need no kubeconfig, so watch goes on.
	t.Setenv("KUBECONFIG", missing)
	var stdout screen
	start(t, &stdout, io.Discard, "--resource=widgets.v1.demo.example", "--shard", w.export.URL(w.Shard("a")), "--insecure-skip-tls-verify", "--token", w.Config().BearerToken)
	stdout.await(t, "kubeconfg")
	stdout.await(t, "ADDED")

	t.Setenv("KUBECONFIG", missing+string(os.PathListSeparator)+kubeconfig)
	expect(t, Shardwatch, "doctor"+export, 0, "Nothing is wrong")
}

func TestATokenThatEndsInANewlineWorksAndIsNamed(t *testing.T) {
	_, kubeconfig := onLoopback(t)
	t.Setenv("KUBECONFIG", edited(t, kubeconfig, func(c *clientcmdapi.Config) { c.AuthInfos["fake"].Token += "\n" }))
	expect(t, Shardwatch, "doctor"+ofExport, 1, "token ends in a newline")
	expect(t, Shardwatch, "get widgets"+ofExport, 0, "gear")
}

func TestTheTokenFlagGoesBeforeATokenFile(t *testing.T) {
	w, kubeconfig := onLoopback(t)
	good := w.Config().BearerToken
	withFile := func(token string) string {
		return edited(t, kubeconfig, func(c *clientcmdapi.Config) {
			c.AuthInfos["fake"] = &clientcmdapi.AuthInfo{TokenFile: writeFile(t, token)}
		})
	}
	t.Setenv("KUBECONFIG", withFile("an-expired-token"))
	expect(t, Shardwatch, "doctor --token "+good+ofExport, 0, "Nothing is wrong")
	t.Setenv("KUBECONFIG", withFile(good))
	expect(t, Shardwatch, "doctor --token an-expired-token"+ofExport, 1, "Unauthorized")
}

func TestDoctorNotesACertificateThatGoesBeforeTheTokenFlag(t *testing.T) {
	w, kubeconfig := onLoopback(t)
	certificate, key, err := cert.GenerateSelfSignedCertKey("admin", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("KUBECONFIG", edited(t, kubeconfig, func(c *clientcmdapi.Config) {
		c.AuthInfos["fake"] = &clientcmdapi.AuthInfo{ClientCertificateData: certificate, ClientKeyData: key}
	}))
	expect(t, Shardwatch, "doctor --token "+w.Config().BearerToken+ofExport, 0, "it ignores --token")
}

func TestDoctorSaysWhatItCannotSee(t *testing.T) {
	withKubeconfig(t)
	expect(t, Shardwatch, "doctor --workspace root:alpha"+ofExport, 0, "cannot see a refused write or a reconcile that fails")
}

func TestCredentialsComeFromPluginsAndAreNotPrinted(t *testing.T) {
	w, kubeconfig := onLoopback(t)
	token := w.Config().BearerToken
	idToken := "e30." + base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp":%d}`, time.Now().Add(time.Hour).Unix())) + ".c2ln"
	var withIDToken atomic.Int32
	refusing := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer "+idToken {
			withIDToken.Add(1)
		}
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer refusing.Close()
	exec := func(script string) *clientcmdapi.AuthInfo {
		return &clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
			APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: clientcmdapi.NeverExecInteractiveMode, Command: "sh", Args: []string{"-c", script},
		}}
	}
	for want, user := range map[string]*clientcmdapi.AuthInfo{
		"Nothing is wrong": exec(`sleep 7; echo '{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":"` + token + `"}}'`),
		"NoCredentials":    exec("exit 3 # " + token),
		// That the token is sent shows that the plugin is there.
		"Unauthorized": {AuthProvider: &clientcmdapi.AuthProviderConfig{Name: "oidc", Config: map[string]string{
			"idp-issuer-url": "https://127.0.0.1:1", "client-id": "test", "id-token": idToken,
		}}},
	} {
		var out screen
		path := edited(t, kubeconfig, func(c *clientcmdapi.Config) { c.AuthInfos["fake"] = user })
		shard := w.export.URL(w.Shard("a"))
		if user.AuthProvider != nil {
			shard = refusing.URL
		}
		Run(t.Context(), Shardwatch, []string{"doctor", "--kubeconfig", path, "--insecure-skip-tls-verify", "--shard", shard}, &out, &out)
		if text := out.String(); !strings.Contains(text, want) || strings.Contains(text, token) || strings.Contains(text, idToken) {
			t.Errorf("want %q and no token in:\n%s", want, text)
		}
	}
	if withIDToken.Load() == 0 {
		t.Error("no request had the OIDC token")
	}
}

func TestACredentialInTheWrongPlaceIsNotPrinted(t *testing.T) {
	w, kubeconfig := onLoopback(t)
	token := w.Config().BearerToken
	content, err := os.ReadFile(kubeconfig)
	if err != nil {
		t.Fatal(err)
	}
	encoded := base64.StdEncoding.EncodeToString(content)
	for _, test := range []struct{ flag, value, want string }{
		{"--kubeconfig", string(content), "looks like its content"},
		{"--kubeconfig", encoded, "looks like its content"},
		{"--proxy-url", "me:" + token + "@127.0.0.1:1", "proxy-url"},
		{"--proxy-url", "ftp://me:" + token + "@127.0.0.1:1", "proxy-url"},
		{"--token", token + "\n", "Nothing is wrong"},
		{"--token", "Bearer " + token, "Nothing is wrong"},
	} {
		var out screen
		Run(t.Context(), Shardwatch, []string{"doctor", "--export=root:provider:widgets", "--kubeconfig", kubeconfig, test.flag, test.value}, &out, &out)
		if text := out.String(); !strings.Contains(text, test.want) || strings.Contains(text, token) || strings.Contains(text, encoded[:40]) {
			t.Errorf("%s: want %q and no token in:\n%s", test.flag, test.want, text)
		}
	}
}

func TestAMistypedTokenFlagDoesNotPrintTheToken(t *testing.T) {
	isolate(t)
	const token = "eyJhbGciOi.c2VjcmV0.dG9rZW4"
	for _, slip := range []string{
		"--token= T", "--token = T", "-token=T", "—token T", "--token:T", "--resource --token=T", "--token Bearer T", "--token= --token T T",
		"-password=T", "--server https://127.0.0.1:1/#access_token=T",
	} {
		for _, command := range []string{"watch", "doctor"} {
			var out screen
			args := append([]string{command, "--export=root:provider:widgets"}, strings.Fields(strings.ReplaceAll(slip, "T", token))...)
			if code := Run(t.Context(), Shardwatch, args, &out, &out); code == 0 || strings.Contains(out.String(), token[3:]) {
				t.Errorf("%s %s: exit code %d and %q", command, slip, code, &out)
			}
		}
	}
}

func TestATokenThatIsNotValidYAMLIsNotPrinted(t *testing.T) {
	isolate(t)
	const token = "c2VjcmV0dG9rZW4"
	for _, slip := range []string{"*T", "!!int T", "{{T}}", "{[T]: x}", "T: x", `"T`, "!!binary T", "[T]"} {
		path := filepath.Join(t.TempDir(), "kubeconfig")
		if err := os.WriteFile(path, []byte("users:\n- name: me\n  user:\n    token: "+strings.ReplaceAll(slip, "T", token)+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		var out screen
		Run(t.Context(), Shardwatch, []string{"doctor", "--export=root:provider:widgets", "--kubeconfig", path}, &out, &out)
		if text := out.String(); !strings.Contains(text, "reading the kubeconfig") || strings.Contains(text, token) {
			t.Errorf("%s: %s", slip, text)
		}
	}
}

func TestAPluginsMalformedOutputIsNotPrinted(t *testing.T) {
	w, kubeconfig := onLoopback(t)
	token := w.Config().BearerToken
	path := edited(t, kubeconfig, func(c *clientcmdapi.Config) {
		c.AuthInfos["fake"] = &clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
			APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
			Command: "echo", Args: []string{token},
		}}
	})
	var out screen
	Run(t.Context(), Shardwatch, []string{"doctor", "--export=root:provider:widgets", "--kubeconfig", path}, &out, &out)
	if text := out.String(); !strings.Contains(text, "not an ExecCredential") || strings.Contains(text, token) {
		t.Errorf("want the cause and no token in:\n%s", text)
	}
}

func TestExtraHostsAreCheckedBeforeAnyRequest(t *testing.T) {
	_, kubeconfig := onLoopback(t)
	doctor := "doctor --export root:provider:widgets --kubeconfig " + kubeconfig
	expect(t, Shardwatch, doctor+" --extra-host *.example.net,shard.example.org:6443", 0, "Nothing is wrong")
	expect(t, Shardwatch, doctor+" --extra-host ftp://shard", 2, "--extra-host")
}

func TestWatchExplainsANameOrAClaim(t *testing.T) {
	w, kubeconfig := onLoopback(t)
	t.Setenv("KUBECONFIG", kubeconfig)
	expect(t, Shardwatch, "watch --export root:provider:widgets --resource widgetz", 1, "the nearest is widgets.demo.example")

	w.export.Claim(secrets)
	w.alpha.RejectClaim(w.export, secrets)
	w.beta.AcceptClaim(w.export, secrets, "")
	var stdout screen
	start(t, &stdout, io.Discard, "--export", "root:provider:widgets", "--resource", "secret")
	stdout.await(t, "have not accepted the claim: 1")
}
