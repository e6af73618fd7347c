package differential_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"time"

	"pgregory.net/rapid"
)

// request is a kind of request, as a bit.
type request int

const (
	watchList request = 1 << iota
	resumedWatch
	firstPage
	laterPage
	unpagedList

	anyWatch   = watchList | resumedWatch
	anyList    = firstPage | laterPage | unpagedList
	anyRequest = anyWatch | anyList
)

func kindOf(query url.Values) request {
	switch {
	case query.Has("sendInitialEvents"):
		return watchList
	case query.Has("watch"):
		return resumedWatch
	case query.Has("continue"):
		return laterPage
	case query.Has("limit"):
		return firstPage
	}
	return unpagedList
}

// fault is something that a proxy, a gateway or a sick server does to some requests.
type fault struct {
	Name    string
	Hits    request
	Variant int
	// It begins at From and lasts for For, or for good if that is zero.
	From, For time.Duration
}

var faults = rapid.Custom(func(t *rapid.T) fault {
	return fault{
		Name: rapid.SampledFrom(slices.Sorted(maps.Keys(middleware))).Draw(t, "name"),
		Hits: rapid.SampledFrom([]request{
			anyRequest, anyWatch, resumedWatch, watchList, anyList, laterPage, firstPage | laterPage, anyRequest &^ unpagedList, anyRequest &^ watchList,
		}).Draw(t, "hits"),
		Variant: rapid.IntRange(0, 59).Draw(t, "variant"),
		From:    rapid.SampledFrom([]time.Duration{0, 0, time.Second, time.Minute, 6 * time.Minute}).Draw(t, "from"),
		For:     rapid.SampledFrom([]time.Duration{0, 0, 0, 5 * time.Second, 3 * time.Minute}).Draw(t, "for"),
	}
})

func pick[V any](variant int, from ...V) V { return from[variant%len(from)] }

func errorEvent(code int) []byte {
	return fmt.Appendf(nil, `{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","status":"Failure","code":%d}}`+"\n", code)
}

var listVersion = regexp.MustCompile(`"metadata":\{("continue":"[^"]*",)?("remainingItemCount":\d+,)?"resourceVersion":"\d+"\}`)

var middleware = map[string]func(w http.ResponseWriter, r *http.Request, next http.Handler, variant int){
	"buffer": func(w http.ResponseWriter, r *http.Request, next http.Handler, variant int) {
		b := &buffer{to: w, size: pick(variant/2, 512, 4096, 1<<30), holdsHeaders: variant%2 == 0}
		next.ServeHTTP(b, r)
		b.release()
	},
	"answer slowly": func(w http.ResponseWriter, r *http.Request, next http.Handler, variant int) {
		if sleep(r, pick(variant, 3*time.Second, 15*time.Second, 59*time.Second, 2*time.Minute)) {
			next.ServeHTTP(w, r)
		}
	},
	"pause before each event": func(w http.ResponseWriter, r *http.Request, next http.Handler, variant int) {
		next.ServeHTTP(editor{w, func(line []byte) []byte {
			_ = http.NewResponseController(w).Flush()
			sleep(r, pick(variant, time.Second, 15*time.Second, 40*time.Second))
			return line
		}}, r)
	},
	"close silently": func(w http.ResponseWriter, r *http.Request, _ http.Handler, variant int) {
		w.Header().Set("Content-Type", "application/json")
		_ = http.NewResponseController(w).Flush()
		sleep(r, pick(variant, 0, 0, 2*time.Second, 4*time.Second))
	},
	"fail": func(w http.ResponseWriter, r *http.Request, _ http.Handler, variant int) {
		if sleep(r, pick(variant/10, 0, 0, 30*time.Second)) {
			http.Error(w, "refused by the gateway", pick(variant, 400, 401, 403, 404, 405, 410, 429, 500, 502, 504))
		}
	},
	"send a login page": func(w http.ResponseWriter, _ *http.Request, _ http.Handler, _ int) {
		w.Header().Set("Content-Type", "text/html")
		_, _ = io.WriteString(w, "<html>Sign in</html>")
	},
	"reset":        func(http.ResponseWriter, *http.Request, http.Handler, int) { panic(http.ErrAbortHandler) },
	"never answer": func(_ http.ResponseWriter, r *http.Request, _ http.Handler, _ int) { sleep(r, horizon) },
	"cut after a while": func(w http.ResponseWriter, r *http.Request, next http.Handler, variant int) {
		ctx, cancel := context.WithTimeout(r.Context(), pick(variant/2, 500*time.Millisecond, 5*time.Second, 30*time.Second))
		defer cancel()
		if next.ServeHTTP(w, r.WithContext(ctx)); ctx.Err() != nil && variant%2 == 0 {
			panic(http.ErrAbortHandler)
		}
	},
	// As when a conversion webhook cannot convert one state of one object.
	"fail at an update": func(w http.ResponseWriter, r *http.Request, next http.Handler, variant int) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		next.ServeHTTP(editor{w, func(line []byte) []byte {
			if ctx.Err() != nil {
				return nil
			}
			if !bytes.Contains(line, []byte(`"MODIFIED"`)) {
				return line
			}
			_ = http.NewResponseController(w).Flush()
			sleep(r, pick(variant/6, 0, 0, 30*time.Second))
			if cancel(); variant%6 == 0 {
				panic(http.ErrAbortHandler)
			}
			return pick(variant, nil, nil, errorEvent(500), errorEvent(429), []byte("garbage\n"), line[:len(line)/2])
		}}, r.WithContext(ctx))
	},
	"drop events": func(w http.ResponseWriter, r *http.Request, next http.Handler, variant int) {
		dropped := []byte(pick(variant, `"ERROR"`, `"BOOKMARK"`, `initial-events-end`))
		next.ServeHTTP(editor{w, func(line []byte) []byte {
			if bytes.Contains(line, dropped) {
				return nil
			}
			return line
		}}, r)
	},
	"leave out the list's version": func(w http.ResponseWriter, r *http.Request, next http.Handler, _ int) {
		next.ServeHTTP(editor{w, func(line []byte) []byte {
			if !bytes.Contains(line, []byte(`"items":[{`)) {
				return line
			}
			return listVersion.ReplaceAll(line, []byte(`"metadata":{${1}"selfLink":""}`))
		}}, r)
	},
	"expire": func(w http.ResponseWriter, _ *http.Request, _ http.Handler, _ int) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusGone)
		_, _ = io.WriteString(w, `{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"Expired","code":410}`)
	},
}

// sleep reports whether the client is still there afterwards.
func sleep(r *http.Request, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-r.Context().Done():
		return false
	}
}

// editor passes each line of an answer through a function.
type editor struct {
	http.ResponseWriter
	edit func(line []byte) []byte
}

func (e editor) Unwrap() http.ResponseWriter { return e.ResponseWriter }

func (e editor) Write(p []byte) (int, error) {
	for line := range bytes.Lines(p) {
		if _, err := e.ResponseWriter.Write(e.edit(line)); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

// buffer passes nothing on until it has enough, or the answer ends.
type buffer struct {
	to           http.ResponseWriter
	size         int
	holdsHeaders bool
	held         []byte
}

func (b *buffer) Header() http.Header  { return b.to.Header() }
func (b *buffer) WriteHeader(code int) { b.to.WriteHeader(code) }

func (b *buffer) Flush() {
	if !b.holdsHeaders {
		_ = http.NewResponseController(b.to).Flush()
	}
}

func (b *buffer) Write(p []byte) (int, error) {
	if b.held = append(b.held, p...); len(b.held) >= b.size {
		b.release()
	}
	return len(p), nil
}

func (b *buffer) release() {
	_, _ = b.to.Write(b.held)
	_ = http.NewResponseController(b.to).Flush()
	b.held = nil
}
