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

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
	"github.com/shardwatch/shardwatch/roundtripper"
)

// Login is the server and the user.
type Login struct {
	Config *rest.Config
	// Context is the kubeconfig's, if there is one.
	Context string
	// Namespace is the context's, or "default".
	Namespace string
	// Lacks is why a kubeconfig that was meant to be used is not. It is set only for fixed
	// shards, which can do without.
	Lacks error
	// BadToken is set if the kubeconfig's token ends in a newline. shardwatch ignores that, but client-go does not.
	BadToken error
	// TokenWithCertificate says that --token is sent along with a client certificate. A server that accepts the certificate ignores the token.
	TokenWithCertificate bool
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

// ReadKubeconfig returns the config of a file's current context, with the errors of [Target.Login].
func ReadKubeconfig(file string) (*rest.Config, error) {
	login, err := (&Target{flags: &Flags{kubeconfig: file}}).Login()
	if err != nil {
		return nil, err
	}
	pool, err := roundtripper.NewPool(login.Config)
	if err != nil {
		return nil, err
	}
	return pool.Base(), nil // It is in use until the command ends.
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
	context, choices := cmp.Or(f.overrides.CurrentContext, loaded.CurrentContext), namesIn(loaded.Contexts)
	switch {
	case lacks != nil:
	case context != "" && loaded.Contexts[context] == nil:
		return Login{}, fmt.Errorf("the kubeconfig has no context %q; it has %s", context, cmp.Or(choices, "none"))
	case context == "" && choices != "" && f.overrides.Context.Cluster == "":
		lacks = fmt.Errorf("the kubeconfig has no current-context: give --context with one of %s", choices)
	case context != "":
		if err := f.checkContext(loaded, context); err != nil {
			return Login{}, err
		}
	}
	byFlags := f.overrides.ClusterInfo.Server != "" && (f.overrides.AuthInfo.Token != "" || f.overrides.AuthInfo.ClientCertificate != "" || f.overrides.Context.AuthInfo != "")
	if byFlags {
		lacks = nil
	}
	if lacks != nil && !t.IsStatic() {
		return Login{}, lacks
	}

	config, err := loader.ClientConfig()
	if err == nil && f.overrides.AuthInfo.Token != "" {
		config.BearerTokenFile = "" // client-go would send the file's token instead.
	}
	switch {
	case err == nil && config.BearerTokenFile != "" && strings.TrimSpace(config.BearerToken) == "":
		return Login{}, fmt.Errorf("the kubeconfig's token file %s is empty", config.BearerTokenFile)
	case err == nil:
		namespace := metav1.NamespaceDefault
		if current := loaded.Contexts[context]; current != nil {
			namespace = cmp.Or(current.Namespace, namespace)
		}
		hasCertificate := config.CertFile != "" || len(config.CertData) > 0
		overruled := hasCertificate && f.overrides.AuthInfo.Token != ""
		return Login{config, context, namespace, lacks, checkToken(config), overruled}, nil
	case !clientcmd.IsEmptyConfig(err) && (context != "" || f.overrides.ClusterInfo.Server != "" || f.overrides.Context.Cluster != ""):
		return Login{}, fmt.Errorf("reading the kubeconfig: %w", err)
	case f.kubeconfig != "":
		return Login{}, cmp.Or(lacks, fmt.Errorf("the kubeconfig %s names no server: check its current-context", f.kubeconfig))
	case !t.IsStatic():
		return Login{}, errors.New("this needs a kubeconfig with a current context: give --kubeconfig FILE or set KUBECONFIG")
	}
	// clientcmd takes the other flags into account only if there is a server.
	overrides := f.overrides
	overrides.ClusterInfo.Server = "https://shardwatch.invalid"
	if config, err = clientcmd.NewDefaultClientConfig(loaded, &overrides).ClientConfig(); err != nil {
		return Login{}, err
	}
	config.Host = ""
	return Login{Config: config, Namespace: metav1.NamespaceDefault, Lacks: lacks}, nil
}

func namesIn[T any](entries map[string]T) string {
	return strings.Join(slices.Sorted(maps.Keys(entries)), ", ")
}

// checkContext finds a misspelt cluster or user. clientcmd would go on with no server or no credentials.
func (f *Flags) checkContext(loaded clientcmdapi.Config, name string) error {
	context, flags := loaded.Contexts[name], f.overrides
	usesCluster := flags.Context.Cluster == "" && flags.ClusterInfo.Server == ""
	usesUser := flags.Context.AuthInfo == "" && flags.AuthInfo.Token == "" && flags.AuthInfo.ClientCertificate == ""
	const format = "the kubeconfig's context %q names the %s %q, which the kubeconfig does not have; it has %s"
	switch {
	case usesCluster && context.Cluster != "" && loaded.Clusters[context.Cluster] == nil:
		return fmt.Errorf(format, name, "cluster", context.Cluster, cmp.Or(namesIn(loaded.Clusters), "none"))
	case usesUser && context.AuthInfo != "" && loaded.AuthInfos[context.AuthInfo] == nil:
		return fmt.Errorf(format, name, "user", context.AuthInfo, cmp.Or(namesIn(loaded.AuthInfos), "none"))
	}
	return nil
}

// checkToken accepts a newline in a token file, which client-go removes.
func checkToken(config *rest.Config) error {
	if token := config.BearerToken; config.BearerTokenFile == "" && strings.TrimRight(token, " \t") != strings.TrimRight(token, " \t\r\n") {
		return errors.New("the kubeconfig's token ends in a newline, so kubectl and client-go cannot send it")
	}
	return nil
}
