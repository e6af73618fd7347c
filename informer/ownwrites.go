package informer

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
)

// maxWriteAnswer is the size of the largest answer that ownWrites looks into.
const maxWriteAnswer = 4 << 20

// ownWrites tells the directory of the routed writes that succeed. Each proves
// that its workspace was not moving, which saves asking the shard.
type ownWrites struct {
	directory *place.Directory
	next      http.RoundTripper
}

type writeKey struct{}

// noteDestination fills in where the request of ctx goes, if it is a write.
func noteDestination(ctx context.Context, cluster string, shard *shardset.Shard) (isWrite bool) {
	write, isWrite := ctx.Value(writeKey{}).(*place.Write)
	if isWrite {
		write.Cluster, write.Shard = cluster, shard
	}
	return isWrite
}

// CancelRequest keeps client-go from logging a warning at each timeout. The context cancels the request.
func (ownWrites) CancelRequest(*http.Request) {}

func (t ownWrites) RoundTrip(req *http.Request) (*http.Response, error) {
	switch req.Method {
	case http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete:
	default:
		return t.next.RoundTrip(req)
	}
	dryRun, write := isDryRun(req), new(place.Write)
	resp, err := t.next.RoundTrip(req.WithContext(context.WithValue(req.Context(), writeKey{}, write)))
	if err != nil || dryRun || resp.StatusCode/100 != 2 || !strings.HasPrefix(resp.Header.Get("Content-Type"), runtime.ContentTypeJSON) {
		return resp, err
	}
	// If the read fails, the caller's read of the rest fails in the same way.
	start, _ := io.ReadAll(io.LimitReader(resp.Body, maxWriteAnswer))
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(start), resp.Body), resp.Body}

	var answer writeAnswer
	if json.Unmarshal(start, &answer) == nil {
		answer.fill(write, req.Method == http.MethodDelete)
		t.directory.NoteWrite(*write)
	}
	return resp, nil
}

// isDryRun errs towards true. A delete has its options in its body.
func isDryRun(req *http.Request) bool {
	if req.URL.Query().Has("dryRun") {
		return true
	}
	if req.Method != http.MethodDelete || req.Body == nil || req.Body == http.NoBody {
		return false
	}
	if req.GetBody == nil {
		return true
	}
	body, err := req.GetBody()
	if err != nil {
		return true
	}
	defer func() { _ = body.Close() }() // It is a copy in memory.
	var options struct {
		DryRun []string `json:"dryRun"`
	}
	return json.UnmarshalRead(body, &options) != nil || len(options.DryRun) > 0
}

// writeAnswer is the written object, or the Status of a delete.
type writeAnswer struct {
	Kind     string `json:"kind"`
	Metadata struct {
		UID               types.UID `json:"uid"`
		ResourceVersion   string    `json:"resourceVersion"`
		DeletionTimestamp string    `json:"deletionTimestamp"`
		GracePeriod       int64     `json:"deletionGracePeriodSeconds"`
		Finalizers        []string  `json:"finalizers"`
	} `json:"metadata"`
	Details struct {
		UID types.UID `json:"uid"`
	} `json:"details"`
}

func (a writeAnswer) fill(write *place.Write, isDelete bool) {
	if a.Kind == "Status" {
		write.UID, write.Deleted = a.Details.UID, isDelete
		return
	}
	meta := a.Metadata
	write.UID, write.Version = meta.UID, meta.ResourceVersion
	// A namespace has more finalizers, in its spec.
	write.Deleted = (isDelete || meta.DeletionTimestamp != "") && len(meta.Finalizers) == 0 && meta.GracePeriod == 0 && a.Kind != "Namespace"
}
