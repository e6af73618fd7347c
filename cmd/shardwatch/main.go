// Shardwatch shows what a kcp controller sees on every shard, and finds out why a tenant is not reconciled.
//
//	shardwatch doctor --export root:provider:widgets --workspace root:team
//	shardwatch get widgets -A --export root:provider:widgets
//	shardwatch workspaces --export root:provider:widgets
//	shardwatch watch widgets --export root:provider:widgets
//	shardwatch fake
//
// Run it with --help for the flags. docs/command.md describes the output.
//
// watch and fake exit with 0 when they are interrupted, and the others with 1. watch retries a shard that fails. Like
// other commands, it ends by SIGPIPE when the reader of its output has left. Colour and a clock appear only on a
// terminal, and NO_COLOR turns colour off. For completion of the kubectl plugin, put a link to it on your PATH,
// named kubectl_complete-shardwatch.
package main

import (
	"os"

	"github.com/shardwatch/shardwatch/internal/cli"
)

func main() { os.Exit(cli.Main(cli.ProgramOf(os.Args[0]), os.Args[1:])) }
