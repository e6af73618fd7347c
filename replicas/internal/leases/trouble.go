package leases

import (
	"fmt"
	"maps"
	"time"

	"github.com/shardwatch/shardwatch/internal/leaf/printable"
)

// request is a kind of request for one Lease, or with no name for any.
type request struct{ verb, name string }

var watching = request{verb: "list and watch"}

type failure struct {
	err error
	at  time.Time
}

func (c *Client) note(r request, err error) {
	c.changeTroubles(func() {
		if delete(c.troubles, r); err != nil {
			c.troubles[r] = failure{fmt.Errorf("cannot %s Leases in namespace %q: %w", r.verb, c.namespace, printable.Error(err)), time.Now()}
		}
	})
}

// forget is for a Lease that works, or that is no longer used.
func (c *Client) forget(name string) {
	c.changeTroubles(func() { maps.DeleteFunc(c.troubles, func(r request, _ failure) bool { return r.name == name }) })
}

func (c *Client) changeTroubles(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := len(c.troubles)
	if change(); len(c.troubles) != before {
		c.Changed.Send()
	}
}

// Trouble returns the failure of a kind of request that has not worked since. One that
// has not been tried for two durations is no longer needed, and does not count.
func (c *Client) Trouble() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.troubles, func(_ request, t failure) bool { return time.Since(t.at) >= 2*c.Duration })
	for _, verb := range []string{"get", "create", "update", watching.verb, "delete"} {
		for r, t := range c.troubles {
			if r.verb == verb {
				return t.err
			}
		}
	}
	return nil
}
