// Package warnings passes on each Warning header of a server once. A stream sends
// the same request again and again, and so would repeat the same warning.
package warnings

import (
	"context"
	"fmt"
	"sync"

	"k8s.io/client-go/rest"
	"k8s.io/utils/lru"

	"github.com/shardwatch/shardwatch/internal/leaf/printable"
)

// remembered is how many different warnings are kept.
const remembered = 4096

// Once is a warning handler that drops repeats. It is safe for concurrent use.
type Once struct {
	handle func(ctx context.Context, code int, agent, text string)

	mu   sync.Mutex
	seen *lru.Cache
}

// For returns a Once in front of a config's handler. If the config has none,
// warnings go to the logger of the request's context.
func For(config *rest.Config) *Once {
	once := &Once{handle: rest.WarningLogger{}.HandleWarningHeaderWithContext, seen: lru.New(remembered)}
	if handler := config.WarningHandlerWithContext; handler != nil {
		once.handle = handler.HandleWarningHeaderWithContext
	} else if handler := config.WarningHandler; handler != nil {
		once.handle = func(_ context.Context, code int, agent, text string) { handler.HandleWarningHeader(code, agent, text) }
	}
	return once
}

// HandleWarningHeaderWithContext implements rest.WarningHandlerWithContext.
func (o *Once) HandleWarningHeaderWithContext(ctx context.Context, code int, agent, text string) {
	text = fmt.Sprintf("%.1000s", text)
	o.mu.Lock()
	_, repeated := o.seen.Get(text)
	o.seen.Add(text, nil)
	o.mu.Unlock()
	if !repeated {
		o.handle(ctx, code, agent, printable.String(text))
	}
}
