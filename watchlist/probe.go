package watchlist

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/shardwatch/shardwatch/internal/codec/wire"
)

var (
	errBehind = errors.New("the server's version is below the one it gave before")
	errReopen = errors.New("the resource may not have been served when the watch was opened")
)

const probeSize = "1"

// probe lists one object, to find out whether the resource is served. It fails if the server's version
// is below seen. ahead says that it is above.
func (m *machine[T]) probe(ctx context.Context, seen string) (ahead bool, err error) {
	began := time.Now()
	page, err := m.page(ctx, url.Values{"limit": {probeSize}}, nil, func(*wire.Frame[T]) {})
	if err == nil || isUnserved(err) {
		took := time.Since(began)
		m.probeTimeout.Answered(took)
		m.timeout.Expired(took) // A snapshot needs more time than one item does.
	}
	if err != nil {
		return false, err
	}
	order, _ := resourceversion.CompareResourceVersion(page.ResourceVersion, seen) // It is zero unless both are numbers.
	if order < 0 {
		return false, fmt.Errorf("%w: %s, after %s", errBehind, page.ResourceVersion, seen)
	}
	return order > 0, nil
}

// probeIfSilent aborts a watch that sends nothing and never will. seen is empty for a WatchList.
// stop ends the probe and waits for it.
func (m *machine[T]) probeIfSilent(ctx context.Context, body *response, seen string, history snapshotHistory) (stop func()) {
	knownServed, trust404 := history.notFoundRetries > 0, seen == "" && !history.distrusts404()
	ctx, cancel := context.WithCancel(ctx)
	var probing sync.WaitGroup
	probing.Go(func() {
		retry := m.limits.backoff()
		for sleep(ctx, m.limits.Silence); ctx.Err() == nil && !body.hasData.Load(); {
			switch _, err := m.probe(ctx, seen); {
			case body.hasData.Load(), err == nil && knownServed:
			case err == nil:
				// A watch that was opened before the resource was served stays silent forever.
				body.abort(errReopen)
			case errors.Is(err, errBehind), errors.Is(err, ErrUnserved), trust404 && isUnserved(err):
				body.abort(err)
			default:
				// A resumed watch may simply have no events. Its server has sent status 200, so a 404 for the
				// probe comes from another server at that address. Probe again soon, because a restored
				// server looks healthy once its version has passed ours.
				sleep(ctx, pauseAfter(err, &retry))
				continue
			}
			return
		}
	})
	return func() {
		cancel()
		probing.Wait()
	}
}

// checkResult is how the step [checking] went.
type checkResult struct {
	err error
	// wasProbe says that the request was a probe, which also compares versions.
	wasProbe, serverIsAhead bool
}

func (m *machine[T]) check(ctx context.Context, s checking) checkResult {
	switch s.request {
	case byWatchList:
		return checkResult{err: m.tryRequest(ctx, m.codec.AcceptWatch(), watchListQuery(bookmarkWatch))}
	case byUnpagedList:
		return checkResult{err: m.tryRequest(ctx, m.codec.AcceptList(), url.Values{})}
	default:
		ahead, err := m.probe(ctx, s.watch.at.latest)
		return checkResult{err: err, wasProbe: true, serverIsAhead: ahead}
	}
}

// tryRequest finds out whether a request is accepted, and does not read the response.
func (m *machine[T]) tryRequest(ctx context.Context, accept string, query url.Values) error {
	body, err := m.get(ctx, accept, query, nil)
	if err == nil {
		body.close()
	}
	return err
}

// isUnserved reports whether err is a 404, or a list with no version.
func isUnserved(err error) bool {
	return errors.Is(err, ErrUnserved) || statusOf(err).Code == http.StatusNotFound
}
