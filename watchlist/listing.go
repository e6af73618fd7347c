package watchlist

import (
	"context"
	"fmt"
	"net/url"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardwatch/shardwatch/internal/codec/wire"
)

const pageSize = "500"

// list takes a snapshot by LIST.
func (m *machine[T]) list(ctx context.Context, unpaged bool) (position, error) {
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
		waited = max(waited, page.waited)
		switch {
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

// page is one response to a LIST, with the longest time for which it kept the client waiting.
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
