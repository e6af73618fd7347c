package informer

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
)

// StatusHandler serves [Factory.Status] as a table, or as JSON when asked with ?format=json or an Accept header. It exposes
// URLs and error messages and checks no credentials, so serve it where metrics are served.
func (f *Factory) StatusHandler() http.Handler { return statusHandler(f.statusForPage, table) }

func statusHandler[S any](status func() S, table func(S) []byte) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		format := strings.ToLower(strings.TrimSpace(r.URL.Query().Get("format")))
		if format == "" && strings.Contains(r.Header.Get("Accept"), "application/json") {
			format = "json"
		}
		w.Header().Set("X-Content-Type-Options", "nosniff")
		// A failed write means that the client has left.
		switch format {
		case "json":
			w.Header().Set("Content-Type", "application/json")
			_ = json.MarshalWrite(w, status(), statusJSON, jsontext.WithIndent("  "))
		case "", "table":
			w.Header().Set("Content-Type", "text/plain; charset=utf-8")
			_, _ = w.Write(table(status()))
		default:
			http.Error(w, fmt.Sprintf("unknown format %q: use json or table", format), http.StatusBadRequest)
		}
	})
}

// MarshalJSON writes the error as its text.
func (s SourceStatus) MarshalJSON() ([]byte, error) {
	type fields SourceStatus
	return json.Marshal(fields(s), statusJSON)
}

// MarshalJSON writes errors as their text, and adds the reason's advice.
func (s ShardStatus) MarshalJSON() ([]byte, error) {
	type fields ShardStatus
	return json.Marshal(struct {
		fields
		Advice string `json:"advice,omitzero"`
	}{fields(s), s.Reason.Advice()}, statusJSON)
}

var statusJSON = json.JoinOptions(
	json.Deterministic(true), jsontext.AllowInvalidUTF8(true),
	json.WithMarshalers(json.MarshalToFunc(func(enc *jsontext.Encoder, err *error) error {
		return enc.WriteToken(jsontext.String((*err).Error()))
	})),
)

func table(status Status) []byte {
	var out bytes.Buffer
	switch source := status.Source; {
	case !source.Answered:
		out.WriteString("Source: no response yet\n")
	case source.Endpoints == 0:
		out.WriteString("Source: no endpoints, so every cache is empty\n")
	default:
		fmt.Fprintf(&out, "Source: %d endpoints\n", source.Endpoints)
	}
	if status.Source.Err != nil {
		fmt.Fprintf(&out, "Source error: %v\n", status.Source.Err)
	}
	if saved := status.SavedCache; saved != nil && cmp.Or(saved.Err, saved.Damage) != nil {
		fmt.Fprintf(&out, "Saved cache: %v\n", cmp.Or(saved.Err, saved.Damage))
	}
	if status.Replicas != nil {
		status.Replicas.writeTable(&out)
	}
	for _, c := range status.Controllers {
		c.writeTable(&out)
	}
	for _, r := range append(status.Resources, status.Workspaces) {
		fmt.Fprintf(&out, "\n%s: synced %t, %d handlers, backlog %d\n", r.Resource, r.Synced, r.Handlers, r.Backlog)
		var rows bytes.Buffer
		rows.WriteString("SHARD\tSTATE\tFOR\tOBJECTS\tVERSION\tERROR\n")
		for _, s := range r.Shards {
			fmt.Fprintf(&rows, "%s\t%s\t%v\t%d\t%s\t%s\n", s.displayName(), s.State,
				time.Since(s.Since).Round(time.Second), s.Objects, printable.String(cmp.Or(s.Version, "-")), cmp.Or(progress.Cause(s.Err), "-"))
		}
		writeColumns(&out, &rows)
		if r.CacheBytes > 0 {
			fmt.Fprintf(&out, "Size: about %d KiB\n", (r.CacheBytes+1023)/1024)
		}
		if r.HeldDeletes > 0 {
			fmt.Fprintf(&out, "Held: %d deletes, for example as %s\n", r.HeldDeletes, r.HeldMessage)
		}
		for _, s := range r.Shards {
			if s.Reason != "" {
				fmt.Fprintf(&out, "%s on %s: %s\n", s.Reason, s.displayName(), s.Reason.Advice())
			}
			if s.Resumed {
				fmt.Fprintf(&out, "Resumed: %s started from the saved cache\n", s.displayName())
			}
			if s.DeletesUnchecked {
				fmt.Fprintf(&out, "Not checked: deletes from %s are passed on at once, so a move can look like one\n", s.displayName())
			}
			if s.LeftOut {
				fmt.Fprintf(&out, "Left out: the source no longer names %s, so it will be removed once it has no workspaces\n", s.displayName())
			}
			for _, key := range slices.Sorted(maps.Keys(s.Skipped)) {
				fmt.Fprintf(&out, "Skipped: %v\n", s.Skipped[key])
			}
		}
	}
	return out.Bytes()
}

func (s ShardStatus) displayName() string {
	if s.KCPName == "" {
		return printable.String(s.Shard)
	}
	return printable.String(s.Shard + " (" + s.KCPName + ")")
}

func writeColumns(out, rows *bytes.Buffer) {
	columns := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, _ = rows.WriteTo(columns) // It writes to memory.
	_ = columns.Flush()
}
