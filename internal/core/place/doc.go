// Package place knows where each workspace is.
//
// kcp moves a workspace in a fixed order: the origin refuses its requests, the destination copies
// it, the origin deletes it, and only then does the destination serve it. So at most one shard
// serves a workspace, and some shard always stores its marker. That is its APIBinding on an
// export's virtual workspace, and its LogicalCluster on a shard itself.
//
// Each workspace has a [State], which only step changes. step has no lock, clock or I/O. The
// [Directory] gives it its inputs, which come from three places:
//
//   - The watch of markers on each shard.
//   - Asking a shard for one workspace's marker. An answer proves that the workspace was not moving.
//   - A census, which waits until every shard's watch of markers has reached the present.
//
// A request that fails is never evidence. It is only sent again.
//
// Informers then decide what to show by [State.Shows], [State.Judge] and [State.Settle].
package place
