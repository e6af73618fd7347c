package model_test

import (
	"errors"
	"slices"
	"time"

	kcpcache "github.com/kcp-dev/apimachinery/v2/pkg/cache"
	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shardwatch/shardwatch/informer"
)

// judge holds each conclusion of the informer against the truth. It follows every
// step, once the informer has nothing more to do.
func (w *world) judge() {
	w.observe()
	w.judgeOwnWrites()
	w.judgeEvents()
	w.judgeWaits()
	for _, name := range workspaceNames {
		ws := w.workspaces[name]
		w.judgeReads(ws)
		if w.Workspaces {
			_, err := w.factory.Workspaces().Get(logicalcluster.NewPath(name))
			w.judgeGone(ws, "Workspaces", err)
		}
	}
}

// judgeEvents goes through the witness's events since it was last called.
func (w *world) judgeEvents() {
	w.witness.mu.Lock()
	events := w.witness.kept
	w.witness.kept = nil
	w.witness.mu.Unlock()
	for _, e := range events {
		if e.new != nil {
			w.judgeAge(e.new)
		}
		if e.old == nil {
			if w.workspaces[logicalcluster.From(e.new).String()] == nil {
				w.failf("only this identity's objects are cached", "%s", keyOf(e.new))
			}
			continue
		}
		ws, key := w.workspaces[logicalcluster.From(e.old).String()], keyOf(e.old)
		switch {
		case e.released:
			if leftLongAgo := ws.leftUnread && !ws.visible(); !ws.hasMoved && !leftLongAgo || w.calm(ws, e.at) {
				w.failf("only a workspace that has moved out of sight is released", "%s", key)
			}
		case e.new == nil:
			if !w.ended.Has(e.old.UID) && !w.isExcused(ws, e.at) {
				w.failf("no delete is invented", "%s %v exists", key, e.old)
			}
		case e.new.UID != e.old.UID:
			w.failf("a new UID is a delete and an add", "%s went from %v to %v", key, e.old, e.new)
		case e.new.Write < e.old.Write:
			w.failf("an object never goes back", "%s went from %v to %v", key, e.old, e.new)
		case e.new.ResourceVersion == e.old.ResourceVersion:
			w.failf("an unchanged object causes no event", "%s stayed %v", key, e.old)
		}
	}
}

func (w *world) judgeReads(ws *workspace) {
	lister := w.informer.Lister().Cluster(logicalcluster.Name(ws.name))
	list, listErr := lister.List(nil)
	all, allErr := w.informer.Lister().List(nil)
	for n, name := range objectNames {
		t := ws.objects[n]
		if t.uid == "" || !ws.visible() {
			continue
		}
		key, lastAbsent := kcpcache.ToClusterAwareKey(ws.name, name.Namespace, name.Name), latest(t.absent, ws.absent)
		if _, err := w.informer.Lister().GetByKey(key); apierrors.IsNotFound(err) && !w.allows(ws, lastAbsent) {
			w.failf("a NotFound was true", "%s exists", key)
		}
		// A list may be as old as a stale shard's last event, but must have been whole then.
		hasKey := func(obj *widget) bool { return keyOf(obj) == key }
		lacks := listErr == nil && !slices.ContainsFunc(list, hasKey) || allErr == nil && !slices.ContainsFunc(all, hasKey)
		if lacks && !w.allows(ws, lastAbsent) && (w.calm(ws, time.Now()) || lastAbsent.Before(w.freshSince(ws))) {
			w.failf("a list was complete", "%s exists", key)
		}
	}
}

func (w *world) judgeGone(ws *workspace, who string, err error) {
	if errors.Is(err, informer.ErrWorkspaceGone) && ws.visible() && !w.allows(ws, ws.absent) {
		w.failf(`a "gone" was true`, "%s says so of %s", who, ws.name)
	}
}
