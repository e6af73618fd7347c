package roundtripper

import (
	"cmp"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/shardwatch/shardwatch/identity"
)

// An Option configures a [Pool]. If an option is not valid, [NewPool] returns the error.
type Option func(*options) error

type options struct {
	resolver    *identity.Resolver
	projections []projection
	overrides   []*override
	allowed     hostList // nil without WithAllowedHosts
	extra       hostList
	caFile      string
	certificate *rest.Config
}

type projection struct {
	projected, source schema.GroupVersionResource
	wrap              transport.WrapperFunc
}

// WithIdentities adds identity hashes as [Identities] does. By default no
// request gets one.
func WithIdentities(resolver *identity.Resolver) Option {
	return func(o *options) error {
		if resolver == nil {
			return errors.New("the identity resolver is nil")
		}
		o.resolver = resolver
		return nil
	}
}

// WithProjection reads source instead of projected, as [Projection] does. Give it once for each projected resource. A source
// cannot itself be projected.
func WithProjection(projected, source schema.GroupVersionResource) Option {
	return func(o *options) error {
		wrap, err := Projection(projected, source)
		if err != nil {
			return err
		}
		for _, other := range o.projections {
			if other.projected == projected {
				return fmt.Errorf("projection: %s has two sources", projected.GroupResource())
			}
			if other.projected == source || other.source == projected {
				return fmt.Errorf("projection: those of %s and %s form a chain", projected.GroupResource(), other.projected.GroupResource())
			}
		}
		o.projections = append(o.projections, projection{projected, source, wrap})
		return nil
	}
}

// WithCAFile sets the CA for every host except that of the pool's rest.Config. It uses the first of files that is not "". So
// you can pass the values of your flags as they are: first the virtual workspaces' CA, and then the root CA.
//
// With no file, the CA of the rest.Config is used. For a loopback config, whose CA is valid for no other host, the system's CAs
// are used.
func WithCAFile(files ...string) Option {
	return func(o *options) error {
		o.caFile = cmp.Or(files...)
		return nil
	}
}

// WithClientCertificate presents this certificate instead of the credentials of the pool's rest.Config, to every host except
// that config's own. A loopback config needs this option. Its token is sent only to its own listener, so it would be anonymous
// on other hosts. The files are read again when they change.
func WithClientCertificate(certFile, keyFile string) Option {
	return func(o *options) error {
		if certFile == "" || keyFile == "" {
			return errors.New("a client certificate needs both a certificate file and a key file")
		}
		o.certificate = &rest.Config{TLSClientConfig: rest.TLSClientConfig{CertFile: certFile, KeyFile: keyFile}}
		return nil
	}
}

// WithExtraHosts allows endpoints and redirects on these hosts, in addition to the hosts that are allowed by default. Each is
// "host" for any port, or "host:port". It may start with "*." to allow all names below a domain.
//
// By default, a host is allowed if it is in the same domain as the host of the pool's rest.Config, has a certificate from a
// private CA of that config, or is named in a [WithOverride].
func WithExtraHosts(hosts ...string) Option {
	return func(o *options) error { return o.extra.addAll(hosts) }
}

// WithAllowedHosts allows these hosts instead of the default ones and those of [WithExtraHosts]. It takes the same forms as
// that option. The host of the pool's rest.Config, and the URL that an [Override] sets, are always allowed.
func WithAllowedHosts(hosts ...string) Option {
	return func(o *options) error {
		if o.allowed == nil {
			o.allowed = hostList{}
		}
		return o.allowed.addAll(hosts)
	}
}

// WithOverride changes how the pool connects to URLs that start with prefix. The prefix is an endpoint's URL as its source
// gives it, or the start of that URL up to a slash, such as "https://shard-1:6443". Only the longest matching prefix applies.
//
// An override also applies to redirects, and to the URL of the pool's rest.Config. It cannot apply to only one workspace, so a
// prefix that names a workspace is an error.
func WithOverride(prefix string, override Override) Option {
	return func(o *options) error {
		parsed, err := newOverride(prefix, override)
		if err != nil {
			return fmt.Errorf("override: %w", err)
		}
		for _, other := range o.overrides {
			if other.prefix.String() == parsed.prefix.String() {
				return fmt.Errorf("override: there are two for %s", parsed.prefix)
			}
		}
		o.overrides = append(o.overrides, parsed)
		return nil
	}
}
