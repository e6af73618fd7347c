package fake

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// FaultOption limits or adjusts a fault. If an option does not apply to its fault, the test fails.
type FaultOption func(*faultOptions)

type faultOptions struct {
	given      []string
	resources  []schema.GroupVersionResource
	verbs      []string
	times      int
	retryAfter time.Duration
}

const (
	optionVerbs      = "Verbs"
	optionTimes      = "Times"
	optionRetryAfter = "RetryAfter"
)

// Only limits a fault to a resource, in all its versions. Give it several times for several resources. Every fault that takes
// options accepts this one.
func Only(resource schema.GroupVersionResource) FaultOption {
	return func(o *faultOptions) { o.resources = append(o.resources, resource) }
}

// Verbs limits a lasting fault to requests with these values of [Request.Verb].
func Verbs(verbs ...string) FaultOption {
	return func(o *faultOptions) { o.given, o.verbs = append(o.given, optionVerbs), append(o.verbs, verbs...) }
}

// Times ends a lasting fault after it has affected n requests.
func Times(n int) FaultOption {
	return func(o *faultOptions) { o.given, o.times = append(o.given, optionTimes), n }
}

// RetryAfter makes [Shard.Fail] and [Shard.SendError] ask the client to wait for
// d, rounded up to seconds.
func RetryAfter(d time.Duration) FaultOption {
	return func(o *faultOptions) { o.given, o.retryAfter = append(o.given, optionRetryAfter), d }
}

// newFaultOptions runs the options, which are user code to the lock.
func newFaultOptions(opts []FaultOption) *faultOptions {
	o := &faultOptions{times: math.MaxInt}
	for _, opt := range opts {
		if opt != nil {
			opt(o)
		}
	}
	return o
}

// validate refuses what would leave a test without the fault it asked for.
func (o *faultOptions) validate(k *KCP, allowed ...string) error {
	for _, name := range o.given {
		if !slices.Contains(allowed, name) {
			return fmt.Errorf("the option %s does not apply", name)
		}
	}
	for _, resource := range o.resources {
		if _, err := k.knownAPI(resource); err != nil {
			return err
		}
	}
	for _, verb := range o.verbs {
		if !slices.Contains(allVerbs, verb) {
			return fmt.Errorf("%q is not a verb", verb)
		}
	}
	if o.times < 1 {
		return errors.New("the option Times needs at least 1")
	}
	if o.retryAfter < 0 {
		return errors.New("the option RetryAfter cannot be negative")
	}
	return nil
}

func (o *faultOptions) coversResource(gr schema.GroupResource) bool {
	return len(o.resources) == 0 || slices.ContainsFunc(o.resources, func(r schema.GroupVersionResource) bool { return r.GroupResource() == gr })
}

func (o *faultOptions) coversWatch(w *watcher) bool {
	return o.coversResource(w.view.api.groupResource())
}

func (o *faultOptions) coversRequest(req *request) bool {
	return o.coversResource(req.Resource.GroupResource()) && (len(o.verbs) == 0 || slices.Contains(o.verbs, req.Verb))
}

func (o *faultOptions) retryAfterSeconds() int32 {
	return int32(min(math.Ceil(o.retryAfter.Seconds()), math.MaxInt32))
}
