package target

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/shardwatch/shardwatch/informer/shards"
)

var versionPattern = regexp.MustCompile(`^v\d+([a-z]+\d*)?$`)

// cleanName undoes what typing adds to a Kubernetes name.
func cleanName(s string) string {
	return strings.TrimSuffix(strings.ToLower(strings.TrimSpace(s)), ".")
}

func isName(s string) bool { return len(validation.IsDNS1123Subdomain(s)) == 0 }

// ResourceName is a resource as it was typed, in lower case. Name is a plural, a singular, a
// kind or a short name. The others may be empty.
type ResourceName struct{ Name, Version, Group string }

// parseResource reads NAME[.VERSION][.GROUP].
func parseResource(s string) (name ResourceName, _ error) {
	if s = cleanName(s); !isName(s) {
		return name, errors.New("give a name such as widgets or Widget, or the form PLURAL.VERSION.GROUP, as in widgets.v1.demo.example")
	}
	name.Name, name.Group, _ = strings.Cut(s, ".")
	if version, group, _ := strings.Cut(name.Group, "."); versionPattern.MatchString(version) {
		name.Version, name.Group = version, group
	}
	return name, nil
}

// IsComplete reports whether the name has a version and looks like a plural, so that it can
// be used with no lookup.
func (n ResourceName) IsComplete() bool { return n.Version != "" && strings.HasSuffix(n.Name, "s") }

// AsTyped takes the name for a plural.
func (n ResourceName) AsTyped() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: n.Group, Version: n.Version, Resource: n.Name}
}

func (n ResourceName) String() string { return FullName(n.AsTyped()) }

// FullName is such as widgets.v1.demo.example or secrets.v1.
func FullName(r schema.GroupVersionResource) string {
	return strings.Join(slices.DeleteFunc([]string{r.Resource, r.Version, r.Group}, func(part string) bool { return part == "" }), ".")
}

// parseExport reads workspace:name. With no workspace the path is empty, which
// means the kubeconfig's own.
func parseExport(s string) (logicalcluster.Path, string, error) {
	s = strings.TrimPrefix(strings.TrimSuffix(cleanName(s), "/"), ":") // kubectl ws starts an absolute path with a colon.
	var workspace logicalcluster.Path
	name, valid := s, true
	if i := strings.LastIndex(s, ":"); i >= 0 {
		workspace, name = logicalcluster.NewPath(s[:i]), s[i+1:]
		valid = workspace.IsValid() && workspace != logicalcluster.Wildcard
	}
	if !valid || !isName(name) {
		return workspace, "", errors.New("an export is WORKSPACE:NAME, as in root:provider:widgets, or NAME alone in the kubeconfig's workspace")
	}
	return workspace, name, nil
}

// parseShards reads NAME=URL, or a URL alone, which the factory names after its
// host. The errors leave out the value, as a URL can hold a password.
func parseShards(values []string) ([]shards.Endpoint, error) {
	var endpoints []shards.Endpoint
	for value := range strings.SplitSeq(strings.Join(values, ","), ",") {
		name, url, named := strings.Cut(value, "=")
		if !named || strings.Contains(name, "/") {
			name, url = "", value
		}
		if strings.TrimSpace(url) == "" || name == "" && !strings.ContainsAny(url, ":.") {
			return nil, fmt.Errorf("--shard number %d has no URL: the form is NAME=URL, as in a=https://shard-a:6443", len(endpoints)+1)
		}
		endpoints = append(endpoints, shards.Endpoint{Name: strings.TrimSpace(name), URL: strings.TrimSpace(url)})
	}
	return endpoints, nil
}

// ParseWorkspace reads the value of --workspace, which is a path or the name of a logical cluster.
// It also takes a workspace's URL, and an object's key from a log.
func ParseWorkspace(s string) (logicalcluster.Path, error) {
	name, _, _ := strings.Cut(s, "|")
	if _, below, isURL := strings.Cut(name, "/clusters/"); isURL {
		name = below
	}
	path := logicalcluster.NewPath(strings.Trim(cleanName(name), ":/"))
	if !path.IsValid() || path == logicalcluster.Wildcard {
		return path, fmt.Errorf("--workspace %q: give a path such as root:team, or the name of a logical cluster", s)
	}
	return path, nil
}
