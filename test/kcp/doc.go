// Package kcp tests shardwatch on a running kcp with three shards.
//
// SHARDWATCH_KCP_KUBECONFIG names its admin's kubeconfig, and
// SHARDWATCH_KCP_SHARD_KUBECONFIG one whose user is in system:masters on the
// shards. A test that lacks what it needs is skipped, and says so. Each makes
// its own workspaces below root and removes them.
package kcp
