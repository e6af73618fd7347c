package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
)

// selection is kubectl's flags that choose among the objects of a resource.
type selection struct {
	namespace      string
	allNamespaces  bool
	labels, fields string
}

func (s *selection) addTo(cmd *cobra.Command, defaultNamespace string) {
	set := cmd.Flags()
	set.StringVarP(&s.namespace, "namespace", "n", "", "only this `NAMESPACE` of each workspace; the default is "+defaultNamespace)
	set.BoolVarP(&s.allNamespaces, "all-namespaces", "A", false, "all namespaces, even with --namespace")
	set.StringVarP(&s.labels, "selector", "l", "", "only objects whose labels match this `SELECTOR`, as in tier=gold,!test")
	set.StringVar(&s.fields, "field-selector", "", "only objects whose fields match this `SELECTOR`, as in metadata.name=gear")
}

// parse leaves the namespace empty if it is not given, or if all are wanted.
func (s selection) parse() (selection, error) {
	s.namespace, s.fields = strings.ToLower(strings.TrimSpace(s.namespace)), strings.TrimSpace(s.fields)
	if s.allNamespaces {
		s.namespace = ""
	}
	if s.namespace != "" && len(validation.IsDNS1123Label(s.namespace)) > 0 {
		return s, fmt.Errorf("--namespace %q is not the name of a namespace; for all of them, give -A", s.namespace)
	}
	if _, err := labels.Parse(s.labels); err != nil {
		return s, fmt.Errorf("--selector %q: %w", s.labels, err)
	}
	if _, err := fields.ParseSelector(s.fields); err != nil {
		return s, fmt.Errorf("--field-selector %q: %w", s.fields, err)
	}
	return s, nil
}
