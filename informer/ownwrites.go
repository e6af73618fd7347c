package informer

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/internal/core/cache"
	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
	"github.com/shardwatch/shardwatch/internal/private"
)

// This file tells the informers of each write through the factory's config that succeeds.

// maxAnswerBytes is the size of the largest answer that is looked into.
const maxAnswerBytes = 4 << 20

// ownWrite is one that has succeeded. If its answer could not be read, it has only a key. Reads then
// wait until the cache is as far as the shard was afterwards.
type ownWrite struct {
	cache.Write
	shard *shardset.Shard
	// labels are the object's. They are nil if the answer does not have them.
	labels labels.Set
}

func isWrite(req *http.Request) bool {
	return slices.Contains([]string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}, req.Method)
}

// acceptJSON keeps a write's answer readable. client-go decodes whatever type the answer has.
func acceptJSON(req *http.Request) {
	isBinary := func(offer string) bool { return strings.Contains(offer, "protobuf") || strings.Contains(offer, "cbor") }
	if accept := req.Header.Get("Accept"); isBinary(accept) {
		req.Header = req.Header.Clone()
		req.Header.Set("Accept", strings.Join(append(slices.DeleteFunc(strings.Split(accept, ","), isBinary), runtime.ContentTypeJSON), ","))
	}
}

// isDryRun looks into the body of a delete, which has its options in JSON or protobuf.
func isDryRun(req *http.Request) (is, known bool) {
	switch {
	case req.URL.Query().Get("dryRun") != "":
		return true, true
	case req.Method != http.MethodDelete || req.Body == nil || req.Body == http.NoBody:
		return false, true
	case req.GetBody == nil:
		return false, false
	}
	body, err := req.GetBody()
	if err != nil {
		return false, false
	}
	defer func() { _ = body.Close() }() // It is a copy in memory.
	options, err := io.ReadAll(io.LimitReader(body, maxAnswerBytes))
	return bytes.Contains(options, []byte(metav1.DryRunAll)), err == nil // No other option can have that text.
}

// peekBody returns the start of an answer, and leaves all of it to be read.
func peekBody(resp *http.Response) []byte {
	start, _ := io.ReadAll(io.LimitReader(resp.Body, maxAnswerBytes)) // The caller's read of the rest fails in the same way.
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
	dryRun, known := isDryRun(req)
	if dryRun {
		return w, false
	}
	var answer writeAnswer
	if !known || !strings.HasPrefix(resp.Header.Get("Content-Type"), runtime.ContentTypeJSON) || json.Unmarshal(peekBody(resp), &answer) != nil {
		answer = writeAnswer{}
	}
	namespace, name, subresource := path.Object()
	meta, isDelete := answer.Metadata, req.Method == http.MethodDelete
	switch {
	case answer.Kind == "Status" && isDelete && name != "":
		w.UID, w.Final = answer.Details.UID, answer.Details.UID != ""
	case meta.UID != "" && meta.ResourceVersion != "":
		w.UID, w.Version, name = meta.UID, meta.ResourceVersion, cmp.Or(name, meta.Name)
		// A namespace has more finalizers, in its spec.
		w.Final = (isDelete || meta.DeletionTimestamp != "") && len(meta.Finalizers) == 0 && meta.GracePeriod == 0 && answer.Kind != "Namespace"
		if subresource == "" || subresource == "status" {
			w.labels = labels.Merge(meta.Labels, nil)
		}
		if answer.Kind == "Namespace" && subresource == "finalize" {
			w.Version = "" // It may have ended the namespace, and then has an old version.
		}
	}
	if name == "" {
		namespace = ""
	}
	w.Key, w.shard = keys.Join(to.cluster, namespace, name), to.shard
	return w, true
}

// noteWrite must end before the caller gets the answer.
func (f *Factory) noteWrite(ctx context.Context, path kcpurl.Request, w ownWrite) {
	cluster := keys.Cluster(w.Key)
	f.directory.NoteWrite(place.Write{Cluster: cluster, Shard: w.shard, UID: w.UID, Version: w.Version, Deleted: w.Final})
	entry := private.Write{Stamp: private.Stamp{UID: w.UID, Version: w.Version}}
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

// noteWrite returns nothing if the informer shows the write already, or never will.
func (i *Informer[T]) noteWrite(w ownWrite) []private.Awaited {
	if _, namespace, name := keys.Split(w.Key); i.filter.whyExcluded(namespace, name) != nil {
		return nil
	}
	hides := w.labels != nil && i.filter.labels != nil && !i.filter.labels.Matches(w.labels)
	pending := i.cache.NoteWrite(w.Write, w.shard, hides)
	if pending == nil {
		return nil
	}
	return []private.Awaited{{IsPending: pending.HoldsUpReads, Wait: func(ctx context.Context) { i.cache.AwaitWrite(ctx, pending) }}}
}
