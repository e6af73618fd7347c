package replicas

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/share"
	"github.com/shardwatch/shardwatch/replicas/internal/leases"
)

// member is what both kinds of group have in common.
type member struct {
	client   *leases.Client
	names    names
	attached atomic.Bool
	status   atomic.Pointer[share.Status]

	// These are set by Run.
	host   share.Host
	log    klog.Logger
	logged trouble.Reason // the trouble that has been logged
}

func (m *member) Attach() error {
	if m.attached.Swap(true) {
		return errors.New("the group of replicas already belongs to a factory: make one for each, with a name of its own")
	}
	return nil
}

func (m *member) Status() share.Status {
	if status := m.status.Load(); status != nil {
		return *status
	}
	return share.Status{Identity: m.client.Self.Identity}
}

// loop calls step after each change, and once a period, until it returns false. The end
// of ctx is a change.
func (m *member) loop(ctx context.Context, step func() (goOn bool)) {
	ticker, ended := time.NewTicker(m.client.Period()), ctx.Done()
	defer ticker.Stop()
	for step() {
		select {
		case <-m.client.Changed:
		case <-m.host.Changed():
		case <-ticker.C:
		case <-ended:
			ended = nil
		}
	}
}

// trouble returns what keeps this replica from using the Leases, and logs when that
// begins and ends. own is the Lease that would show a second process of its identity.
func (m *member) trouble(own *leases.Lock) (why *trouble.Error) {
	if err := m.client.Trouble(); err != nil {
		why = &trouble.Error{Reason: trouble.LeasesUnavailable, Err: err}
	} else if _, twin := own.Holder(); twin {
		why = &trouble.Error{Reason: trouble.DuplicateReplica, Err: fmt.Errorf("another running replica has the identity %q", m.client.Self.Identity)}
	}
	switch {
	case why == nil && m.logged != "":
		m.log.Info("The Leases work again")
		m.logged = ""
	case why != nil && why.Reason != m.logged:
		m.log.Error(why.Err, "Cannot use the Leases; retrying", "reason", string(why.Reason), "advice", why.Reason.Advice())
		m.logged = why.Reason
	}
	return why
}

func handover(format string, args ...any) *trouble.Error {
	return &trouble.Error{Reason: trouble.Handover, Err: fmt.Errorf(format, args...)}
}
