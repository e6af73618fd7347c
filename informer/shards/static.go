package shards

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
)

// Static is a fixed list of endpoints. Its Validate refuses a malformed URL,
// two endpoints with one name, and an http endpoint when the base is https.
// The base needs no Host.
func Static(endpoints ...Endpoint) Source {
	return static(slices.Clone(endpoints))
}

type static []Endpoint

func (s static) Validate(base *rest.Config) error {
	if base == nil {
		return errNilConfig
	}
	var baseURL string
	if strings.TrimSpace(base.Host) != "" {
		var err error
		if baseURL, err = kcpurl.Normalize(base.Host); err != nil {
			return fmt.Errorf("the base config's host: %w", err)
		}
	}
	named := map[string]bool{}
	for i, endpoint := range s {
		label := fmt.Sprintf("endpoint %d", i+1)
		if name := strings.TrimSpace(endpoint.Name); name != "" {
			if named[name] {
				return fmt.Errorf("two endpoints are named %q", name)
			}
			named[name], label = true, fmt.Sprintf("endpoint %q", name)
		}
		url, err := kcpurl.Normalize(endpoint.URL)
		if err == nil {
			err = kcpurl.CheckScheme(baseURL, url)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", label, err)
		}
	}
	return nil
}

func (s static) Run(_ context.Context, _ *rest.Config, report func([]Endpoint, error)) {
	report(slices.Clone(s), nil)
}
