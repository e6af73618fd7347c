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
	// URL is the endpoint's base URL. If it ends in /clusters/<workspace>, only that workspace is watched there, and its
	// deletes are not checked. The suffix /clusters/* is ignored.
	URL string
	// Priority decides whose object the informer exposes when several endpoints have the same key. The highest wins, and the
	// default is 0. It applies only in a system cluster, and where deletes cannot be checked. For any other workspace, the
	// factory asks the shards which of them has it.
	Priority int
}

// A Source reports which endpoints exist, and reports again whenever they change.
type Source interface {
	// Validate returns an error if the source can never work with this rest.Config. It does no I/O.
	Validate(base *rest.Config) error

	// Run calls report until ctx ends. It must make one call at a time, and none after it has returned. If Run returns early,
	// the endpoints that it last reported stay in use.
	//
	// report(endpoints, nil) gives the complete list, which may be empty, and replaces the previous list. The slice then
	// belongs to the receiver.
	//
	// report(nil, err) reports a failure. The previous list stays in use, and the failure stays visible until the next list. So
	// a source that recovers must report its endpoints again, even if they are the same.
	Run(ctx context.Context, base *rest.Config, report func([]Endpoint, error))
}

// Func is a [Source] that consists of its Run method.
type Func func(ctx context.Context, base *rest.Config, report func([]Endpoint, error))

// Validate returns an error only for a nil Func.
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

var errNilConfig = errors.New("the config is nil")
