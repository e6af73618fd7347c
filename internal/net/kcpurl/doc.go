// Package kcpurl knows the shape of kcp's URLs.
//
// A base URL names a server and an optional path prefix, and has no
// /clusters/... ending. [Normalize] and [Split] make one from what people
// type; two spellings of one base URL come out equal, and a clean one comes
// out unchanged. Their errors never repeat a password or a query.
//
// [ParseRequest] takes a request's path apart, and [Request.String] puts it
// together again with nothing changed but the fields that were set.
//
// [CheckName], [CheckCluster] and [CheckResource] refuse whatever would turn a
// path into another path when it is put in one.
package kcpurl
