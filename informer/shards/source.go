package shards

import (
	"context"
	"errors"

	"k8s.io/client-go/rest"
)

// An Endpoint is one server to watch: a shard, a virtual workspace on a shard,
// or the cache server.
type Endpoint struct {
	// Name identifies the endpoint in statuses, logs and errors. If it is
	// empty, the factory names the endpoint after its host.
	Name string
	// URL is the endpoint's base URL. If it ends in /clusters/<workspace>, only that workspace
	// is watched there, and its deletes are not checked. An ending of /clusters/* is ignored.
	URL string
	// Priority decides whose object is shown when several endpoints hold one
	// key, in a system cluster or where deletes cannot be checked. The highest wins.
	// The default is 0. For any other workspace, the shards are asked which of them has it.
	Priority int
}

// A Source says which endpoints exist, and keeps saying so as they change.
type Source interface {
	// Validate reports what would keep the source from ever working with base.
	// It does no I/O.
	Validate(base *rest.Config) error

	// Run calls report, one call at a time, until ctx ends, and never after it
	// has returned. If it returns early, its last answer stands.
	//
	// report(endpoints, nil) is a whole answer, which may be empty, and replaces
	// the one before. The slice then belongs to the receiver. report(nil, err)
	// is a failure: the last answer stays in force, and the failure stays
	// visible until the next answer, so a source that recovers reports its
	// endpoints again even if they are the same.
	Run(ctx context.Context, base *rest.Config, report func([]Endpoint, error))
}

// Func is a [Source] that consists of its Run method.
type Func func(ctx context.Context, base *rest.Config, report func([]Endpoint, error))

// Validate refuses only a nil Func.
func (f Func) Validate(*rest.Config) error {
	if f == nil {
		return errors.New("the source's function is nil")
	}
	return nil
}

// Run calls f.
func (f Func) Run(ctx context.Context, base *rest.Config, report func([]Endpoint, error)) {
	if err := f.Validate(base); err != nil {
		report(nil, err)
		return
	}
	f(ctx, base, report)
}

var errNilConfig = errors.New("the base config is nil")
