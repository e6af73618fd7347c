// Kubectl-shardwatch is the command shardwatch, under the name by which kubectl finds a plugin.
//
//	kubectl shardwatch doctor --export root:provider:widgets
package main

import (
	"os"

	"github.com/shardwatch/shardwatch/internal/cli"
)

func main() {
	program := cli.ProgramOf(os.Args[0])
	if program == cli.Shardwatch {
		program = cli.Plugin
	}
	os.Exit(cli.Main(program, os.Args[1:]))
}
