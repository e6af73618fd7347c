package kcpurl

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// CheckName refuses a name that is not exactly one segment of a path. The error
// calls it what, as in "APIExport name".
func CheckName(what, name string) error {
	if name == "" {
		return fmt.Errorf("the %s is empty", what)
	}
	if name == "." || name == ".." || strings.ContainsAny(name, `/\%?#*`) ||
		strings.ContainsFunc(name, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }) {
		return fmt.Errorf("invalid %s %q: it would change the request's path", what, name)
	}
	return nil
}

// CheckCluster refuses anything but the name or path of one logical cluster.
func CheckCluster(cluster logicalcluster.Path) error {
	switch {
	case cluster.Empty():
		return errors.New("no workspace is named")
	case cluster == logicalcluster.Wildcard:
		return errors.New(`the wildcard "*" is not one workspace`)
	case !cluster.IsValid():
		return fmt.Errorf(`invalid workspace %q: want names of lower-case letters, digits and "-", joined by ":"`, cluster)
	}
	return nil
}

// CheckGroup is [CheckName] for an API group, which is empty for the core group.
func CheckGroup(group string) error {
	if group == "" {
		return nil
	}
	return CheckName("API group", group)
}

// CheckGroupResource refuses a group or resource that would change a path,
// and a resource that carries an identity.
func CheckGroupResource(gr schema.GroupResource) error {
	if strings.Contains(gr.Resource, ":") {
		return fmt.Errorf(`invalid resource %q: what follows ":" would be read as an identity`, gr.Resource)
	}
	return errors.Join(CheckGroup(gr.Group), CheckName("resource", gr.Resource))
}

// CheckResource is [CheckGroupResource] with a version.
func CheckResource(gvr schema.GroupVersionResource) error {
	return errors.Join(CheckGroupResource(gvr.GroupResource()), CheckName("API version", gvr.Version))
}

// Workspace returns the URL of a workspace on the server that host, a
// rest.Config's Host, points at. An empty workspace means the one that host
// ends in.
func Workspace(host string, workspace logicalcluster.Path) (string, error) {
	if strings.TrimSpace(host) == "" {
		return "", errors.New("the config has no host")
	}
	base, current, err := Split(host)
	if err != nil {
		return "", err
	}
	if workspace.Empty() {
		if current.Empty() {
			return "", fmt.Errorf("no workspace is named, and %s does not end in /clusters/<workspace>", base)
		}
		workspace = current
	}
	if err := CheckCluster(workspace); err != nil {
		return "", err
	}
	return base + workspace.RequestPath(), nil
}
