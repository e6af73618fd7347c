package roundtripper_test

import (
	"net/http"
	"net/url"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/roundtripper"
)

func TestARedirectThatIsNotFollowedIsAnErrorAndNothingIsSent(t *testing.T) {
	n := newNetwork(t)
	pool := newPool(t, n.hosts("kcp", "shard", "unlisted"))
	config := open(t, pool, "shard").Config()
	for target, parts := range map[string][]string{
		"https://unlisted/x?code=SECRET": {`"https://unlisted/x"`, "its host is not"},
		"//unlisted/x":                   {`"https://unlisted/x"`, "its host is not"},
		"https://shard:8443/x":           {"https://shard:8443/x", "its host is not"},
		"http://shard/x":                 {"http://shard/x", "not https"},
		"ftp://shard:443/x":              {"ftp://shard", "scheme"},
		"https://me:SECRET@kcp/x":        {"https://kcp/x", "password"},
		"https://kcp/%zz?code=SECRET":    {"https://kcp/%zz", "not a URL"},
		"":                               {"no Location"},
	} {
		wantError(t, get(t, config, "/to?url="+url.QueryEscape(target)), parts...)
		n.wantRequests("shard GET /to Bearer SECRET")
	}
	n.wantConnections(1, 1)
}

func TestARedirectToAKnownEndpointUsesThatEndpointsCertificateAndCredentials(t *testing.T) {
	n := newNetwork(t)
	base := n.loopback()
	pool := newPool(t, base, roundtripper.WithOverride("https://vw", roundtripper.Override{
		CAData:      n.serve("vw", "vw").pem,
		Credentials: &rest.Config{BearerToken: "for-vw"},
	}))
	const path = "/to?url=https://VW:443/x"

	wantError(t, get(t, pool.Base(), path), "https://vw:443/x")
	first, second := open(t, pool, "https://vw/one"), open(t, pool, "https://vw/two")
	first.Close()
	check(t, get(t, pool.Base(), path))
	second.Close()
	wantError(t, get(t, pool.Base(), path), "https://vw:443/x")

	const asked = "self GET /to Bearer SECRET"
	n.wantRequests(asked, asked, "vw GET /x Bearer for-vw", asked)
}

func TestARedirectMayGoToTheBaseOrAnAllowedHost(t *testing.T) {
	n := newNetwork(t)
	n.serve("impostor.example", "kcp")
	pool := newPool(t, n.hosts("kcp", "a.example", "b.example"), roundtripper.WithAllowedHosts("*.example"))
	config := open(t, pool, "a.example").Config()
	check(t, get(t, config, "/to?url=https://kcp/x"))
	check(t, get(t, config, "/to?url=https://b.example/x"))
	wantError(t, get(t, config, "/to?url=https://impostor.example/x"), `after a redirect to "https://impostor.example/x"`)

	const asked = "a.example GET /to Bearer SECRET"
	n.wantRequests(asked, "kcp GET /x Bearer SECRET", asked, "b.example GET /x Bearer SECRET", asked)
}

func TestTheCallersOwnCredentialsStayOnTheFirstHost(t *testing.T) {
	n := newNetwork(t)
	pool := newPool(t, n.hosts("kcp", "shard"))
	config := open(t, pool, "shard").Config()
	config.BearerToken = "callers"
	check(t, get(t, config, "/to?url="+url.QueryEscape("/to?url=https://kcp/x")))
	n.wantRequests("shard GET /to Bearer callers", "shard GET /to Bearer callers", "kcp GET /x Bearer SECRET")
}

func TestARedirectBehindAnOverrideStaysBehindIt(t *testing.T) {
	n := newNetwork(t)
	pool := newPool(t, n.hosts("kcp", "tunnel"), roundtripper.WithOverride("shard", roundtripper.Override{
		URL: "tunnel/p", Credentials: &rest.Config{BearerToken: "own"},
	}))
	config := open(t, pool, "shard").Config()
	for _, target := range []string{"x", "/p/x", "https://tunnel/p/x", "https://shard/x"} {
		check(t, get(t, config, "/to?url="+target))
		n.wantRequests("tunnel GET /p/to Bearer own", "tunnel GET /p/x Bearer own")
	}
}

func TestEveryKindOfRedirectEndsALoopAndFailsAWrite(t *testing.T) {
	for _, status := range []int{301, 302, 303, 307, 308} {
		sent := 0
		config := newPool(t, &rest.Config{Host: "kcp", Transport: inMemory(func(w http.ResponseWriter, r *http.Request) {
			sent++
			http.Redirect(w, r, "/again", status)
		})}).Base()

		for method, want := range map[string]int{"GET": 11, "HEAD": 11, "POST": 1, "PUT": 1, "PATCH": 1, "DELETE": 1} {
			sent = 0
			wantError(t, send(t.Context(), config, method, "/x"), "https://kcp/again")
			if sent != want {
				t.Errorf("%s on %d was sent %d times, want %d", method, status, sent, want)
			}
		}
	}
}
