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

// An Option configures a [Pool]. [NewPool] reports what is wrong with one.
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

// WithProjection reads source in place of projected, as [Projection] does. Give
// it once for each projected resource. A source cannot itself be projected.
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

// WithCAFile verifies every host but the base's against the first of files
// that is not "". Pass the virtual workspaces' CA and then the root CA, as the
// flags give them. With none, the base's CA is used, or for a loopback config,
// whose CA fits nothing else, the system's.
func WithCAFile(files ...string) Option {
	return func(o *options) error {
		o.caFile = cmp.Or(files...)
		return nil
	}
}

// WithClientCertificate presents this certificate, in place of the base's
// credentials, to every host but the base's. A loopback config needs it: its
// token stays on its own listener, so elsewhere it is anonymous. The files are
// read again when they change.
func WithClientCertificate(certFile, keyFile string) Option {
	return func(o *options) error {
		if certFile == "" || keyFile == "" {
			return errors.New("a client certificate needs both a certificate file and a key file")
		}
		o.certificate = &rest.Config{TLSClientConfig: rest.TLSClientConfig{CertFile: certFile, KeyFile: keyFile}}
		return nil
	}
}

// WithExtraHosts lets endpoints and redirects be on these hosts, as well as on
// those that are allowed by default. Each is "host" for any port or "host:port",
// and may start with "*." for all names below a domain.
//
// By default a host must be in the domain of the base's host, or have a
// certificate from a private CA of the config, or be in a [WithOverride].
func WithExtraHosts(hosts ...string) Option {
	return func(o *options) error { return o.extra.addAll(hosts) }
}

// WithAllowedHosts allows these hosts in place of the default ones and those of
// [WithExtraHosts], and takes the same forms. The base's host, and the URL that an
// [Override] sets, are always allowed.
func WithAllowedHosts(hosts ...string) Option {
	return func(o *options) error {
		if o.allowed == nil {
			o.allowed = hostList{}
		}
		return o.allowed.addAll(hosts)
	}
}

// WithOverride changes how URLs that start with prefix are reached. The prefix
// is an endpoint's URL as its source gives it, or the start of one up to a
// slash, such as "https://shard-1:6443". Only the longest matching prefix
// applies. It also applies to redirects and to the base's own URL. It
// cannot be for one workspace alone, so a prefix that names one is refused.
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
