// Package roundtripper makes HTTP requests reach the right kcp server, under the
// right path, with the right credentials and no others.
//
// [Identities] and [Projection] rewrite paths, and wrap any rest.Config. A
// [Pool] turns your rest.Config into a [Conn] for each endpoint, and
// [Pool.Routed] into one config that picks the Conn by logical cluster. Below,
// "your config" is the one that you gave to the pool.
//
// # An endpoint's config
//
// It is your config, with its Transport, Dial, Proxy, wrappers, exec and
// auth providers. On a host and port other than your config's:
//
//   - The TLS server name is dropped, so the certificate is checked against the
//     endpoint's own name. If your config has no Host, the name is kept.
//   - A loopback config, which is one with the server name
//     apiserver-loopback-client, also loses its CA and its token. A request that
//     carries that token by any other means fails before it is sent.
//   - [WithCAFile] and [WithClientCertificate] apply.
//
// Last, on any host, comes the longest matching [WithOverride]. With an exec plugin that gives certificates,
// your config's WrapTransport is called again for each new certificate.
//
// # Identity hashes
//
// A request gets ":" and the hash after its resource if it is for /clusters/* on a shard or on the cache server, and
// a rule covers the resource. Any other URL with /services/ in it is taken for a virtual workspace, and gets none. A
// shard responds with the same 404 to a missing hash, a wrong one, and an export that no workspace there binds.
//
// Asked for metadata alone, a shard ignores the hash and sends the objects of every export. So with a rule, a
// metadata-only informer receives whole objects, and keeps their metadata.
//
// # Hosts
//
// Whoever can write an endpoint slice chooses the URLs, so credentials do not go
// to just any host. It must be in the domain of your config's host, as
// shard-1.example.com is for kcp.example.com. Or it must have a certificate from a
// private CA: one that the config names, and that the system does not trust.
// [WithExtraHosts] allows more, and [WithAllowedHosts] allows only a list. If your
// config uses https, nothing is sent over http.
//
// A domain is the part of a name that someone has registered, by the Public Suffix List. Anyone can get a name under
// amazonaws.com, azure.com, cluster.local, nip.io, sslip.io and traefik.me, so there each host is a domain of its own.
// So is each IP address, but all loopback addresses are one. A public CA looks private in an image that has no system
// CAs, so use WithAllowedHosts there. A config with no Host reads no slice, and so allows every host.
//
// # Redirects
//
// A GET or HEAD follows up to ten redirects, each to your config's host, an open endpoint's
// host or an allowed host, and never from https to http. The target gets the TLS
// settings and credentials that it would get as an endpoint. Any other redirect,
// and every redirect of a write, is an error that names the target, and nothing
// is sent there.
//
// # Exec plugins
//
// Endpoints share one run of a plugin. After a 401 it is run again, at most every
// ten seconds for one endpoint, and only that endpoint waits for it. The others keep
// their connections, and their client certificate until a request fails or the
// certificate expires. A request that waits for a plugin ends with its context.
//
// # Closing
//
// Each Conn has its own connections, so one endpoint's failure does not affect
// another, and [Conn.Close] leaves none open. Requests that find no connection
// share one dial.
//
// # Responses
//
// No error holds a token or a key, nor the password or query of an endpoint's or a
// redirect's URL. If a refusal or a warning quotes the request's credentials, they are
// overwritten with stars. A Retry-After of more than a minute counts as a minute.
//
// # Not promised
//
//   - If your config has a Transport, that is used for every host as it is. TLS
//     settings and credentials inside it cannot be taken away or replaced.
//   - For a client certificate given as files, client-go runs goroutines that
//     watch them. Those end at the first garbage collection after Close.
//   - client-go cannot stop an exec plugin that hangs. Its process, and one
//     goroutine, outlast Close.
//   - Requests that upgrade the connection, such as exec and port-forward, are
//     not supported.
package roundtripper
