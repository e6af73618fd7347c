package conformance

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/test/internal/await"
)

const (
	watchList  = "?watch=true&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan"
	watchFrom  = "?watch=true&resourceVersion="
	future     = "999999999999"
	mergePatch = "application/merge-patch+json"
	jsonPatch  = "application/json-patch+json"
)

// client speaks plain HTTP, so that no library smooths a difference over.
type client struct {
	*testing.T
	http   *http.Client
	accept string
}

func newClient(t *testing.T, config *rest.Config) client {
	t.Helper()
	h, err := rest.HTTPClientFor(config)
	if err != nil {
		t.Fatal(err)
	}
	return client{T: t, http: h}
}

// metadataOnly returns a client that asks for this kind of meta.k8s.io.
func (c client) metadataOnly(kind string) client {
	c.accept = "application/json;as=" + kind + ";g=meta.k8s.io;v=v1"
	return c
}

// send retries a 429, which a real server gives while it fills a watch cache.
func (c client) send(method, url, contentType, body string) *http.Response {
	c.Helper()
	var resp *http.Response
	// The test's own context has ended in a cleanup.
	ctx, cancel := context.WithTimeout(context.Background(), await.Timeout)
	c.Cleanup(cancel)
	await.Equal(c, "an answer other than 429 to "+url, true, func() bool {
		req, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
		c.check(err)
		req.Header.Set("Content-Type", contentType)
		req.Header.Set("Accept", c.accept)
		resp, err = c.http.Do(req) //nolint:bodyclose // The cleanup below does.
		c.check(err)
		opened := resp.Body
		c.Cleanup(func() { _ = opened.Close() })
		return resp.StatusCode != http.StatusTooManyRequests
	})
	return resp
}

// answer is a whole response. Its object is empty unless the body was JSON.
type answer struct {
	*unstructured.Unstructured
	code int
	body string
}

func (c client) read(resp *http.Response) answer {
	c.Helper()
	body, err := io.ReadAll(resp.Body)
	c.check(err)
	a := answer{&unstructured.Unstructured{}, resp.StatusCode, string(body)}
	if strings.HasPrefix(resp.Header.Get("Content-Type"), "application/json") {
		c.check(utiljson.Unmarshal(body, &a.Object))
	}
	return a
}

func (c client) do(method, url, body string) answer {
	c.Helper()
	return c.read(c.send(method, url, "application/json", body)) //nolint:bodyclose // send's cleanup does.
}

func (c client) get(url string) answer {
	c.Helper()
	return c.do(http.MethodGet, url, "")
}

func (c client) patch(url, contentType, body string) answer {
	c.Helper()
	return c.read(c.send(http.MethodPatch, url, contentType, body)) //nolint:bodyclose // send's cleanup does.
}

func (c client) put(url string, obj *unstructured.Unstructured) answer {
	c.Helper()
	body, err := obj.MarshalJSON()
	c.check(err)
	return c.do(http.MethodPut, url, string(body))
}

// ok stops the test unless the request worked.
func (c client) ok(a answer) answer {
	c.Helper()
	if a.code >= http.StatusBadRequest {
		c.Fatalf("got %d: %s", a.code, a.body)
	}
	return a
}

// outcome is the code, and for a failure its reason or that it is plain text.
func (a answer) outcome() string {
	switch {
	case a.code < http.StatusBadRequest:
		return fmt.Sprint(a.code)
	case a.GetKind() != "Status":
		return fmt.Sprint(a.code, " text")
	}
	return strings.TrimSpace(fmt.Sprint(a.code, " ", field(a.Unstructured, "reason")))
}

func (c client) answers(what string, a answer, want string) {
	c.Helper()
	if got := a.outcome(); got != want {
		c.Errorf("%s: got %s, want %s\n%.600s", what, got, want, a.body)
	}
}

func (a answer) items() (items []*unstructured.Unstructured) {
	list, _, _ := unstructured.NestedSlice(a.Object, "items")
	for _, item := range list {
		items = append(items, &unstructured.Unstructured{Object: item.(map[string]any)})
	}
	return items
}

func (a answer) names() (names []string) {
	for _, item := range a.items() {
		names = append(names, item.GetName())
	}
	return names
}

// field prints what is at a path, or nothing if there is nothing.
func field(obj *unstructured.Unstructured, path ...string) string {
	if value, _, _ := unstructured.NestedFieldNoCopy(obj.Object, path...); value != nil {
		return fmt.Sprint(value)
	}
	return ""
}

// stream is an open watch.
type stream struct {
	client
	frames *json.Decoder
}

func (c client) watch(url string) stream {
	c.Helper()
	resp := c.send(http.MethodGet, url, "application/json", "") //nolint:bodyclose // send's cleanup does.
	if resp.StatusCode != http.StatusOK {
		c.Fatalf("watch %s: got %d: %s", url, resp.StatusCode, c.read(resp).body)
	}
	return stream{c, json.NewDecoder(resp.Body)}
}

// next describes the next frame, passing over ordinary bookmarks.
func (s stream) next() (string, *unstructured.Unstructured) {
	s.Helper()
	var frame struct {
		Type   string
		Object *unstructured.Unstructured
	}
	err := s.frames.Decode(&frame)
	if errors.Is(err, io.EOF) {
		return "closed", nil
	}
	s.check(err)
	switch obj := frame.Object; {
	case frame.Type == "ERROR":
		return fmt.Sprint("ERROR ", field(obj, "code"), " ", field(obj, "reason")), obj
	case frame.Type != "BOOKMARK":
		return frame.Type + " " + obj.GetName(), obj
	case obj.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true":
		return "END", obj
	}
	return s.next()
}

// expect checks the next frames and returns their objects.
func (s stream) expect(want ...string) (objects []*unstructured.Unstructured) {
	s.Helper()
	for i := range want {
		got, obj := s.next()
		if got != want[i] {
			s.Fatalf("after %q came %q, want %q: %v", want[:i], got, want[i], obj)
		}
		objects = append(objects, obj)
	}
	return objects
}

// until passes over frames, and returns the object of the first like this.
func (s stream) until(want string) *unstructured.Unstructured {
	s.Helper()
	for {
		got, obj := s.next()
		if got == want {
			return obj
		}
		if obj == nil {
			s.Fatalf("the watch closed before %q", want)
		}
	}
}

func (c client) check(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
