// Package conformance keeps the fake honest: it sends the same requests to the
// fake and to real servers, and expects the same responses from all.
//
// The Kubernetes part runs on the fake, on a real API server and on a real kcp.
// The kcp part runs on the fake and on a real kcp. Package kcp says how the real
// one is named; without it, those runs are skipped.
package conformance
