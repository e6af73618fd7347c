package informer

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/internal/codec/wire"
	"github.com/shardwatch/shardwatch/internal/core/cache"
	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
	"github.com/shardwatch/shardwatch/internal/private"
)

// This file tells the informers of each write through the factory's config that succeeds.

// maxAnswerBytes is the most that is read of a body to find out what a write did.
const maxAnswerBytes = 4 << 20

// ownWrite is a write that has succeeded. If its response could not be read, it has only a key. Reads then wait until the cache
// has reached a resource version that the shard had after the write.
type ownWrite struct {
	cache.Write
	shard *shardset.Shard
	// labels are the object's. They are nil if the response does not have them.
	labels labels.Set
	// certain is [private.Write.Certain].
	certain bool
}

func isWrite(req *http.Request) bool {
	return slices.Contains([]string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}, req.Method)
}

// acceptJSON asks for JSON instead of protobuf or CBOR, so that readWrite can parse the response. client-go decodes any of
// them.
func acceptJSON(req *http.Request) {
	isBinary := func(offer string) bool { return strings.Contains(offer, "protobuf") || strings.Contains(offer, "cbor") }
	if accept := req.Header.Get("Accept"); isBinary(accept) {
		req.Header = req.Header.Clone()
		req.Header.Set("Accept", strings.Join(append(slices.DeleteFunc(strings.Split(accept, ","), isBinary), runtime.ContentTypeJSON), ","))
	}
}

// bodyOf returns a copy of the start of a request's body, if that can be had.
func bodyOf(req *http.Request) (start []byte, known bool) {
	if req.GetBody == nil {
		return nil, req.Body == nil || req.Body == http.NoBody
	}
	body, err := req.GetBody()
	if err != nil {
		return nil, false
	}
	defer func() { _ = body.Close() }() // It is a copy in memory.
	start, err = io.ReadAll(io.LimitReader(body, maxAnswerBytes))
	return start, err == nil
}

// peekBody returns the start of a response's body. The caller can still read the whole body.
func peekBody(resp *http.Response) []byte {
	buffer := bytes.NewBuffer(make([]byte, 0, min(max(resp.ContentLength, 0), maxAnswerBytes)+bytes.MinRead))
	_, _ = buffer.ReadFrom(io.LimitReader(resp.Body, maxAnswerBytes)) // The caller's read of the rest fails in the same way.
	start := buffer.Bytes()
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(start), resp.Body), resp.Body}
	return start
}

// writeAnswer is the written object, or the Status of a delete.
type writeAnswer struct {
	Kind     string `json:"kind"`
	Metadata struct {
		Name              string     `json:"name"`
		UID               types.UID  `json:"uid"`
		ResourceVersion   string     `json:"resourceVersion"`
		Labels            labels.Set `json:"labels"`
		DeletionTimestamp string     `json:"deletionTimestamp"`
		GracePeriod       int64      `json:"deletionGracePeriodSeconds"`
		Finalizers        []string   `json:"finalizers"`
	} `json:"metadata"`
	Details struct {
		UID types.UID `json:"uid"`
	} `json:"details"`
}

// readWrite returns what a request has written. ok is false for a dry run.
func readWrite(req *http.Request, path kcpurl.Request, to destination, resp *http.Response) (w ownWrite, ok bool) {
	sent, known := bodyOf(req)
	isDelete := req.Method == http.MethodDelete
	// A delete has its options in its body, as JSON or protobuf. No other option can have that text.
	if req.URL.Query().Get("dryRun") != "" || isDelete && bytes.Contains(sent, []byte(metav1.DryRunAll)) {
		return w, false
	}
	var answer writeAnswer
	if isDelete && !known || !strings.HasPrefix(resp.Header.Get("Content-Type"), runtime.ContentTypeJSON) || json.Unmarshal(peekBody(resp), &answer) != nil {
		answer = writeAnswer{}
	}
	namespace, name, subresource := path.Object()
	meta := answer.Metadata
	switch {
	case answer.Kind == "Status" && isDelete && name != "":
		w.UID, w.Final = answer.Details.UID, answer.Details.UID != ""
	case meta.UID != "" && meta.ResourceVersion != "":
		w.UID, w.Version, name = meta.UID, meta.ResourceVersion, cmp.Or(name, meta.Name)
		// A namespace has more finalizers, in its spec.
		w.Final = (isDelete || meta.DeletionTimestamp != "") && len(meta.Finalizers) == 0 && meta.GracePeriod == 0 && answer.Kind != "Namespace"
		isConditional := bytes.Contains(sent, []byte("resourceVersion")) && !bytes.Contains(sent, []byte(strconv.Quote(w.Version)))
		w.certain = !isDelete && !w.Final && (req.Method == http.MethodPost || isConditional)
		if subresource == "" || subresource == "status" {
			w.labels = labels.Merge(meta.Labels, nil)
		}
		if answer.Kind == "Namespace" && subresource == "finalize" {
			w.Version = "" // It may have ended the namespace, and then has an old version.
		}
	case req.Method == http.MethodPost && name == "":
		// The request may name the object. Otherwise all reads of the workspace have to wait.
		name = wire.NameOf(sent)
	}
	if name == "" {
		namespace = ""
	}
	w.Key, w.shard = keys.Join(to.cluster, namespace, name), to.shard
	return w, true
}

// noteWrite tells the directory and the informers of a write. It must return before the caller receives the response.
func (f *Factory) noteWrite(ctx context.Context, path kcpurl.Request, w ownWrite) {
	cluster := keys.Cluster(w.Key)
	f.directory.NoteWrite(place.Write{Cluster: cluster, Shard: w.shard, UID: w.UID, Version: w.Version, Deleted: w.Final})
	entry := private.Write{Stamp: private.Stamp{UID: w.UID, Version: w.Version}, Certain: w.certain}
	if w.Final {
		entry.Stamp.Version = ""
	}
	for _, m := range f.members() {
		// All versions of a resource have the same objects, and so do both groups of Events.
		if place.ClaimName(m.merged().Streams().Resource.GroupResource()) == place.ClaimName(path.Resource.GroupResource()) {
			entry.Awaited = append(entry.Awaited, m.noteWrite(w)...)
		}
	}
	f.works.noteWrite(cluster, entry, private.JournalOf(ctx))
}

// noteUnknownWrite makes reads of a workspace wait for any write that another replica may have made or seen there.
func (f *Factory) noteUnknownWrite(p place.Place) {
	hasObjects := slices.ContainsFunc(f.members(), func(m member) bool { return m.merged().HasCluster(p.Name) })
	if !hasObjects && (!p.Known || p.HasEnded()) {
		return // No shard could be asked for it.
	}
	for _, m := range f.members() {
		m.merged().NoteWrite(cache.Write{Key: keys.Join(p.Name, "", ""), Began: f.directory.Now()}, nil, false)
	}
}

// noteWrite returns nothing if the informer has the write already, or never will.
func (i *Informer[T]) noteWrite(w ownWrite) []private.Awaited {
	if _, namespace, name := keys.Split(w.Key); i.filter.whyExcluded(namespace, name) != nil {
		return nil
	}
	hides := w.labels != nil && !i.filter.matches(w.Key, w.labels)
	pending := i.cache.NoteWrite(w.Write, w.shard, hides)
	if pending == nil {
		return nil
	}
	return []private.Awaited{{IsPending: pending.HoldsUpReads, Wait: func(ctx context.Context) { i.cache.AwaitWrite(ctx, pending) }}}
}
