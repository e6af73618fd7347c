package main

import (
	"errors"
	"fmt"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/shardwatch/shardwatch/identity"
)

// loadConfig finds the kubeconfig as kubectl does. Fixed shards can do without.
func (o options) loadConfig() (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = o.kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	switch {
	case err == nil:
		return config, nil
	case !clientcmd.IsEmptyConfig(err):
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	case o.kubeconfig != "":
		return nil, fmt.Errorf("the kubeconfig %s names no server: check its current-context", o.kubeconfig)
	case o.static:
		return &rest.Config{}, nil
	}
	return nil, errors.New("--export and --all-shards need a kubeconfig with a current context: give --kubeconfig FILE or set KUBECONFIG")
}

// resolver knows the identities on the command line. If they leave out the
// watched group, and there is a server to ask, it knows kcp's own as well.
func (o options) resolver(config *rest.Config) (*identity.Resolver, error) {
	var rules []identity.Rule
	for group, source := range o.identities {
		rules = append(rules, identity.Group(group, source))
	}
	if _, given := o.identities[o.resource.Group]; !given && config.Host != "" {
		rules = append(rules, identity.RootExports(nil))
	}
	resolver, err := identity.NewResolver(config, rules...)
	if err != nil && config.Host == "" {
		err = fmt.Errorf("%w; with no kubeconfig, give the whole hash", err)
	}
	return resolver, err
}
