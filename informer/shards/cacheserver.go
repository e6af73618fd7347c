package shards

import "strings"

// CacheServer returns a source for kcp's cache server at the given base URL. The source has one endpoint, named "cache". That
// server has a copy of what the shards replicate: APIExports, APIResourceSchemas, Shards, WorkspaceTypes and the objects of
// cached resources, among others.
//
// Give the factory a config with the cache server's own CA and credentials. From kcp v0.32, a cached resource needs its
// identity hash there, which informer.WithIdentities adds.
func CacheServer(url string) Source {
	base, _, _ := strings.Cut(strings.TrimSpace(url), "/services/cache")
	if base = strings.TrimRight(base, "/"); base != "" {
		base += "/services/cache/shards/*"
	}
	return Static(Endpoint{Name: "cache", URL: base})
}
