package doctor

import (
	"fmt"
	"strings"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/cli/target"
)

// The checks of a connection, in the order in which they can fail.
const (
	addressCheck     = "address"
	tlsCheck         = "tls"
	credentialsCheck = "credentials"
)

// trouble is a failed check with the library's reason and advice.
func trouble(name string, err error) Check {
	reason := target.ReasonOf(err)
	fix := reason.Advice()
	if reason == informer.ReasonBadRequest { // The library's advice is about selectors.
		fix = "Check the URL. It should begin with https://, and the cache server's ends in /services/cache/shards/*."
	}
	return failed(name, target.Cause(err), fix).because(reason)
}

// serverTrouble is for the kubeconfig's own server. The library's advice is for shards.
func serverTrouble(err error) Check {
	c := trouble("server", err)
	switch c.Reason {
	case informer.ReasonUnreachable, informer.ReasonGatewayNotFound, informer.ReasonBadAnswer:
		c.Fix = "Check that the kubeconfig's server is kcp's front-proxy, and that it runs."
	case informer.ReasonBadCertificate:
		c.Fix = "Set certificate-authority in the kubeconfig to kcp's CA, or tls-server-name to a name in the certificate."
	case informer.ReasonUnauthorized:
		c.Fix = "The server does not accept the kubeconfig's user. Its token or certificate may have expired."
	}
	return c
}

// rule is one of RBAC. An empty name stands for all.
type rule struct {
	group, resource, name string
	verbs                 []string
}

func (r rule) String() string {
	text := fmt.Sprintf("- apiGroups: [%s]\n  resources: [%s]\n", r.group, r.resource)
	if r.name != "" {
		text += fmt.Sprintf("  resourceNames: [%q]\n", r.name)
	}
	return text + fmt.Sprintf("  verbs: [%s]", strings.Join(r.verbs, ", "))
}

// accessRule lets a user into a workspace at all. Its own service accounts need none.
const accessRule = "- nonResourceURLs: [/]\n  verbs: [access]\n" +
	"Bind a service account of another workspace as the User system:kcp:serviceaccount:CLUSTER:NAMESPACE:NAME."

func addRule(workspace string, r rule) string {
	return fmt.Sprintf("In %s, bind the user to a ClusterRole with these rules:\n%s", workspace, r)
}

func forbidden(name string, err error, workspace string, r rule) Check {
	return failed(name, target.Cause(err), addRule(workspace, r)).because(informer.ReasonForbidden)
}
