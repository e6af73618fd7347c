package leases

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Lease is one that a view has seen. Do not change its map.
type Lease struct {
	// Holder is zero if the Lease is free or has expired.
	Holder      Holder
	Version     string
	Annotations map[string]string
	// Idle is how long it has not been written.
	Idle time.Duration
	// Deleted says that it is gone, while its holder may still rely on it.
	Deleted bool
}

// View is the Leases of a group. It is safe for concurrent use.
//
// A watch can be behind by any amount, and would then make every Lease look expired. So
// a view goes by the time at which this process sent the last renewal of its own Lease
// that it has shown.
type View struct {
	client *Client
	stream *watchlist.Stream[*coordinationv1.Lease]
	clock  string // the Lease whose writes tell how far the view has come

	mu     sync.Mutex
	seen   map[string]*sighting
	listed bool
	now    time.Time
	// awaited is when the oldest write was sent that the view has yet to show, or zero.
	awaited, refreshed time.Time
}

type sighting struct {
	lease   *coordinationv1.Lease
	at      time.Time
	deleted bool
	// FreeExpired first found it expired at one time, and last returned it at the other.
	expired, freed time.Time
}

// View returns a view of the Leases that match a label selector. own is the name of the
// one that this process will hold for itself.
func (c *Client) View(selector, own string) (*View, error) {
	stream, err := watchlist.New[*coordinationv1.Lease](c.streams, coordinationv1.SchemeGroupVersion.WithResource("leases"),
		watchlist.WithNamespace(c.namespace), watchlist.WithLabelSelector(selector), watchlist.WithLimits(watchlist.Limits{MaxRetry: c.Period()}))
	return &View{client: c, stream: stream, clock: own, seen: map[string]*sighting{}}, err
}

// Run returns when ctx ends.
func (v *View) Run(ctx context.Context) {
	var staged map[string]*coordinationv1.Lease
	for event := range v.stream.Events(ctx) {
		_, _, name := keys.Split(event.Key)
		switch event.Type {
		case watchlist.Status:
			if event.Err != nil {
				v.client.note(watching, event.Err)
			}
		case watchlist.WatchOpened:
			v.client.note(watching, nil)
		case watchlist.SnapshotBegin:
			staged = map[string]*coordinationv1.Lease{}
		case watchlist.SnapshotAbort:
			staged = nil
		case watchlist.SnapshotEnd:
			v.replace(staged)
			staged = nil
		case watchlist.Added, watchlist.Modified, watchlist.Deleted:
			lease := event.Object
			if event.Type == watchlist.Deleted {
				lease = nil
			}
			if staged != nil {
				staged[name] = lease
				continue
			}
			v.mu.Lock()
			v.put(name, lease)
			v.mu.Unlock()
		default:
		}
	}
}

func (v *View) replace(snapshot map[string]*coordinationv1.Lease) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for name := range v.seen {
		if snapshot[name] == nil {
			v.put(name, nil)
		}
	}
	for name, lease := range snapshot {
		v.put(name, lease)
	}
	v.listed, v.awaited = true, time.Time{}
	v.client.Changed.Send()
}

// put needs the lock. It takes nil for a Lease that was deleted.
func (v *View) put(name string, lease *coordinationv1.Lease) {
	old := v.seen[name]
	switch {
	case lease == nil && old == nil:
		return
	case lease == nil:
		old.deleted = true
	case old != nil && !old.deleted && old.lease.ResourceVersion == lease.ResourceVersion:
		return
	default:
		v.seen[name] = &sighting{lease: lease, at: time.Now()}
		// Most events are renewals, which change nothing.
		news := old == nil || old.deleted || v.expired(old) || holderOf(old.lease) != holderOf(lease) || !maps.Equal(old.lease.Annotations, lease.Annotations)
		if holderOf(lease) == v.client.Self && lease.Spec.RenewTime != nil && name == v.clock {
			v.advance(v.client.unstamp(lease.Spec.RenewTime))
		} else if !news {
			return
		}
	}
	v.client.Changed.Send()
}

// advance needs the lock.
func (v *View) advance(to time.Time) {
	if !to.After(v.now) {
		return
	}
	// While this process could not write, perhaps the others could not either. That time
	// is not held against them, or the first to come back would take every shard.
	if gap := to.Sub(v.now) - 2*v.client.Period(); gap > 0 && !v.now.IsZero() {
		now := time.Now()
		for _, s := range v.seen {
			if s.at = s.at.Add(gap); s.at.After(now) {
				s.at = now
			}
		}
	}
	if v.now = to; v.shows(v.awaited) {
		v.awaited = time.Time{}
	}
}

func (v *View) expired(s *sighting) bool {
	return v.now.Sub(s.at) >= durationOf(s.lease)
}

func (v *View) hasExpired(lease *coordinationv1.Lease) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	s := v.seen[lease.Name]
	return s != nil && s.lease.ResourceVersion == lease.ResourceVersion && v.expired(s)
}

// FreeExpired returns a function for each Lease of another process that has expired, which
// takes the holder's name out of it. A replica that started later would otherwise count the
// holder as running for a whole duration, and make another plan than the rest.
func (v *View) FreeExpired() (frees []func(context.Context)) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, s := range v.seen {
		holder := holderOf(s.lease)
		if s.deleted || holder == (Holder{}) || holder == v.client.Self || !v.expired(s) || time.Since(s.freed) < v.client.Period() {
			continue
		}
		// Whoever takes it over comes first, as a conflict would delay that.
		if s.expired = cmp.Or(s.expired, time.Now()); time.Since(s.expired) < v.client.Period() {
			continue
		}
		lease := s.lease.DeepCopy()
		s.freed, lease.Spec.HolderIdentity = time.Now(), new("")
		// A failure is tried again, and shows in this process's own renewals.
		frees = append(frees, func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(ctx, v.client.Period())
			defer cancel()
			_, _ = v.client.leases.Update(ctx, lease, metav1.UpdateOptions{})
		})
	}
	return frees
}

// shows needs the lock. A Lease's times have whole microseconds.
func (v *View) shows(sent time.Time) bool { return sent.Sub(v.now) < time.Microsecond }

func (v *View) expect(sent time.Time) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.awaited.IsZero() && !v.shows(sent) {
		v.awaited = sent
	}
}

// isDeaf reports whether a write has not been shown for a long time. Well before that,
// it starts a new snapshot.
func (v *View) isDeaf() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.awaited.IsZero() {
		return false
	}
	late, c := time.Since(v.awaited), v.client
	if late > c.Period() && time.Since(v.refreshed) > max(c.deadline(), late/2) {
		v.refreshed = time.Now()
		v.stream.Refresh()
	}
	return late > c.deadline()
}

// Listed reports whether the view has seen every Lease, at some time.
func (v *View) Listed() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.listed
}

// Leases returns the Leases by name. current says that the view has come as far as a
// write that this process sent at that time.
func (v *View) Leases(sent time.Time) (leases map[string]Lease, current bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	leases = make(map[string]Lease, len(v.seen))
	for name, s := range v.seen {
		lease := Lease{Version: s.lease.ResourceVersion, Annotations: s.lease.Annotations, Idle: max(v.now.Sub(s.at), 0), Deleted: s.deleted}
		if !v.expired(s) {
			lease.Holder = holderOf(s.lease)
		}
		if s.deleted && lease.Holder == (Holder{}) {
			delete(v.seen, name)
		} else {
			leases[name] = lease
		}
	}
	return leases, v.shows(sent)
}
