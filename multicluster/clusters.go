package multicluster

import (
	"errors"
	"fmt"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"sigs.k8s.io/controller-runtime/pkg/log"
	mc "sigs.k8s.io/multicluster-runtime/pkg/multicluster"

	"github.com/shardwatch/shardwatch/informer"
)

// This file keeps a cluster for each workspace that is bound and is this replica's.

// startPatience is how long a replica may own workspaces before its manager starts.
const startPatience = time.Minute

func (p *Provider) workspaceHandler() informer.Handler[informer.Workspace] {
	return informer.Handler[informer.Workspace]{
		OnAdd: func(ws informer.Workspace, _ bool) { p.add(ws) },
		OnUpdate: func(_, ws informer.Workspace) {
			if ws.Standby {
				p.remove(ws, informer.ErrNotOwned)
			} else {
				p.add(ws)
			}
		},
		OnDelete:  func(ws informer.Workspace) { p.remove(ws, informer.ErrWorkspaceGone) },
		OnRelease: func(ws informer.Workspace) { p.remove(ws, informer.ErrNotOwned) },
	}
}

func (p *Provider) add(ws informer.Workspace) {
	if _, err := p.cluster(ws.Name); err != nil && !errors.Is(err, mc.ErrClusterNotFound) && p.ctx.Err() == nil {
		log.Log.WithName("shardwatch").Error(err, "Cannot make a client for a workspace", "cluster", ws.Name)
	}
}

func (p *Provider) remove(ws informer.Workspace, why error) {
	p.mu.Lock()
	w := p.clusters[ws.Name]
	delete(p.clusters, ws.Name)
	p.mu.Unlock()
	if w != nil {
		w.leave(why)
	}
}

// cluster returns a workspace's cluster. Whoever comes first, add or a caller of
// Get, makes and engages it.
//
// One that is refused as another replica's is removed at once. The request for it will be
// dropped, and only a new engagement queues that again.
func (p *Provider) cluster(name logicalcluster.Name) (*workspace, error) {
	p.mu.RLock()
	w := p.clusters[name]
	p.mu.RUnlock()
	if w != nil && (!p.replicated || p.whyNotOurs(name) == nil) {
		return w, nil
	}

	var dropped *workspace
	defer func() {
		if dropped != nil {
			dropped.leave(informer.ErrNotOwned)
		}
	}()
	p.mu.Lock()
	defer p.mu.Unlock()
	// Whatever changes while the lock is held, the handler has yet to hear of it.
	err := p.whyNotOurs(name)
	switch w = p.clusters[name]; {
	case errors.Is(err, informer.ErrNotOwned):
		dropped = w
		delete(p.clusters, name)
		return nil, err
	case w != nil:
		return w, nil
	case p.ctx.Err() != nil:
		return nil, fmt.Errorf("the provider has %w", informer.ErrStopped)
	case err != nil:
		return nil, err
	}
	if w, err = newWorkspace(p, name); err != nil {
		return nil, err
	}
	p.clusters[name] = w
	if p.engager != nil {
		p.engager.engage(w)
	} else if p.replicated {
		p.warning.Do(func() { time.AfterFunc(startPatience, p.warnIfNotStarted) })
	}
	return w, nil
}

func (p *Provider) whyNotOurs(name logicalcluster.Name) error {
	switch ws, err := p.workspaces.Get(name.Path()); {
	case err != nil:
		return clusterNotFound(err)
	case ws.Standby:
		return notFoundAs(name, informer.ErrNotOwned)
	}
	return nil
}

func (p *Provider) warnIfNotStarted() {
	p.mu.RLock()
	started := p.engager != nil
	p.mu.RUnlock()
	if !started {
		log.Log.WithName("shardwatch").Error(nil, "This replica owns shards, and its manager has not started, so nothing reconciles them",
			"advice", "Turn the manager's leader election off: the group of replicas takes its place.")
	}
}

func notFoundAs(name logicalcluster.Name, why error) error {
	return clusterNotFound(fmt.Errorf("workspace %q is %w", name, why))
}
