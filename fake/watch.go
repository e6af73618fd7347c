package fake

import (
	"encoding/json"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	bookmarkInterval = time.Minute
	// lastBookmarkLead is how long before its timeout a watch gets a bookmark.
	lastBookmarkLead = 2 * time.Second
	// maxBacklog is how far a client may fall behind before its watch is closed.
	maxBacklog = 20_000
)

// event is a frame that waits to be sent.
type event struct {
	kind watch.EventType
	// object is nil for a bookmark and an error.
	object *object
	// version is that of a bookmark or a delete.
	version    uint64
	initialEnd bool
	err        error
}

// watcher is an open watch. Writers queue events under the lock, so what a
// watch delivers is settled when a write or a fault returns.
type watcher struct {
	collection *collection
	view       *view
	silent     bool
	// after is the version up to which changes are none of its business.
	after uint64
	wake  chan struct{}

	queue            []event
	backlog          int // the changes in queue
	finished, broken bool
}

func (w *watcher) push(e event) {
	w.queue = append(w.queue, e)
	w.signal()
}

func (w *watcher) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *watcher) observe(ch change) {
	if w.silent || ch.version <= w.after {
		return
	}
	// Deletes that share a version stay together, or the resume would skip the rest.
	if w.backlog >= maxBacklog && w.queue[len(w.queue)-1].version != ch.version {
		w.finish()
	} else if w.deliver(ch) {
		w.backlog++
	}
}

func (w *watcher) deliver(ch change) bool {
	switch was, is := w.view.shows(ch.before), w.view.shows(ch.after); {
	case was && is:
		w.push(event{kind: watch.Modified, object: ch.after})
	case is:
		w.push(event{kind: watch.Added, object: ch.after})
	case was:
		w.push(event{kind: watch.Deleted, object: ch.before, version: ch.version})
	default:
		return false
	}
	return true
}

// finish ends the watch cleanly, after what is queued.
func (w *watcher) finish() {
	delete(w.collection.watchers, w)
	w.finished = true
	w.signal()
}

// fail ends the watch with an ERROR event, after what is queued.
func (w *watcher) fail(err error) {
	if w.view.waiter.stage != terminating { // That virtual workspace drops errors.
		w.push(event{kind: watch.Error, err: err})
	}
	w.finish()
}

// abort breaks the stream and loses what is queued.
func (w *watcher) abort() {
	w.queue, w.broken = nil, true
	w.finish()
}

// endWatches ends the watches that match, or all if match is nil.
func (s *Shard) endWatches(match func(*watcher) bool, end func(*watcher)) {
	for _, c := range s.collections {
		for w := range c.watchers {
			if match == nil || match(w) {
				end(w)
			}
		}
	}
}

// startWatch registers a watch and queues what it begins with.
func (s *Shard) startWatch(req *request, q *query, withholdBookmark bool) (*watcher, error) {
	s.k.mu.Lock()
	defer s.k.mu.Unlock()
	v, how, err := s.resolve(req, q.format)
	if err != nil {
		return nil, err
	}
	if err := q.narrow(v); err != nil {
		return nil, err
	}
	c := s.collection(v.api)
	w := &watcher{collection: c, view: v, silent: how != served, after: max(s.version, q.version), wake: make(chan struct{}, 1)}
	c.watchers[w] = struct{}{}
	switch {
	case w.silent:
	case req.isWatchList() && q.version > s.version:
		w.fail(errTooLarge(q.version, s.version))
	case req.isWatchList() || q.SendInitialEvents == nil && q.version == 0:
		for _, o := range c.at(v.cluster(), s.version) {
			w.deliver(change{after: o})
		}
		if req.isWatchList() && q.AllowWatchBookmarks && !withholdBookmark {
			w.push(event{kind: watch.Bookmark, version: s.version, initialEnd: true})
		}
	case q.version == 0:
	case q.version < c.oldest:
		w.fail(errTooOld(q.version, c.oldest))
	default:
		for _, ch := range c.since(q.version) {
			w.deliver(ch)
		}
	}
	return w, nil
}

func (s *Shard) serveWatch(out http.ResponseWriter, r *http.Request, req *request) error {
	q, err := parseQuery(r, req)
	if err != nil {
		return err
	}
	w, err := s.startWatch(req, q, r.Context().Value(withholdBookmarkKey{}) != nil)
	if err != nil {
		return err
	}
	mu := &s.k.mu
	defer func() {
		mu.Lock()
		defer mu.Unlock()
		w.finish()
	}()

	var bookmarks, lastBookmark, timeout <-chan time.Time
	if q.AllowWatchBookmarks && !w.silent {
		bookmarks = time.Tick(bookmarkInterval)
	}
	if q.TimeoutSeconds != nil && *q.TimeoutSeconds > 0 {
		length := time.Duration(min(*q.TimeoutSeconds, 1<<32)) * time.Second
		if timeout = time.After(length); bookmarks != nil && length > lastBookmarkLead {
			lastBookmark = time.After(length - lastBookmarkLead)
		}
	}
	out.Header().Set("Content-Type", runtime.ContentTypeJSON)
	out.WriteHeader(http.StatusOK)
	for bookmarkDue, timedOut := false, false; ; {
		mu.Lock()
		if bookmarkDue && !w.finished && s.version >= w.after {
			w.queue = append(w.queue, event{kind: watch.Bookmark, version: s.version})
		}
		events, finished, broken := w.queue, w.finished, w.broken
		w.queue, w.backlog, bookmarkDue = nil, 0, false
		mu.Unlock()

		if broken {
			panic(http.ErrAbortHandler)
		}
		if !send(out, q.format, w.view.api, events) || finished || timedOut {
			return nil
		}
		select {
		case <-w.wake:
		case <-bookmarks:
			bookmarkDue = true
		case <-lastBookmark:
			bookmarkDue = true
		case <-timeout:
			timedOut = true
		case <-r.Context().Done():
			return nil
		}
	}
}

type frame[T any] struct {
	Type   watch.EventType `json:"type"`
	Object T               `json:"object"`
}

// send writes events, one a line, and reports whether the stream can go on.
func send(out http.ResponseWriter, f format, a *api, events []event) bool {
	encoder := json.NewEncoder(out)
	for _, e := range events {
		doc, err := e.render(f, a)
		if err != nil {
			_ = encoder.Encode(frame[*metav1.Status]{watch.Error, statusOf(err)}) // The stream ends either way.
			return false
		}
		if encoder.Encode(frame[document]{e.kind, doc}) != nil {
			return false
		}
	}
	return http.NewResponseController(out).Flush() == nil
}

func (e event) render(f format, a *api) (document, error) {
	switch e.kind {
	case watch.Error:
		return nil, e.err
	case watch.Deleted:
		return f.render(a, e.object.doc.withVersion(e.version))
	case watch.Bookmark:
		doc := document{"apiVersion": a.GVR.GroupVersion().String(), "kind": a.Kind}.withVersion(e.version)
		if e.initialEnd {
			doc.annotate(metav1.InitialEventsAnnotationKey, "true")
		}
		if f.metadataOnly || f.table {
			return f.render(a, doc)
		}
		return doc, nil
	default:
		return f.render(a, e.object.doc)
	}
}
