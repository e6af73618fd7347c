package shards

import "strings"

// CacheServer is kcp's cache server, at its base URL. It is one endpoint, named "cache",
// with a copy of what the shards replicate: APIExports, APIResourceSchemas, Shards,
// WorkspaceTypes and the objects of cached resources, among others.
//
// Give the factory a config with the cache server's own CA and credentials. From kcp v0.32
// a cached resource needs its identity there, which informer.WithIdentities adds.
func CacheServer(url string) Source {
	base, _, _ := strings.Cut(strings.TrimSpace(url), "/services/cache")
	if base = strings.TrimRight(base, "/"); base != "" {
		base += "/services/cache/shards/*"
	}
	return Static(Endpoint{Name: "cache", URL: base})
}
