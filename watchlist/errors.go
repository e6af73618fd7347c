package watchlist

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/internal/codec/wire"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
)

var (
	// ErrUnserved is in the cause of the state [Unserved].
	ErrUnserved = errors.New("the resource is not served")
	// ErrTooLarge is in the cause when an object is over [Limits.MaxObjectBytes],
	// or nested more than 9,990 levels deep.
	ErrTooLarge = wire.ErrTooLarge
)

// Phase is what a stream was doing when it met an [Error].
type Phase string

const (
	// PhaseWatchList is a snapshot by streaming watch.
	PhaseWatchList Phase = "watchlist"
	// PhaseList is a snapshot by LIST.
	PhaseList Phase = "list"
	// PhaseWatch is following changes.
	PhaseWatch Phase = "watch"
	// PhaseProbe is the one-item LIST that asks whether the resource is served.
	PhaseProbe Phase = "probe"
	// PhaseDecode is decoding one object.
	PhaseDecode Phase = "decode"
	// PhaseConnect is preparing to reach an endpoint, before any request.
	PhaseConnect Phase = "connect"
)

// Error says where and when something failed. It unwraps to the cause, so
// apimachinery's IsForbidden and the like work on it.
type Error struct {
	// Shard is the endpoint's name in an informer, and otherwise its host.
	Shard    string
	Resource schema.GroupVersionResource
	Phase    Phase
	Err      error
}

// Error returns one line, with control characters escaped.
func (e *Error) Error() string {
	resource := strings.TrimSuffix(e.Resource.Resource+"."+e.Resource.Version+"."+e.Resource.Group, ".")
	return printable.String(fmt.Sprintf("shard %s: %s %s: %v", e.Shard, e.Phase, resource, e.Err))
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }
