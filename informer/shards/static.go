package shards

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/leaf/sourcectx"
	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
)

// Static returns a source with a fixed list of endpoints. Its Validate rejects a malformed URL, two endpoints with the same
// name, and an http endpoint when the rest.Config uses https. The rest.Config needs no Host.
//
// A factory with this source allows the hosts of these endpoints, whatever their domain.
func Static(endpoints ...Endpoint) Source {
	var urls []string
	for _, endpoint := range endpoints {
		if url, err := kcpurl.Normalize(endpoint.URL); err == nil {
			urls = append(urls, url)
		}
	}
	return &static{sealed.New(sourcectx.Chosen(urls)), slices.Clone(endpoints)}
}

type static struct {
	chosen
	endpoints []Endpoint
}

type chosen = sealed.Value[sourcectx.Chosen]

func (s *static) Validate(base *rest.Config) error {
	if base == nil {
		return errNilConfig
	}
	var baseURL string
	if strings.TrimSpace(base.Host) != "" {
		var err error
		if baseURL, err = kcpurl.Normalize(base.Host); err != nil {
			return fmt.Errorf("the rest.Config's host: %w", err)
		}
	}
	named := map[string]bool{}
	for i, endpoint := range s.endpoints {
		label := fmt.Sprintf("endpoint %d", i+1)
		if name := strings.TrimSpace(endpoint.Name); name != "" {
			if named[name] {
				return fmt.Errorf("two endpoints are named %q", name)
			}
			named[name], label = true, fmt.Sprintf("endpoint %q", name)
		}
		url, _, err := kcpurl.Endpoint(endpoint.URL)
		if err == nil {
			err = kcpurl.CheckScheme(baseURL, url)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", label, err)
		}
	}
	return nil
}

func (s *static) Run(_ context.Context, _ *rest.Config, report func([]Endpoint, error)) {
	report(slices.Clone(s.endpoints), nil)
}
