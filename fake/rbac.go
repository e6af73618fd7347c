package fake

import (
	"cmp"
	"crypto/rand"
	"errors"
	"net/http"
	"path"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"
)

const (
	// adminName is who the token of [KCP.Config] belongs to.
	adminName            = "kcp-admin"
	mastersGroup         = "system:masters"
	authenticatedGroup   = "system:authenticated"
	serviceAccountPrefix = "system:serviceaccount:"
)

// user is who sent a request.
type user struct {
	name   string
	groups []string
	// token is set for a service account that has one from the fake.
	token *accountToken
}

var admin = &user{name: adminName, groups: []string{mastersGroup}}

// ownRoles are the ClusterRoles that every workspace has without an object.
var ownRoles = map[string][]rbacv1.PolicyRule{
	"cluster-admin":               {{Verbs: []string{"*"}, APIGroups: []string{"*"}, Resources: []string{"*"}}, {Verbs: []string{"*"}, NonResourceURLs: []string{"*"}}},
	"system:kcp:workspace:access": {{Verbs: []string{"access"}, NonResourceURLs: []string{"/"}}},
}

// UserConfig is like [KCP.Config], but for a user who has only the permissions that Roles and ClusterRoles give. Create those
// and their bindings as in kcp. A service account's name is system:serviceaccount:NAMESPACE:NAME. Once a test has created a
// user or bound a role, the same limits apply to a user that the admin impersonates.
//
//   - In a workspace, a user needs the verb "access" on the URL "/", unless it is a ServiceAccount of that workspace.
//   - A service account is known by that name only in a workspace that has its ServiceAccount. Elsewhere it is the user
//     system:kcp:serviceaccount:CLUSTER:NAMESPACE:NAME, in the group system:cluster:CLUSTER.
//   - An export's virtual workspace needs the request's verb on apiexports/content, in the export's workspace. Discovery is a
//     "get".
//   - An initializer needs "initialize" on its WorkspaceType, and a terminator needs "terminate".
//   - Creating an APIBinding or an endpoint slice needs "bind" on the export. Creating a Workspace needs "use" on its type.
//   - A wildcard request to a shard needs the group system:masters.
func (k *KCP) UserConfig(name string, groups ...string) *rest.Config {
	k.t.Helper()
	config := k.Config()
	config.BearerToken = rand.Text()
	k.must("UserConfig", func() error {
		if name = strings.TrimSpace(name); name == "" {
			return errors.New("the user has no name")
		}
		k.users[config.BearerToken] = newUser(name, groups)
		return nil
	})
	return config
}

func newUser(name string, groups []string) *user {
	u := &user{name: name, groups: append(slices.Clone(groups), authenticatedGroup)}
	if namespace, _, ok := u.serviceAccount(); ok {
		u.groups = append(u.groups, "system:serviceaccounts", "system:serviceaccounts:"+namespace)
	}
	return u
}

func (u *user) serviceAccount() (namespace, name string, ok bool) {
	account, hasPrefix := strings.CutPrefix(u.name, serviceAccountPrefix)
	namespace, name, ok = strings.Cut(account, ":")
	return namespace, name, ok && hasPrefix
}

// authenticate needs the lock.
func (k *KCP) authenticate(r *http.Request) (*user, error) {
	token, isBearer := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	u, as := k.userOf(token), r.Header.Get("Impersonate-User")
	switch {
	case u == nil || !isBearer:
		return nil, apierrors.NewUnauthorized("Unauthorized")
	case as == "":
		return u, nil
	case u != admin:
		return nil, failure(http.StatusForbidden, "User %q cannot impersonate %q", u.name, as)
	}
	if !k.testsRights() {
		return u, nil
	}
	return newUser(as, r.Header.Values("Impersonate-Group")), nil
}

// testsRights is false for a test that has made no user and bound no role. There, every
// name may do everything.
func (k *KCP) testsRights() bool {
	for _, ws := range k.clusters {
		if len(ws.list(clusterRoleBindingsAPI))+len(ws.list(roleBindingsAPI)) > 0 {
			return true
		}
	}
	return len(k.users) > 1
}

// action is what a rule may allow: a verb on a resource, or else on a URL.
type action struct{ verb, group, resource, namespace, name, url string }

func (a action) isAllowedBy(rule rbacv1.PolicyRule) bool {
	has := func(list []string, value string) bool {
		return slices.Contains(list, value) || slices.Contains(list, "*")
	}
	_, subresource, _ := strings.Cut(a.resource, "/")
	switch {
	case !has(rule.Verbs, a.verb):
		return false
	case a.url != "":
		return has(rule.NonResourceURLs, a.url)
	}
	return has(rule.APIGroups, a.group) && (has(rule.Resources, a.resource) || slices.Contains(rule.Resources, "*/"+subresource)) &&
		(len(rule.ResourceNames) == 0 || slices.Contains(rule.ResourceNames, a.name))
}

// is takes a subject of a binding in a workspace and a namespace.
func (u *user) is(subject rbacv1.Subject, ws *Workspace, namespace string) bool {
	if _, _, isAccount := u.serviceAccount(); isAccount {
		if u.isNamedFromOutside(ws.k, subject) {
			return true
		}
		if !u.isAccountOf(ws) {
			return subject.Kind == rbacv1.GroupKind && subject.Name == authenticatedGroup
		}
	}
	switch subject.Kind {
	case rbacv1.GroupKind:
		return slices.Contains(u.groups, subject.Name)
	case rbacv1.ServiceAccountKind:
		return u.name == serviceAccountPrefix+cmp.Or(subject.Namespace, namespace)+":"+subject.Name
	}
	return u.name == subject.Name
}

// grants reports whether a role that is bound to a user in the workspace allows an action.
func (ws *Workspace) grants(u *user, a action) bool {
	for _, o := range slices.Concat(ws.list(clusterRoleBindingsAPI), ws.list(roleBindingsAPI)) {
		binding, err := typed[rbacv1.RoleBinding](o.doc)
		if err != nil || o.Namespace != "" && o.Namespace != a.namespace ||
			!slices.ContainsFunc(binding.Subjects, func(s rbacv1.Subject) bool { return u.is(s, ws, o.Namespace) }) {
			continue
		}
		role, rules := ws.get(clusterRolesAPI, "", binding.RoleRef.Name), ownRoles[binding.RoleRef.Name]
		if binding.RoleRef.Kind == "Role" {
			role, rules = ws.get(rolesAPI, o.Namespace, binding.RoleRef.Name), nil
		}
		if role != nil {
			if decoded, err := typed[rbacv1.Role](role.doc); err == nil {
				rules = decoded.Rules
			}
		}
		if slices.ContainsFunc(rules, a.isAllowedBy) {
			return true
		}
	}
	return false
}

// may takes a workspace that may be nil.
func (u *user) may(ws *Workspace, actions ...action) bool {
	if slices.Contains(u.groups, mastersGroup) {
		return true
	}
	if ws == nil || ws.shard == nil {
		return false
	}
	if !u.isAccountOf(ws) {
		actions = append(actions, action{verb: "access", url: "/"})
	}
	return !slices.ContainsFunc(actions, func(a action) bool { return !ws.grants(u, a) })
}

func actionOf(req *request) action {
	a := action{verb: req.Verb, group: req.Resource.Group, resource: path.Join(req.Resource.Resource, req.Subresource), namespace: req.Namespace, name: req.Name}
	// A list or a watch of one name needs only the right to that name.
	if selector, err := fields.ParseSelector(req.Query.Get("fieldSelector")); err == nil && a.name == "" {
		a.name, _ = selector.RequiresExactMatch(nameField)
	}
	return a
}

// aboutOneself has the resources that anyone with access to a workspace may use.
var aboutOneself = []string{
	"selfsubjectaccessreviews.authorization.k8s.io", "selfsubjectrulesreviews.authorization.k8s.io", "selfsubjectreviews.authentication.k8s.io",
}

// authorize needs the lock.
func (k *KCP) authorize(req *request) error {
	var allowed bool
	switch u := req.user; {
	case req.Export != "":
		allowed = u.may(k.clusters[req.provider], action{verb: req.Verb, group: exportsAPI.GVR.Group, resource: "apiexports/content", name: req.Export})
	case req.waiter.stage != nil:
		cluster, name := req.waiter.typeName()
		allowed = u.may(k.clusters[cluster], action{verb: req.waiter.verb, group: workspaceTypes.GVR.Group, resource: workspaceTypes.GVR.Resource, name: name})
	case req.Resource.Resource == "", slices.Contains(aboutOneself, req.Resource.GroupResource().String()):
		allowed = u.may(k.findWorkspace(req.Cluster))
	default:
		allowed = u.may(k.findWorkspace(req.Cluster), actionOf(req))
	}
	if !allowed {
		return denied(req)
	}
	return nil
}

// authorizeCreate is for an apply, which needs that verb too if the object is new.
func (c *call) authorizeCreate() error {
	k, as := c.workspace.k, *c.request
	as.Verb = "create"
	if err := k.authorize(&as); err != nil {
		return err
	}
	if c.virtual != nil && !c.workspace.binding(c.virtual).allows(as.Verb, c.api.groupResource()) {
		return denied(&as)
	}
	return nil
}
