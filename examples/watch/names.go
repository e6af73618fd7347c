package main

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/shardwatch/shardwatch/identity"
	"github.com/shardwatch/shardwatch/informer/shards"
)

var (
	versionPattern = regexp.MustCompile(`^v\d+([a-z]+\d*)?$`)
	// hashPattern also matches a hash that was cut short or pasted twice, which
	// is better refused than taken for the name of an export.
	hashPattern = regexp.MustCompile(`^[0-9a-fA-F]{32,}$`)
)

// cleanName undoes what typing adds to a Kubernetes name.
func cleanName(s string) string {
	return strings.TrimSuffix(strings.ToLower(strings.TrimSpace(s)), ".")
}

func isName(s string) bool { return len(validation.IsDNS1123Subdomain(s)) == 0 }

// parseResource reads plural.version.group.
func parseResource(s string) (schema.GroupVersionResource, error) {
	s = cleanName(s)
	if !isName(s) {
		return schema.GroupVersionResource{}, errors.New("the form is PLURAL.VERSION.GROUP, as in widgets.v1.demo.example or configmaps.v1")
	}
	plural, rest, _ := strings.Cut(s, ".")
	version, group, _ := strings.Cut(rest, ".")
	if !versionPattern.MatchString(version) {
		return schema.GroupVersionResource{}, fmt.Errorf("it has no version after the plural: the form is PLURAL.VERSION.GROUP, as in %s", cleanName(plural+".v1."+rest))
	}
	return schema.GroupVersionResource{Group: group, Version: version, Resource: plural}, nil
}

// parseExport reads workspace:name. With no workspace the path is empty, which
// means the kubeconfig's own.
func parseExport(s string) (logicalcluster.Path, string, error) {
	s = strings.TrimPrefix(cleanName(s), ":") // kubectl ws starts an absolute path with a colon.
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

// parseIdentities reads GROUP=EXPORT and GROUP=HASH. The watched resource's own
// name stands for its group, and "core" for the group that has no name.
func parseIdentities(values []string, watched schema.GroupVersionResource) (map[string]identity.Source, error) {
	sources := map[string]identity.Source{}
	for _, value := range values {
		group, from, found := strings.Cut(value, "=")
		group, from = cleanName(group), strings.TrimSpace(from)
		if resource, _ := parseResource(group); resource == watched || group == watched.GroupResource().String() {
			group = watched.Group
		} else if group == "core" {
			group = ""
		}
		if !found || group != "" && !isName(group) {
			return nil, fmt.Errorf("--identity %q: the form is GROUP=EXPORT or GROUP=HASH, as in demo.example=root:provider:widgets", value)
		}
		if _, twice := sources[group]; twice {
			return nil, fmt.Errorf("--identity is given twice for the group %q", group)
		}
		if hashPattern.MatchString(from) {
			sources[group] = identity.FromHash(from)
			continue
		}
		workspace, name, err := parseExport(from)
		if err != nil {
			return nil, fmt.Errorf("--identity %q: %w; a hash is 64 hex digits", value, err)
		}
		sources[group] = identity.FromExport(workspace, name)
	}
	return sources, nil
}
