// Watch is "shardwatch watch" as a program of its own, with the same flags, output and
// exit codes. With no arguments it plays a short story on a fake kcp.
package main

import (
	"os"

	"github.com/shardwatch/shardwatch/internal/cli"
)

func main() { os.Exit(cli.Main(cli.Watch, os.Args[1:])) }
