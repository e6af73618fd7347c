package target

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/identity"
)

// hashPattern also matches a hash that was cut short or pasted twice, which
// is better refused than taken for the name of an export.
var hashPattern = regexp.MustCompile(`^[0-9a-fA-F]{32,}$`)

type identityFlag struct {
	// group may also be the name of a watched resource, which stands for its group.
	group  string
	source identity.Source
}

// parseIdentities reads GROUP=EXPORT and GROUP=HASH. "core" is the group that has no name.
func parseIdentities(values []string) (flags []identityFlag, _ error) {
	for _, value := range values {
		group, from, found := strings.Cut(value, "=")
		if group, from = cleanName(group), strings.TrimSpace(from); group == "core" {
			group = ""
		}
		if !found || group != "" && !isName(group) {
			return nil, fmt.Errorf("--identity %q: the form is GROUP=EXPORT or GROUP=HASH, as in demo.example=root:provider:widgets", value)
		}
		if slices.ContainsFunc(flags, func(f identityFlag) bool { return f.group == group }) {
			return nil, fmt.Errorf("--identity is given twice for the group %q", group)
		}
		if hashPattern.MatchString(from) {
			flags = append(flags, identityFlag{group, identity.FromHash(from)})
			continue
		}
		workspace, name, err := parseExport(from)
		if err != nil {
			return nil, fmt.Errorf("--identity %q: %w; a hash is 64 hex digits", value, err)
		}
		flags = append(flags, identityFlag{group, identity.FromExport(workspace, name)})
	}
	return flags, nil
}

// Resolver knows the identities on the command line. If they leave out the
// watched groups, and there is a server to ask, it knows kcp's own as well.
func (t *Target) Resolver(config *rest.Config, watched ...schema.GroupVersionResource) (*identity.Resolver, error) {
	var rules []identity.Rule
	var given bool
	for _, flag := range t.identities {
		for _, r := range watched {
			if slices.Contains([]string{r.Group, r.Resource, r.GroupResource().String(), FullName(r)}, flag.group) {
				flag.group, given = r.Group, true
			}
		}
		rules = append(rules, identity.Group(flag.group, flag.source))
	}
	if !given && config.Host != "" {
		rules = append(rules, identity.RootExports(nil))
	}
	return newResolver(config, rules)
}

func newResolver(config *rest.Config, rules []identity.Rule) (*identity.Resolver, error) {
	resolver, err := identity.NewResolver(config, rules...)
	switch {
	case err == nil:
		return resolver, nil
	case config.Host == "":
		return nil, fmt.Errorf("--identity: %w; with no kubeconfig, give the whole hash", err)
	}
	return nil, fmt.Errorf("--identity: %w", err)
}

// identityTimeout leaves time to report a failure within 5 s.
const identityTimeout = 4 * time.Second

// LookUpIdentities finds the hash of each export that --identity names, so that a mistake is reported at once.
func (c *Connection) LookUpIdentities(ctx context.Context) error {
	var rules []identity.Rule
	for _, flag := range c.identities {
		rules = append(rules, identity.Group(flag.group, flag.source))
	}
	resolver, err := newResolver(c.Config, rules)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, identityTimeout)
	defer cancel()
	if err := resolver.Resolve(ctx); err != nil {
		return fmt.Errorf("--identity: %w", err)
	}
	return nil
}
