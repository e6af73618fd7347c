package identity

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
	"github.com/shardwatch/shardwatch/internal/net/transport"
)

var errNoResponse = errors.New("no response")

// A lookup is a Source tied to a server.
type lookup struct {
	source Source
	config rest.Config // Host is the workspace's URL
}

func newLookup(source Source, config *rest.Config) (lookup, error) {
	if source.read == nil {
		return lookup{}, errors.New("the source is empty")
	}
	if source.config != nil {
		config = source.config
	}
	host, err := kcpurl.Workspace(config.Host, source.workspace)
	if err != nil {
		return lookup{}, fmt.Errorf("%s: %w", source.object, err)
	}
	l := lookup{source: source, config: *config}
	l.config.Host = host
	// Lookups have a pace and a deadline of their own.
	l.config.RateLimiter, l.config.Timeout = nil, 0
	return l, nil
}

func (l *lookup) String() string {
	return l.source.object + " at " + l.config.Host
}

// run asks once.
func (l *lookup) run(ctx context.Context, key schema.GroupResource, timeout time.Duration) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("%w in %s", errNoResponse, timeout))
	defer cancel()

	body, err := l.get(ctx)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err // The lookup names the URL itself.
	}
	switch {
	case apierrors.IsNotFound(err):
		// Not wrapped: the request that waits for this hash must not seem to
		// have got a 404 itself, which would mean "no such objects".
		return "", fmt.Errorf("%s: not found (%s)", l, err.Error())
	case err != nil && ctx.Err() != nil && !errors.Is(err, context.Cause(ctx)):
		return "", fmt.Errorf("%s: %w", l, context.Cause(ctx))
	case err != nil:
		return "", fmt.Errorf("%s: %w", l, err)
	}
	hash, err := l.source.read(body, key)
	if err != nil {
		return "", fmt.Errorf("%s: %w", l, err)
	}
	return hash, nil
}

// get reads the object over connections that end with ctx. Lookups are rare,
// and keeping nothing between them spares the Resolver a Close method.
func (l *lookup) get(ctx context.Context) ([]byte, error) {
	config := l.config
	// Given file names, client-go would start a goroutine to watch them.
	if err := rest.LoadTLSFiles(&config); err != nil {
		return nil, err
	}
	dial := config.Dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	config.Dial = func(_ context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err == nil {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
		return conn, err
	}
	next, err := transport.For(&config)
	if err != nil {
		return nil, err
	}
	client, err := rest.UnversionedRESTClientForConfigAndClient(
		dynamic.ConfigFor(&rest.Config{
			Host:                      config.Host,
			WarningHandler:            config.WarningHandler,
			WarningHandlerWithContext: config.WarningHandlerWithContext,
		}),
		&http.Client{Transport: transport.Redirects{Next: next}})
	if err != nil {
		return nil, err
	}
	result := client.Get().AbsPath(l.source.path).SetHeader("Accept", "application/json").MaxRetries(0).Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	return result.Raw()
}
