package watchlist

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shardwatch/shardwatch/internal/codec/wire"
)

const pageSize = "500"

var errNoVersion = fmt.Errorf("%w: a list has items but no resourceVersion to watch from", wire.ErrMalformed)

// listing takes a snapshot by LIST.
type listing struct {
	attempts
	// unpaged asks for all objects at once, for when pages keep failing or expiring.
	unpaged bool
	// noWatchList says that the server seems to lack WatchList. That is known only if
	// this LIST succeeds: a bad selector gets the same answer.
	noWatchList bool
}

func (listing) phase() Phase { return PhaseList }

func (m *machine[T]) list(ctx context.Context, s listing) (step, time.Duration) {
	at, err := m.readPages(ctx, s.unpaged)
	switch {
	case ctx.Err() != nil:
		return s, 0
	case err == nil:
		return m.afterList(s, at)
	case statusOf(err).Code == http.StatusNotFound && s.excused > 0:
		s.excused--
		return s, m.limits.MinRetry
	case errors.Is(err, ErrUnserved), isUnserved(err) && s.fallback.resume == "":
		return m.notServed(unserved{}, err)
	case isUnserved(err) && !s.unpaged:
		s.unpaged = true
		return s, 0
	}
	pause := m.fail(err)
	switch s.failures++; {
	case s.unpaged && s.fallback.resume != "":
		return watching{at: s.fallback, doubted: true, unchecked: s.unchecked}, pause
	case s.unpaged:
		return streaming{attempts{polling: s.polling}}, pause
	case s.failures >= tries(err):
		s.unpaged = true
	}
	return s, pause
}

func (m *machine[T]) afterList(s listing, at position) (step, time.Duration) {
	if s.noWatchList {
		m.client.fallBackToList(m.resource)
	}
	switch {
	case at.resume == "":
		m.report(Stale, errNoVersion)
		return m.listLater(0)
	case !s.polling:
		m.report(Synced, nil)
	}
	return watching{at: at, served: true, sinceList: noneAnswered, polling: s.polling, doubted: s.polling}, 0
}

// listLater is for a resource that cannot be watched.
func (m *machine[T]) listLater(least time.Duration) (step, time.Duration) {
	return m.startOver(attempts{polling: true}), max(least, wait.Jitter(2*min(m.limits.MaxRetry, time.Hour), 0.5))
}

func (m *machine[T]) readPages(ctx context.Context, unpaged bool) (position, error) {
	slot, err := m.client.snapshots.take(ctx, m.limits.Stall)
	if err != nil {
		return position{}, err
	}
	defer slot.giveBack()
	snapshot := snapshot[T]{m: m}
	defer snapshot.abort()
	var waited time.Duration
	for token := ""; ; {
		query := url.Values{}
		if !unpaged {
			query.Set("limit", pageSize)
		}
		if token != "" {
			query.Set("continue", token)
		}
		page, err := m.page(ctx, query, slot, snapshot.add)
		switch waited = max(waited, page.waited); {
		case isUnserved(err) && token != "":
			return position{}, fmt.Errorf("%w: a later page is not found, although the first was: %s", wire.ErrMalformed, err.Error())
		case err != nil:
			return position{}, err
		case page.Continue == "":
			slot.giveBack()
			return snapshot.end(page.ResourceVersion, waited), nil
		case page.Continue == token:
			return position{}, fmt.Errorf("%w: a page continues with itself", wire.ErrMalformed)
		}
		token = page.Continue
	}
}

// page is one answer to a LIST, with the longest time for which it kept the client waiting.
type page struct {
	metav1.ListMeta
	waited time.Duration
}

func (m *machine[T]) page(ctx context.Context, query url.Values, slot *slot, item func(*wire.Frame[T])) (page, error) {
	body, err := m.get(ctx, m.codec.AcceptList(), query, slot)
	if err != nil {
		return page{}, err
	}
	defer body.close()
	empty := true
	meta, err := m.codec.List(body, func(frame *wire.Frame[T]) {
		empty = false
		item(frame)
	})
	if err == nil && empty && meta.ResourceVersion == "" {
		err = fmt.Errorf("%w: its list has no resourceVersion", ErrUnserved)
	}
	return page{meta, body.longestWait}, err
}
