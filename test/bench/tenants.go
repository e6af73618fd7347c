package main

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sort"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// This file is a shard for a whole provider. Each widget has a Secret of the same name. Unlike a [shard], it takes
// writes, and remembers its changes. It ignores failed writes: they mean that the client has left.

type tenantShard struct {
	data dataset
	// objects has the numbers of its widgets, and clusters those of its workspaces.
	objects  []int
	clusters map[logicalcluster.Name]int

	mu      sync.Mutex
	version int
	states  map[int]widgetState
	changes []widgetChange
	// changed is closed by the next change.
	changed chan struct{}
}

// widgetState is zero for a widget that has not changed.
type widgetState struct{ version, specChanges, observed int }

type widgetChange struct {
	version int
	frame   []byte
}

func newTenantShard(data dataset, number int) *tenantShard {
	sh := &tenantShard{data: data, clusters: map[logicalcluster.Name]int{}}
	for n := range data.Objects {
		if data.shardOf(n) == number {
			sh.objects, sh.clusters[data.clusterOf(n)] = append(sh.objects, n), n%data.Workspaces
		}
	}
	return sh
}

func (sh *tenantShard) reset() {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	sh.version, sh.states, sh.changes, sh.changed = sh.data.Objects+1, map[int]widgetState{}, nil, make(chan struct{})
}

func (sh *tenantShard) widget(n int, state widgetState) []byte {
	w := sh.data.object(n, max(state.version, n+1), 0).(*Widget)
	if sh.data.UpToDate {
		return mustJSON(w)
	}
	w.Generation, w.Status.ObservedGeneration, w.Status.Conditions[0].ObservedGeneration = int64(1+state.specChanges), int64(state.observed), int64(state.observed)
	return mustJSON(w)
}

// secretOf returns the Secret that a widget owns.
func secretOf(w *Widget) *corev1.Secret {
	password := sha256.Sum256([]byte(w.Name))
	return &corev1.Secret{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: w.Namespace, Name: w.Name,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(w, widgets.GroupVersion().WithKind("Widget"))},
		},
		Type: corev1.SecretTypeOpaque, Data: map[string][]byte{"password": password[:]},
	}
}

// secret adds what kcp would.
func (sh *tenantShard) secret(n int) []byte {
	w := sh.data.object(n, n+1, 0).(*Widget)
	s := secretOf(w)
	s.UID, s.ResourceVersion, s.CreationTimestamp, s.Annotations = "5"+w.UID[1:], w.ResourceVersion, w.CreationTimestamp, w.Annotations
	s.Labels = map[string]string{"claimed.internal.apis.kcp.io/" + strings.Repeat("5e", 19): strings.Repeat("5e", 18)}
	s.ManagedFields = []metav1.ManagedFieldsEntry{{
		Manager: exportName, Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: "v1", Time: &w.CreationTimestamp, FieldsType: "FieldsV1",
		FieldsV1: metav1.NewFieldsV1(`{"f:data":{".":{},"f:password":{}},"f:metadata":{"f:ownerReferences":{".":{},"k:{\"uid\":\"` + string(w.UID) + `\"}":{}}},"f:type":{}}`),
	}}
	return mustJSON(s)
}

func jsonFrame(event watch.EventType, obj []byte) []byte {
	return fmt.Appendf(nil, "{\"type\":%q,\"object\":%s}\n", event, obj)
}

// change returns the widget's new state.
func (sh *tenantShard) change(n int, edit func(*widgetState)) []byte {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	state := sh.states[n]
	edit(&state)
	sh.version++
	state.version = sh.version
	obj := sh.widget(n, state)
	sh.states[n], sh.changes = state, append(sh.changes, widgetChange{sh.version, jsonFrame(watch.Modified, obj)})
	close(sh.changed)
	sh.changed = make(chan struct{})
	return obj
}

func (sh *tenantShard) changeAllSpecs() {
	for _, n := range sh.objects {
		sh.change(n, func(state *widgetState) { state.specChanges++ })
	}
}

// writeStatus marks the widget as done, whatever the request's body says.
func (sh *tenantShard) writeStatus(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	n, _ := strconv.Atoi(strings.TrimPrefix(r.PathValue("name"), "widget-"))
	_, _ = w.Write(sh.change(n, func(state *widgetState) { state.observed = 1 + state.specChanges }))
}

// snapshot returns the number of a resource's objects, what encodes each, and their version.
func (sh *tenantShard) snapshot(resource string) (count int, object func(int) []byte, version int) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	switch resource {
	case widgets.Resource:
		states := sh.states
		return len(sh.objects), func(at int) []byte {
			sh.mu.Lock()
			state := states[sh.objects[at]]
			sh.mu.Unlock()
			return sh.widget(sh.objects[at], state)
		}, sh.version
	case secrets.Resource:
		return len(sh.objects), func(at int) []byte { return sh.secret(sh.objects[at]) }, sh.version
	}
	return len(sh.clusters), func(at int) []byte { return binding(sh.data.clusterOf(sh.objects[at]), sh.objects[at]) }, sh.version
}

// read responds to a watch, or to a list of one item.
func (sh *tenantShard) read(w http.ResponseWriter, r *http.Request) {
	resource, cluster := r.PathValue("resource"), logicalcluster.Name(r.PathValue("cluster"))
	count, object, version := sh.snapshot(resource)
	workspace, isHere := sh.clusters[cluster]
	switch {
	case r.URL.Query().Has("watch"):
		s := &stream{ResponseWriter: w, request: r, bookmark: bookmarkOf(resource)}
		from := number(r, "resourceVersion")
		if s.wantsSnapshot() {
			for at := range count {
				s.send(jsonFrame(watch.Added, object(at)))
			}
			s.send(s.opening(version))
			from = version
		}
		sh.follow(s, resource, from)
	case cluster == "*":
		writeList(w, version, object(0))
	case isHere && resource == "apibindings":
		time.Sleep(askTime)
		writeList(w, version, binding(cluster, workspace))
	default:
		w.WriteHeader(http.StatusForbidden)
	}
}

func bookmarkOf(resource string) func(metav1.ObjectMeta) []byte {
	at := slices.IndexFunc(served, func(r metav1.APIResource) bool { return r.Name == resource })
	kind := metav1.TypeMeta{APIVersion: groupVersionOf(served[at]), Kind: served[at].Kind}
	return func(meta metav1.ObjectMeta) []byte {
		return jsonFrame(watch.Bookmark, mustJSON(&metav1.PartialObjectMetadata{TypeMeta: kind, ObjectMeta: meta}))
	}
}

// follow sends the changes after a version.
func (sh *tenantShard) follow(s *stream, resource string, from int) {
	s.Header().Set("Content-Type", runtime.ContentTypeJSON)
	s.send(nil)
	bookmark, timeout := s.timers()
	for wantsBookmark := false; ; {
		sh.mu.Lock()
		changes, changed, version := sh.changes, sh.changed, sh.version
		sh.mu.Unlock()
		if resource != widgets.Resource {
			changes, changed = nil, nil
		}
		for _, change := range changes[sort.Search(len(changes), func(at int) bool { return changes[at].version > from }):] {
			s.send(change.frame)
		}
		if from = version; wantsBookmark {
			s.send(s.bookmark(metav1.ObjectMeta{ResourceVersion: strconv.Itoa(version)}))
		}
		select {
		case <-changed:
			wantsBookmark = false
		case <-bookmark:
			wantsBookmark = true
		case <-timeout:
			return
		case <-s.request.Context().Done():
			return
		}
	}
}
