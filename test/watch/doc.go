// Package watch runs the examples/watch binary against three real API servers.
package watch
