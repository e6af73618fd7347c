package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer/shards"
)

func TestJSONLinesHaveFixedFields(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		var out screen
		w.watch(t, w.static(), dataOutput{&out, "json", zap.NewNop()})
		out.await(t, "SYNCED")
		grown := w.alpha.Update(widget("gear", 1<<53+1))
		w.alpha.Delete(widgets.GVR, "default", "gear")
		out.await(t, "DELETED")

		got := map[string][]string{}
		for text := range strings.Lines(out.String()) {
			var fields map[string]json.RawMessage
			var l line
			for _, into := range []any{&fields, &l} {
				if err := json.Unmarshal([]byte(text), into); err != nil {
					t.Fatal(err)
				}
			}
			got[l.Type] = slices.Sorted(maps.Keys(fields))
			if l.Type == "MODIFIED" && !cmp.Equal(grown, l.Object) {
				t.Error(cmp.Diff(grown, l.Object))
			}
		}
		object := []string{"key", "object", "type"}
		want := map[string][]string{
			"ADDED": object, "MODIFIED": object, "DELETED": object,
			"SHARD": {"error", "shard", "state", "type"}, "SYNCED": {"type"},
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	})
}

func TestSyncedComesOnceAfterEveryShardsAdds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		for i := range 200 {
			w.beta.Create(widget(fmt.Sprint("w", i), 1))
		}
		b := w.Shard("b")
		b.Fail(http.StatusForbidden)
		var out screen
		w.watch(t, w.static(), dataOutput{&out, "json", zap.NewNop()})
		<-time.After(time.Minute)
		b.Fail(http.StatusInternalServerError)
		<-time.After(time.Minute)
		if diff := cmp.Diff([]string{"ADDED alpha|default/gear"}, out.changes(t)); diff != "" {
			t.Errorf("while b fails: %s", diff)
		}
		b.Heal()
		out.await(t, "SYNCED")
		events := out.events(t)
		ofB := slices.DeleteFunc(slices.Clone(events), func(e string) bool { return !strings.HasPrefix(e, "SHARD b") })
		// One line for each cause, however many attempts met it.
		if diff := cmp.Diff([]string{"SHARD b Syncing", "SHARD b Failing", "SHARD b Failing", "SHARD b Synced"}, ofB); diff != "" {
			t.Error(diff)
		}

		b.Compact()
		b.Cut()
		<-time.After(time.Minute)
		if changes := out.changes(t); len(changes) != 203 || slices.Index(changes, "SYNCED") != 202 {
			t.Errorf("want 202 adds and then SYNCED, got %q", changes)
		}
	})
}

func TestTextSaysWhyNothingIsShown(t *testing.T) {
	bindings := schema.GroupVersionResource{Group: "apis.kcp.io", Version: "v1alpha2", Resource: "apibindings"}
	for want, arrange := range map[string]func(world) shards.Source{
		"waiting   for the list of shards: ": func(w world) shards.Source {
			return shards.APIExport(w.export.Path(), "gadgets")
		},
		"an export has none until a workspace binds it": func(w world) shards.Source {
			w.alpha.Unbind(w.export)
			w.beta.Unbind(w.export)
			return shards.APIExport(w.export.Path(), "widgets")
		},
		"waiting   for shard b: no response yet": func(w world) shards.Source {
			w.Shard("b").Stall()
			return w.static()
		},
		"waiting   for shard b, which is failing": func(w world) shards.Source {
			w.Shard("b").Down()
			return w.static()
		},
		"no shard serves widgets.v1.demo.example": func(world) shards.Source {
			return shards.All() // with no identity
		},
		"waiting   for the workspaces of shard b: no response yet": func(w world) shards.Source {
			w.Shard("b").Stall(fake.Only(bindings))
			return w.static()
		},
		"cannot see moves from shard b": func(w world) shards.Source {
			w.Shard("b").Fail(http.StatusForbidden, fake.Only(bindings))
			return w.static()
		},
	} {
		t.Run(want, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t)
				var out screen
				w.watch(t, arrange(w), textOutput{w: &out})
				<-time.After(time.Minute)
				if n := strings.Count(out.String(), want); n != 1 {
					t.Errorf("said %d times in:\n%s", n, &out)
				}
			})
		})
	}
}

func TestAShardThatIsDownIsNotReportedTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.Shard("b").Down()
		var out screen
		w.watch(t, w.static(), textOutput{w: &out})
		<-time.After(time.Minute)
		if text := out.String(); strings.Count(text, "b is failing") != 1 || strings.Contains(text, "cannot see moves") {
			t.Errorf("want one line with the cause:\n%s", text)
		}
	})
}

func TestAnObjectThatARejectedClaimHidesIsReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		secrets := fake.Resource{GVR: schema.GroupVersionResource{Version: "v1", Resource: "secrets"}, Kind: "Secret"}
		w := newWorld(t)
		w.export.Claim(secrets.GVR)
		w.alpha.AcceptClaim(w.export, secrets.GVR, "")
		w.beta.AcceptClaim(w.export, secrets.GVR, "")
		w.alpha.Create(secrets.New("default", "token"))
		var text, lines screen
		w.watchResource(t, w.static(), secrets.GVR, textOutput{w: &text})
		w.watchResource(t, w.static(), secrets.GVR, dataOutput{&lines, "json", zap.NewNop()})
		text.await(t, "SYNCED")
		lines.await(t, "SYNCED")

		w.alpha.RejectClaim(w.export, secrets.GVR)
		text.await(t, "RELEASED  alpha|default/token   no longer visible")
		text.await(t, "as they have not accepted the claim: 1")
		if diff := cmp.Diff([]string{"ADDED alpha|default/token", "SYNCED", "RELEASED alpha|default/token"}, lines.changes(t)); diff != "" {
			t.Error(diff)
		}
	})
}

func TestControlCharactersStayText(t *testing.T) {
	const odd = "\x1b[2J\r\n\a\x7f\u009b\u202e\U000e0001é"
	for _, format := range []string{"text", "json"} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t)
			w.Shard("b").Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
				w.Header().Set("Content-Type", "application/json")
				w.WriteHeader(http.StatusForbidden)
				status := metav1.Status{Status: metav1.StatusFailure, Code: http.StatusForbidden, Message: "denied" + odd}
				status.APIVersion, status.Kind = "v1", "Status"
				if err := json.NewEncoder(w).Encode(status); err != nil {
					t.Error(err)
				}
			})
			var printed, logged screen
			var out output = textOutput{w: &printed}
			if format == "json" {
				out = dataOutput{&printed, "json", newLogger(&logged)}
			}
			w.watch(t, w.static(), out)
			printed.await(t, "ADDED")
			changed := widget("gear", 1)
			changed.Object["spec"] = map[string]any{odd: odd}
			changed = w.alpha.Update(changed)
			printed.await(t, "MODIFIED")
			printed.await(t, "denied")
			<-time.After(2 * time.Second)

			all := printed.String() + logged.String()
			if strings.ContainsFunc(all, func(r rune) bool { return r != '\n' && !strconv.IsPrint(r) }) {
				t.Errorf("%s: a control character in %q", format, all)
			}
			for text := range strings.Lines(printed.String()) {
				var l line
				switch {
				case !strings.Contains(text, "MODIFIED"):
				case format == "text":
					if want := `spec.\x1b[2J\r\n\a\x7f\u009b\u202e\U000e0001é`; !strings.Contains(text, want) {
						t.Errorf("no %s in %s", want, text)
					}
				case json.Unmarshal([]byte(text), &l) != nil || !cmp.Equal(changed, l.Object):
					t.Errorf("the object does not read back from %s", text)
				}
			}
		})
	}
}

func TestChangeNamesFieldsAndNoValues(t *testing.T) {
	for after, want := range map[string]string{
		`{"metadata":{"resourceVersion":"1"},"data":{"key":"old"}}`:    "unchanged, and sent again, as after a change of permission claims",
		`{"metadata":{"resourceVersion":"2"},"data":{"key":"old"}}`:    "same content, new version",
		`{"metadata":{"resourceVersion":"2"},"data":{"key":"secret"}}`: "data.key",
		`{"metadata":{},"status":{"ready":true}}`:                      "data, status",
		`{"metadata":{},"data":{"a":1,"b":1,"c":1,"d":1,"e":1}}`:       "data.a, data.b, data.c, data.d and 2 more",
	} {
		old := unstructured.Unstructured{Object: map[string]any{
			"metadata": map[string]any{"resourceVersion": "1"}, "data": map[string]any{"key": "old"},
		}}
		var obj unstructured.Unstructured
		if err := json.Unmarshal([]byte(after), &obj.Object); err != nil {
			t.Fatal(err)
		}
		if got := describeChange(&old, &obj); got != want {
			t.Errorf("%s: got %q, want %q", after, got, want)
		}
	}
}

// slowWriter lets one event through each second.
type slowWriter struct{ http.ResponseWriter }

func (w slowWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w slowWriter) Write(p []byte) (int, error) {
	for line := range bytes.Lines(p) {
		time.Sleep(time.Second)
		if _, err := w.ResponseWriter.Write(line); err != nil {
			return 0, err
		}
		if err := http.NewResponseController(w.ResponseWriter).Flush(); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

func TestALongSyncShowsProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		for i := range 10 {
			w.beta.Create(widget(fmt.Sprint("w", i), 1))
		}
		w.Shard("b").Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) { next.ServeHTTP(slowWriter{w}, r) }, fake.Verbs("watch"))
		var out screen
		w.watch(t, w.static(), textOutput{w: &out})
		out.await(t, "SYNCED")
		<-time.After(10 * time.Second)
		if before, after, _ := strings.Cut(out.String(), "SYNCED"); strings.Count(before, "objects so far") < 2 || strings.Contains(after, "so far") {
			t.Errorf("want progress only before the sync:\n%s", &out)
		}
	})
}
