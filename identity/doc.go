// Package identity finds the identity hash of an APIExport.
//
// Two exports can define the same group and resource, so a wildcard request to
// a shard must say whose it means, as in /clusters/*/apis/g/v1/widgets:<hash>.
// Virtual workspaces need no hash. Package roundtripper adds it to requests;
// this package only finds it.
//
// A [Resolver] is made from rules. [Group] and [Resource] each tie resources to
// one of four sources:
//
//	FromExport     an APIExport's status
//	FromBinding    an APIBinding's bound resources
//	FromConfigMap  a shard's copy of the root exports' hashes
//	FromHash       as given
//
// [RootExports] is the rule for kcp's own APIs. A resource's rule wins over its
// group's, and logicalclusters never has an identity.
//
// # Lookups
//
//   - Construction does no I/O. A hash is looked up when it is first needed, or
//     by [Resolver.Resolve], and then remembered.
//   - All who wait for one rule's hash share one lookup. It goes on when one of
//     them gives up, and stops when the last does. Nobody waits for another
//     rule's hash.
//   - A lookup that fails, or gets no response in 10 s, is tried again after
//     250 ms, doubling to at most 5 s. An export that does not exist yet, or has
//     no hash yet, is such a failure. A rule with two servers gives each 5 s.
//   - A wait ends with the hash or with its context. The error then says what
//     was asked of which server, and what went wrong last.
//   - While nobody waits, a Resolver has no goroutine and no connection.
//   - A redirect to another host is a failure, and is not followed.
//
// # A hash that changes
//
// An export that is recreated with a new secret has a new hash, and requests
// with the old one get 404. [Resolver.Recheck] then looks again, and
// [Resolver.OnChange] tells the informers, which then take new snapshots.
//
// # Not promised
//
// Exports are not watched: a change goes unnoticed until a request gets a 404.
package identity
