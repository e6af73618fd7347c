// Package manual has the tests of the docs and of the files that users copy.
package manual
