package watchlist

import (
	"context"
	"fmt"
	"net/url"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/shardwatch/shardwatch/internal/wire"
)

const pageSize = "500"

// beginSnapshot is put off until there is something to show, so that polling an
// endpoint that fails or is silent begins none.
func (m *machine[T]) beginSnapshot() {
	if !m.staging {
		m.staging = true
		m.emit(Event[T]{Type: SnapshotBegin})
	}
}

func (m *machine[T]) endSnapshot(version string) {
	m.beginSnapshot()
	m.staging, m.holding, m.failedStarts = false, true, 0
	m.position.advance(version)
	// Snapshots whose watches all fail at once are not progress.
	if !m.unproven {
		m.retry, m.unproven = m.limits.backoff(), true
	}
	m.emit(Event[T]{Type: SnapshotEnd, Version: version})
	m.report(Synced, nil)
}

// list takes a snapshot by paged LIST.
func (m *machine[T]) list(ctx context.Context) error {
	item := func(frame *wire.Frame[T]) {
		m.beginSnapshot()
		m.deliver(frame, frame.Key())
	}
	for token := ""; ; {
		query := url.Values{"limit": {pageSize}}
		if token != "" {
			query.Set("continue", token)
		}
		page, err := m.page(ctx, query, item)
		switch {
		case err != nil:
			return err
		case page.Continue == "":
			m.endSnapshot(page.ResourceVersion)
			return nil
		case page.Continue == token:
			return fmt.Errorf("%w: a page continues with itself", wire.ErrMalformed)
		}
		token = page.Continue
	}
}

// probe asks whether the resource is served, at a version no lower than seen.
func (s *Stream[T]) probe(ctx context.Context, seen string) error {
	page, err := s.page(ctx, url.Values{"limit": {"1"}}, func(*wire.Frame[T]) {})
	if err != nil {
		return err
	}
	if order, err := resourceversion.CompareResourceVersion(page.ResourceVersion, seen); err == nil && order < 0 {
		return fmt.Errorf("%w: %s, after %s", errBehind, page.ResourceVersion, seen)
	}
	return nil
}

func (s *Stream[T]) page(ctx context.Context, query url.Values, item func(*wire.Frame[T])) (metav1.ListMeta, error) {
	body, err := s.get(ctx, s.codec.AcceptList(), query)
	if err != nil {
		return metav1.ListMeta{}, err
	}
	defer body.close()
	empty := true
	page, err := s.codec.List(body, func(frame *wire.Frame[T]) {
		empty = false
		item(frame)
	})
	switch {
	case err != nil || page.ResourceVersion != "":
		return page, err
	case empty:
		return page, fmt.Errorf("%w: its list has no resourceVersion", ErrUnserved)
	}
	return page, fmt.Errorf("%w: a list has items but no resourceVersion to watch from", wire.ErrMalformed)
}
