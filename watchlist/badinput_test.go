package watchlist_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/watchlist"
)

type (
	Gadget     struct{ Widget }
	slimWidget struct{ Widget }
	hollow     struct{ *Widget }
)

func TestBadArgumentsAreRefusedWithTheCause(t *testing.T) {
	client := func(config *rest.Config) error { _, err := watchlist.NewClient(config); return err }
	good, _ := watchlist.NewClient(&rest.Config{Host: "https://kcp.test"})
	stream := func(resource schema.GroupVersionResource, opts ...watchlist.Option) error {
		_, err := watchlist.New[*Widget](good, resource, opts...)
		return err
	}
	_, noClient := watchlist.New[*Widget](nil, gvr)
	_, noType := watchlist.New[watchlist.Object](good, gvr)
	_, embedsNil := watchlist.New[*hollow](good, gvr)
	for want, err := range map[string]error{
		"nil":             client(nil),
		"ftp":             client(&rest.Config{Host: "ftp://kcp.test"}),
		"client is nil":   noClient,
		"WithType":        noType,
		"by value":        embedsNil,
		"is not a *":      stream(gvr, watchlist.WithType(&corev1.Pod{})),
		"label selector":  stream(gvr, watchlist.WithLabelSelector("a in b")),
		"field selector":  stream(gvr, watchlist.WithFieldSelector("nonsense")),
		"negative":        stream(gvr, watchlist.WithLimits(watchlist.Limits{Idle: -1})),
		"more than":       stream(gvr, watchlist.WithLimits(watchlist.Limits{MinRetry: 2, MaxRetry: 1})),
		`"../secrets" is`: stream(gvr.GroupVersion().WithResource("../secrets")),
		`"Widget" is`:     stream(gvr.GroupVersion().WithResource("Widget")),
		`"" is`:           stream(schema.GroupVersionResource{Resource: "pods"}),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestATypeMustFitTheResource(t *testing.T) {
	for _, objects := range [][]string{nil, {"x"}} {
		for _, fallback := range []bool{false, true} {
			bubble(t, func(t *testing.T, r *rig) {
				r.create(objects...)
				if fallback {
					r.shard.RefuseWatchList()
				}
				for _, err := range []error{firstError[*Gadget](r), firstError[*corev1.ConfigMap](r)} {
					if err == nil || !strings.Contains(err.Error(), `does not fit the resource, whose kind is "Widget"`) {
						t.Errorf("a wrong type gave %v", err)
					}
				}
				if err := errors.Join(
					firstError[*slimWidget](r), firstError[*Gadget](r, watchlist.WithKind("Widget")),
					firstError[*unstructured.Unstructured](r), firstError[*metav1.PartialObjectMetadata](r),
					firstError[watchlist.Object](r, watchlist.WithType(&Widget{})),
				); err != nil {
					t.Errorf("a right type gave %v", err)
				}
			})
		}
	}
}

func TestAnObjectThatDoesNotDecodeIsSkippedAndItsDeleteArrives(t *testing.T) {
	for _, fallback := range []bool{false, true} {
		bubble(t, func(_ *testing.T, r *rig) {
			var names []string
			for n := range 100 {
				names = append(names, fmt.Sprintf("w%02d", n))
			}
			r.create(names...)
			r.resize("w42", "big")
			if fallback {
				r.shard.RefuseWatchList()
			}
			r.start()
			want := snapshotOf(names...)
			want[43] = "Skipped w42"
			r.expect(0, want...)
			r.expectError("w|ns/w42", "size")
			r.ws.Delete(gvr, "ns", "w42")
			r.expect(0, "Deleted w42")
		})
	}
}

func TestAFrameThatNeverEndsIsRefusedAtTheLimitAndRetried(t *testing.T) {
	for _, shape := range [][2]string{{`{"type":"ADDED","object":{"a":"`, "x"}, {`{"type":"ADDED","object":{"a":[`, "1,"}, {"", " "}} {
		bubble(t, func(t *testing.T, r *rig) {
			var sent atomic.Int64
			r.shard.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
				more := strings.Repeat(shape[1], 1<<15)
				n, err := io.WriteString(w, shape[0])
				for ; err == nil && sent.Load() < 100<<20; n, err = io.WriteString(w, more) {
					sent.Add(int64(n))
				}
			}, fake.Times(1))
			r.start(watchlist.WithLimits(watchlist.Limits{MaxObjectBytes: 1 << 20}))
			r.expect(time.Second, then("Failing", snapshotOf())...)
			// HTTP/2 lets the server run 4 MiB ahead of the reader.
			if !errors.Is(r.lastError(), watchlist.ErrTooLarge) || sent.Load() > (3+4)<<20+1<<16 {
				t.Errorf("got %v after %d bytes", r.lastError(), sent.Load())
			}
		})
	}
}

func TestAnswersThatAreNotTheAPINameTheCauseAndDropNothing(t *testing.T) {
	for _, c := range []struct {
		code                    int
		contentType, body, want string
	}{
		{200, "text/html", "<html>Sign in</html>", "HTML where JSON should be"},
		{404, "text/html; charset=utf-8", "<html>nginx</html>", "HTML where JSON should be"},
		{502, "text/html", "<html>nginx</html>", "502 Bad Gateway: HTML"},
		{200, "application/json", "<html>", "not valid JSON: invalid character '<'"},
		{200, "application/json", `{}`, "malformed response"},
		{200, "application/json", `[]`, "malformed response"},
		{200, "application/json", `{"type":"ADDED","object":null}`, "malformed response"},
		{200, "application/json", `{"type":"ADDED","object":{"a":` + strings.Repeat("[", 20_000), "exceeded max depth"},
		{500, "text/plain", "clear\x1b[2J\nscreen", `clear\x1b[2J\nscreen`},
	} {
		t.Run(c.want, func(t *testing.T) {
			bubble(t, func(t *testing.T, r *rig) {
				r.start()
				r.after(time.Minute)
				r.answer(c.code, c.contentType, c.body, false)
				r.shard.CloseWatches()
				r.expect(0, "Stale")
				r.expectError(c.want)
				if events := r.after(10 * time.Minute); slices.Contains(events, "Dropped") || slices.Contains(events, "SnapshotEnd") {
					t.Errorf("the objects were replaced: %v", events)
				}
			})
		})
	}
}

func TestAnErrorUnwrapsToTheAPIError(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.shard.Fail(http.StatusForbidden)
		err := firstError[*Widget](r)
		failure, ok := errors.AsType[*watchlist.Error](err)
		if !apierrors.IsForbidden(err) || !ok || failure.Shard != "a.kcp.test" || failure.Resource != gvr || failure.Phase != watchlist.PhaseWatchList {
			t.Errorf("got %#v", err)
		}
	})
}

func TestAServerThatSendsNoHeadersIsGivenUp(t *testing.T) {
	bubble(t, func(_ *testing.T, r *rig) {
		r.shard.Stall(fake.Times(1))
		r.start()
		r.expect(11*time.Second, then("Failing", snapshotOf())...)
		r.expectError("no response headers in 10s")
		r.expectRequests("watchlist", "watchlist")
	})
}

func TestARedirectToAnotherHostIsNotFollowed(t *testing.T) {
	bubble(t, func(_ *testing.T, r *rig) {
		r.shard.Intercept(func(w http.ResponseWriter, req *http.Request, _ http.Handler) {
			http.Redirect(w, req, r.kcp.Shard("b").URL()+req.URL.RequestURI(), http.StatusTemporaryRedirect)
		})
		r.start()
		r.expect(0, "Failing")
		r.expectError("redirect to https://b.kcp.test")
		r.expectRequests("watchlist")
	})
}

func TestAnObjectThatKeepsItsInputIsNotOverwritten(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		const count = 200
		for n := range count {
			obj := widgets.New("ns", fmt.Sprint(n))
			obj.Object["spec"] = map[string]any{"json": fmt.Sprint("j", n), "text": fmt.Sprint("t", n)}
			r.ws.Create(obj)
		}
		var all []*keepingWidget
		for event := range must(watchlist.New[*keepingWidget](must(watchlist.NewClient(r.config)), gvr)).Events(t.Context()) {
			if event.Type != watchlist.Added {
				continue
			}
			if all = append(all, event.Object); len(all) == count {
				break
			}
		}
		for _, w := range all {
			if got, want := fmt.Sprintf("%s %s", w.Spec.JSON, w.Spec.Text), fmt.Sprintf(`"j%s" t%[1]s`, w.Name); got != want {
				t.Fatalf("got %s, want %s", got, want)
			}
		}
	})
}

type (
	keptJSON      []byte
	keptText      []byte
	keepingWidget struct {
		Widget `json:",inline"`
		Spec   struct {
			JSON keptJSON  `json:"json"`
			Text *keptText `json:"text"`
		} `json:"spec"`
	}
)

func (k *keptJSON) UnmarshalJSON(raw []byte) error { *k = raw; return nil }
func (k *keptText) UnmarshalText(raw []byte) error { *k = raw; return nil }
func (k *keptText) String() string                 { return string(*k) }
