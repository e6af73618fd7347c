package target

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
)

// Login is the server and the user.
type Login struct {
	Config *rest.Config
	// Context is the kubeconfig's, if there is one.
	Context string
	// Lacks is why a kubeconfig that was meant to be used is not. It is set only for fixed
	// shards, which can do without.
	Lacks error
}

// rules calls missing if none of the files exists.
func (f *Flags) rules(missing func(error)) *clientcmd.ClientConfigLoadingRules {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.Warner = f.kubeconfig, missing
	return rules
}

// Contexts returns the names of the kubeconfig's contexts.
func (f *Flags) Contexts() []string {
	loaded, err := f.rules(func(error) {}).Load()
	if err != nil {
		return nil
	}
	return slices.Sorted(maps.Keys(loaded.Contexts))
}

// Login finds the kubeconfig as kubectl does. Its errors show no credentials.
func (t *Target) Login() (Login, error) {
	f := t.flags
	if name := cmp.Or(f.kubeconfig, os.Getenv(clientcmd.RecommendedConfigPathEnvVar)); isContent(name) {
		return Login{}, errors.New("--kubeconfig and KUBECONFIG take the name of a file, and this looks like its content")
	}
	token := &f.overrides.AuthInfo.Token
	*token = strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(*token), "Bearer "))
	server := &f.overrides.ClusterInfo.Server
	if *server = strings.TrimSpace(*server); *server != "" && !strings.Contains(*server, "://") {
		*server = "https://" + *server // Otherwise clientcmd leaves out the CA and the user.
	}
	if strings.ContainsAny(*server, "?#") { // clientcmd would make it a part of the path, and it can hold a token.
		return Login{}, fmt.Errorf("--server %q must have no query or fragment", kcpurl.Redact(*server))
	}
	login, err := t.load()
	if err != nil {
		err = errors.New(userInURL.ReplaceAllString(err.Error(), "...@"))
	}
	return login, err
}

// userInURL matches "user:password@", as client-go's errors quote URLs whole.
var userInURL = regexp.MustCompile(`[^\s"/:]*:[^\s"/][^\s"]*@`)

// quotedValue matches from the first quote to the last, or to the end of a value that Go has printed.
var quotedValue = regexp.MustCompile("(?s)['`].*['`]|\\S*interface.*")

// withoutYAMLValues is for an error of the parser, which quotes the file. A token that starts with * reads as an alias, for example.
func withoutYAMLValues(err error) string {
	before, cause, isYAML := strings.Cut(err.Error(), "yaml: ")
	if !isYAML {
		return before
	}
	return before + "yaml: " + quotedValue.ReplaceAllString(cause, "(a value that is not shown)")
}

// isContent reports whether a list of file names is rather YAML, JSON or base64.
func isContent(names string) bool {
	names = strings.TrimSpace(names)
	return strings.Contains(names, "\n") || strings.Contains(names, "apiVersion") || slices.ContainsFunc(filepath.SplitList(names), func(name string) bool {
		_, err := os.Stat(name)
		return err != nil && len(name) > 255
	})
}

func (t *Target) load() (Login, error) {
	f := t.flags
	var lacks error
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(f.rules(func(error) {
		lacks = fmt.Errorf("KUBECONFIG is %q, and there is no such file", os.Getenv(clientcmd.RecommendedConfigPathEnvVar))
	}), &f.overrides)
	loaded, err := loader.RawConfig()
	if err != nil {
		return Login{}, fmt.Errorf("reading the kubeconfig: %s", withoutYAMLValues(err))
	}
	context, choices := cmp.Or(f.overrides.CurrentContext, loaded.CurrentContext), strings.Join(slices.Sorted(maps.Keys(loaded.Contexts)), ", ")
	switch {
	case lacks != nil:
	case context != "" && loaded.Contexts[context] == nil:
		return Login{}, fmt.Errorf("the kubeconfig has no context %q; it has %s", context, cmp.Or(choices, "none"))
	case context == "" && choices != "" && f.overrides.Context.Cluster == "":
		lacks = fmt.Errorf("the kubeconfig has no current-context: give --context with one of %s", choices)
	}
	byFlags := f.overrides.ClusterInfo.Server != "" && (f.overrides.AuthInfo.Token != "" || f.overrides.AuthInfo.ClientCertificate != "" || f.overrides.Context.AuthInfo != "")
	if byFlags {
		lacks = nil
	}
	if lacks != nil && !t.IsStatic() {
		return Login{}, lacks
	}

	config, err := loader.ClientConfig()
	switch {
	case err == nil:
		return Login{config, context, lacks}, nil
	case !clientcmd.IsEmptyConfig(err) && (context != "" || f.overrides.ClusterInfo.Server != "" || f.overrides.Context.Cluster != ""):
		return Login{}, fmt.Errorf("reading the kubeconfig: %w", err)
	case f.kubeconfig != "":
		return Login{}, cmp.Or(lacks, fmt.Errorf("the kubeconfig %s names no server: check its current-context", f.kubeconfig))
	case !t.IsStatic():
		return Login{}, errors.New("--export and --all-shards need a kubeconfig with a current context: give --kubeconfig FILE or set KUBECONFIG")
	}
	// clientcmd takes the other flags into account only if there is a server.
	overrides := f.overrides
	overrides.ClusterInfo.Server = "https://shardwatch.invalid"
	if config, err = clientcmd.NewDefaultClientConfig(loaded, &overrides).ClientConfig(); err != nil {
		return Login{}, err
	}
	config.Host = ""
	return Login{Config: config, Lacks: lacks}, nil
}
