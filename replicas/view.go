package replicas

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/share"
	"github.com/shardwatch/shardwatch/watchlist"
)

// view follows the Leases that have the group's label. It is safe for concurrent use.
type view struct {
	client *client
	group  string
	stream *watchlist.Stream[*lease]

	mu     sync.Mutex
	listed bool
	err    *trouble.Error
	// peers has the replicas by their process, this one too. strangers has all other Leases, by name.
	peers     map[process]peer
	strangers map[string]stranger
}

// sighting is a Lease as its holder last wrote it.
type sighting struct {
	lease *lease
	at    time.Time
	// isGone says that it was then deleted or overwritten. Its holder may still rely on it until it expires.
	isGone bool
	// isRenewed says that the view has seen an earlier write too.
	isRenewed bool
}

func (s sighting) hasExpired() bool { return time.Since(s.at) >= durationOf(s.lease) }

type peer struct {
	sighting
	report
}

type stranger struct {
	sighting
	why *trouble.Error
}

// roster is what a view has at one moment.
type roster struct {
	listed bool
	err    *trouble.Error
	// peers is in the order of the plan.
	peers     []peer
	strangers []stranger
}

func newView(c *client, group string) (*view, error) {
	streams, err := watchlist.NewClient(c.config())
	if err != nil {
		return nil, err
	}
	stream, err := watchlist.New[*lease](streams, coordinationv1.SchemeGroupVersion.WithResource("leases"), watchlist.WithNamespace(c.namespace),
		watchlist.WithLabelSelector(share.GroupLabel+"="+group), watchlist.WithLimits(watchlist.Limits{MaxRetry: c.period}))
	return &view{client: c, group: group, stream: stream, peers: map[process]peer{}, strangers: map[string]stranger{}}, err
}

// run returns when ctx ends. It calls changed after each event, with the reports that are new.
func (v *view) run(ctx context.Context, changed func([]report)) {
	var staged map[string]*lease
	for event := range v.stream.Events(ctx) {
		_, _, name := keys.Split(event.Key)
		l := event.Object
		if event.Type == watchlist.Deleted {
			l = nil
		}
		var reports []report
		v.mu.Lock()
		switch isChange := slices.Contains([]watchlist.EventType{watchlist.Added, watchlist.Modified, watchlist.Deleted}, event.Type); {
		case event.Type == watchlist.Status && event.Err != nil:
			v.err = v.client.failure("list and watch", event.Err)
		case event.Type == watchlist.WatchOpened:
			v.err = nil
		case event.Type == watchlist.SnapshotBegin:
			staged = v.allAsDeleted()
		case event.Type == watchlist.SnapshotAbort:
			staged = nil
		case event.Type == watchlist.SnapshotEnd:
			for name, l := range staged {
				reports = append(reports, v.put(name, l)...)
			}
			staged, v.listed = nil, true
		case name == v.group: // That is the lock, to which someone has given the label.
		case isChange && staged != nil:
			staged[name] = l
		case isChange:
			reports = v.put(name, l)
		}
		v.mu.Unlock()
		changed(reports)
	}
}

// allAsDeleted and put need the lock.
func (v *view) allAsDeleted() map[string]*lease {
	all := map[string]*lease{}
	for _, p := range v.peers {
		all[p.lease.Name] = nil
	}
	for name := range v.strangers {
		all[name] = nil
	}
	return all
}

// put records the new state of a Lease, which is nil if the Lease was deleted. It returns the Lease's report, if that is new.
func (v *view) put(name string, l *lease) []report {
	for id, p := range v.peers {
		if p.lease.Name == name {
			p.isGone = true
			v.peers[id] = p
		}
	}
	old, wasStranger := v.strangers[name]
	if l == nil {
		if wasStranger && !old.isGone {
			old.lease = old.lease.DeepCopy()
			old.isGone, old.lease.Spec.LeaseDurationSeconds = true, new(int32(min(durationOf(old.lease), 4*v.client.duration).Seconds()))
			v.strangers[name] = old
		}
		return nil
	}
	r, err := holdersReport(l)
	if err != nil {
		if !wasStranger || old.isGone || old.lease.ResourceVersion != l.ResourceVersion {
			v.strangers[name] = stranger{sighting{lease: l, at: time.Now(), isRenewed: wasStranger}, foreign(l, "%v", err)}
		}
		return nil
	}
	delete(v.strangers, name)
	switch p, isKnown := v.peers[r.process]; {
	case !isKnown || r.Number > p.Number:
		news := []report{r}
		r.News = share.News{}
		v.peers[r.process] = peer{sighting{lease: l, at: time.Now(), isRenewed: isKnown}, r}
		return news
	case r.Number == p.Number && r.standing == p.standing && durationOf(l) == durationOf(p.lease):
		p.lease, p.isGone = l, false // Only something else has changed, such as a label.
		v.peers[r.process] = p
	}
	return nil
}

func (v *view) roster() roster {
	v.mu.Lock()
	defer v.mu.Unlock()
	maps.DeleteFunc(v.peers, func(_ process, p peer) bool { return p.isGone && p.hasExpired() })
	maps.DeleteFunc(v.strangers, func(_ string, s stranger) bool { return s.isGone && s.hasExpired() })
	return roster{
		listed: v.listed, err: v.err,
		peers:     slices.SortedFunc(maps.Values(v.peers), func(a, b peer) int { return a.compare(b.process) }),
		strangers: slices.SortedFunc(maps.Values(v.strangers), func(a, b stranger) int { return cmp.Compare(a.lease.Name, b.lease.Name) }),
	}
}

// whyBlocked returns an error while a process of another kind may be working. isAlive says that one is renewing its Lease.
func (r roster) whyBlocked() (why *trouble.Error, isAlive bool) {
	for _, s := range r.strangers {
		if holderOf(s.lease).Name != "" && !s.hasExpired() {
			why, isAlive = cmp.Or(why, s.why), isAlive || s.isRenewed
		}
	}
	return why, isAlive
}
