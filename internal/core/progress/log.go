package progress

import (
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/watchlist"
)

const (
	// warnAfter is how long every shard must be unserved for that to look like a
	// mistake. After a first binding, kcp takes some seconds to serve.
	warnAfter = 10 * time.Second
	// repeatAfter is how long a failure that passes at the next try, as a load balancer's
	// reset does, is not logged again.
	repeatAfter = time.Hour
)

// logging is the part of a [Progress] that keeps repeated failures out of the log.
type logging struct {
	// logged is the last reason that was logged as a failure, at loggedAt. unlogged
	// says that the present failure was not, as it seemed to be that one again.
	logged   trouble.Reason
	loggedAt time.Time
	unlogged bool
}

func (l *logging) isWorthLogging(before watchlist.State, now ShardStatus, news bool) bool {
	if now.State != watchlist.Stale || !news && !l.unlogged {
		return news
	}
	l.unlogged = before == watchlist.Synced && now.Reason == l.logged && time.Since(l.loggedAt) < repeatAfter
	if !l.unlogged && !hasExpired(now.Err) {
		l.logged, l.loggedAt = now.Reason, time.Now()
	}
	return !l.unlogged
}

func hasExpired(err error) bool { return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) }

func (p *Progress) logger(reason trouble.Reason) klog.Logger {
	log := p.tracker.shared.Log().WithValues("resource", p.tracker.Name)
	if reason != "" {
		log = log.WithValues("reason", string(reason), "advice", reason.Advice())
	}
	return log
}

func (p *Progress) log(status ShardStatus, finding *Finding) {
	log := p.logger(status.Reason).WithValues("shard", printable.String(p.Shard.Name), "state", string(status.State))
	switch {
	case hasExpired(status.Err):
		log.V(2).Info("A shard's version has expired; taking a new snapshot")
	case status.State == watchlist.Failing, status.State == watchlist.Stale:
		log.Error(status.Err, "Cannot watch a shard; retrying")
	case finding != nil && (finding.Reason == trouble.NotBound || finding.Reason == trouble.NotServedYet):
		log.Info("A shard does not serve the resource; polling", "cause", Cause(status.Err))
	case finding != nil:
		log.Error(status.Err, "A shard does not serve the resource, although it may hold objects; polling")
	default:
		log.V(2).Info("A shard changed state")
	}
}

func (p *Progress) warnIfServedNowhere(status ShardStatus) {
	t := p.tracker
	if status.State != watchlist.Unserved || t.warned.Load() {
		return
	}
	for _, other := range t.All() {
		s := other.Status()
		if s.State != watchlist.Unserved || s.Snapshots > 0 || time.Since(s.Since) < warnAfter {
			return
		}
	}
	if !t.warned.Swap(true) {
		p.logger(status.Reason).Error(status.Err, "No shard serves the resource")
	}
}
