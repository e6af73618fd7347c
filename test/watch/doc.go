// Package watch runs "shardwatch watch" against three real API servers.
package watch
