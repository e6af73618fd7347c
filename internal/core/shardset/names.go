package shardset

import (
	"fmt"
	"strings"

	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
)

// nameEndpoints cleans URLs, drops those given twice, and names the unnamed. A
// URL that does not parse stays, for its shard to report.
func nameEndpoints(endpoints []shards.Endpoint, known map[string]*Shard) (map[string]shards.Endpoint, error) {
	named := make(map[string]shards.Endpoint, len(endpoints))
	seen := map[string]bool{}
	var unnamed []shards.Endpoint
	for _, e := range endpoints {
		e.URL, e.Name = kcpurl.NormalizeEndpoint(e.URL), strings.TrimSpace(e.Name)
		if e.Name == "" {
			unnamed = append(unnamed, e)
			continue
		}
		if other, taken := named[e.Name]; taken && other != e {
			return nil, fmt.Errorf("two endpoints are named %q", e.Name)
		}
		if changesScope(known[e.Name], e.URL) {
			return nil, fmt.Errorf("the endpoint %q is now for other workspaces than before: give it another name", e.Name)
		}
		named[e.Name], seen[e.URL] = e, true
	}

	// A URL keeps the name it has, whatever else comes or goes on its host.
	names := map[string]string{}
	for name, s := range known {
		names[s.Link().URL] = name
	}
	for _, keepers := range []bool{true, false} {
		for _, e := range unnamed {
			name, keeps := names[e.URL]
			if seen[e.URL] || keeps != keepers {
				continue
			}
			long := strings.TrimPrefix(strings.TrimPrefix(kcpurl.Redact(e.URL), "https://"), "http://")
			short, _, _ := strings.Cut(long, "/services/")
			for _, e.Name = range []string{name, short, long, fmt.Sprintf("%s#%d", long, len(named))} {
				if _, taken := named[e.Name]; !taken && e.Name != "" && !changesScope(known[e.Name], e.URL) {
					break
				}
			}
			named[e.Name], seen[e.URL] = e, true
		}
	}
	return named, nil
}

// changesScope reports whether a URL is for other workspaces than the shard's current one. What was read from the shard would
// say nothing about those. The shard may be nil.
func changesScope(shard *Shard, url string) bool {
	if shard == nil {
		return false
	}
	_, scope, _ := kcpurl.Endpoint(url)
	return scope != shard.Link().scope
}
