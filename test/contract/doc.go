// Package contract runs one suite of what handlers are promised on shardwatch's
// informer and on kcp's, both against one shard of the fake. Where the two
// differ, a test pins what each does and gives the reason.
package contract
