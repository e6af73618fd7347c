package conformance

import (
	"encoding/base64"
	"net/http"

	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/test/internal/await"
)

const ownAccounts = "/api/v1/namespaces/default/serviceaccounts"

func (p provider) withToken(c client, token string) client {
	config := rest.AnonymousClientConfig(p.admin)
	config.BearerToken = token
	return newClient(c.T, config)
}

func (p provider) testAccounts(c client) {
	const rbac, request = "/apis/rbac.authorization.k8s.io/v1", `{apiVersion: authentication.k8s.io/v1, kind: TokenRequest, spec: {expirationSeconds: %d}}`
	home, other := p.newTenant(c, "home", "root", "universal", "Ready"), p.newTenant(c, "other", "root", "universal", "Ready")
	for _, ws := range []tenant{home, other} {
		c.add(ws.url+ownAccounts, `{metadata: {name: robot}}`)
		c.add(ws.url+rbac+"/clusterroles", `{metadata: {name: robot}, rules: [{verbs: [list], apiGroups: [""], resources: [configmaps]}, {verbs: [access], nonResourceURLs: [/]}]}`)
		c.add(ws.url+rbac+"/clusterrolebindings", `{metadata: {name: robot}, roleRef: {kind: ClusterRole, name: robot}, subjects: [{kind: ServiceAccount, namespace: default, name: robot}]}`)
	}
	c.answers("a token for no account", c.do(http.MethodPost, home.url+ownAccounts+"/absent/token", c.asJSON(request, 600)), "404 NotFound")
	c.answers("a token for a minute", c.do(http.MethodPost, home.url+ownAccounts+"/robot/token", c.asJSON(request, 60)), "422 Invalid")
	robot := p.withToken(c, field(c.add(home.url+ownAccounts+"/robot/token", request, 600).Unstructured, "status", "token"))
	robot.awaitGet(home.url+ownSettings, "200")
	robot.add(home.url+"/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", `{spec: {resourceAttributes: {verb: list, resource: secrets}}}`)
	robot.answers("a resource outside its role", robot.get(home.url+ownSecrets), "403 Forbidden")
	robot.answers("a workspace with an account of its name", robot.get(other.url+ownSettings), "403 Forbidden")

	c.add(home.url+ownSecrets, `{metadata: {name: robot, annotations: {kubernetes.io/service-account.name: robot}}, type: kubernetes.io/service-account-token}`)
	var token []byte
	await.Equal(c, "a token in the Secret", true, func() bool {
		var err error
		token, err = base64.StdEncoding.DecodeString(field(c.get(home.url+ownSecrets+"/robot").Unstructured, "data", "token"))
		return err == nil && len(token) > 0
	})
	p.withToken(c, string(token)).awaitGet(home.url+ownSettings, "200")

	c.ok(c.do(http.MethodDelete, home.url+ownAccounts+"/robot", ""))
	robot.awaitGet(home.url+ownSettings, "401 Unauthorized")
	c.awaitGet(home.url+ownSecrets+"/robot", "404 NotFound")
}
