// Shardwatch shows what a kcp controller sees, and finds out why it sees nothing.
//
//	shardwatch doctor --export root:provider:widgets
//	shardwatch watch --export root:provider:widgets --resource widgets
//	shardwatch fake
//
// Run it with --help for the flags. docs/command.md describes the output and the exit codes.
package main

import (
	"os"

	"github.com/shardwatch/shardwatch/internal/cli"
)

func main() { os.Exit(cli.Main(cli.ProgramOf(os.Args[0]), os.Args[1:])) }
