package replicas

import (
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/share"
)

// Group is this process's membership among the replicas of one controller. Give it to one factory, with informer.WithReplicas.
// It runs for as long as that factory does.
type Group struct{ handle }

type handle = sealed.Value[share.Member]

// Option configures a [Group].
type Option func(*options)

type options struct {
	identity     string
	duration     time.Duration
	singleLeader bool
}

// WithIdentity sets the replica name, which appears in Leases, statuses and metrics. Give each replica a different name. The
// default, also for an empty name, is the hostname with a random suffix.
func WithIdentity(identity string) Option {
	return func(o *options) { o.identity = strings.TrimSpace(identity) }
}

// WithLeaseDuration sets how long the other replicas wait for a replica that has crashed, in whole seconds. The default is 15
// s. A replica renews its Lease at least every 2/15 of that time, and stops its work when two thirds of the time have passed
// without a renewal.
func WithLeaseDuration(d time.Duration) Option { return func(o *options) { o.duration = d } }

// WithSingleLeader selects classic leader election: the replica that holds the Lease with the group's name owns every
// workspace. client-go's own elector can take part in the same election. The replica needs only the verbs get, create and
// update on that Lease.
func WithSingleLeader() Option { return func(o *options) { o.singleLeader = true } }

// New returns the group with the given name, whose Leases are in the given namespace. The config's Host is a workspace, or any
// Kubernetes cluster. New checks its arguments and sends no request.
func New(config *rest.Config, namespace, name string, opts ...Option) (*Group, error) {
	o := options{duration: 15 * time.Second}
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	namespace, name = strings.TrimSpace(namespace), strings.TrimSpace(name)
	if o.identity == "" {
		host, err := os.Hostname()
		if err != nil {
			return nil, fmt.Errorf("no replica name is given, and the host has no name: %w", err)
		}
		o.identity = host + "_" + strings.ToLower(rand.Text()[:5])
	}
	if err := o.check(namespace, name); err != nil {
		return nil, err
	}
	client, err := newClient(config, namespace, o.duration)
	if err != nil {
		return nil, fmt.Errorf("the config for the Leases: %w", err)
	}
	base := newMember(client, name, o.identity)
	if o.singleLeader {
		return &Group{sealed.New[share.Member](newCandidate(base))}, nil
	}
	s, err := newSharer(base)
	if err != nil {
		return nil, err
	}
	return &Group{sealed.New[share.Member](s)}, nil
}

func (o options) check(namespace, name string) error {
	switch {
	case len(validation.IsDNS1123Label(namespace)) > 0:
		return fmt.Errorf("%q is not the name of a namespace, such as default", namespace)
	case len(validation.IsDNS1123Subdomain(name)) > 0:
		return fmt.Errorf(`the group's name %q must have only lower-case letters, digits, "-" and ".", as in widget-controller`, name)
	case len(name) > validation.LabelValueMaxLength && !o.singleLeader:
		return fmt.Errorf("the group's name %q is longer than %d characters, the most that a label can hold", name, validation.LabelValueMaxLength)
	case !utf8.ValidString(o.identity) || strings.ContainsFunc(o.identity, unicode.IsControl):
		return fmt.Errorf("the replica name %q is not plain text", o.identity)
	case o.duration < time.Second || o.duration%time.Second != 0 || o.duration > 24*time.Hour:
		return fmt.Errorf("the Lease's duration is %v: want whole seconds, from 1s to 24h", o.duration)
	}
	return nil
}
