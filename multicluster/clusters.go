package multicluster

import (
	"errors"
	"fmt"

	"github.com/kcp-dev/logicalcluster/v3"
	"sigs.k8s.io/controller-runtime/pkg/log"
	mc "sigs.k8s.io/multicluster-runtime/pkg/multicluster"

	"github.com/shardwatch/shardwatch/informer"
)

// This file keeps a cluster for each workspace that is bound, and engages those that are this replica's.

func (p *Provider) workspaceHandler() informer.Handler[informer.Workspace] {
	return informer.Handler[informer.Workspace]{
		OnAdd:     func(ws informer.Workspace, _ bool) { p.update(ws) },
		OnUpdate:  func(_, ws informer.Workspace) { p.update(ws) },
		OnDelete:  func(ws informer.Workspace) { p.remove(ws, informer.ErrWorkspaceGone) },
		OnRelease: func(ws informer.Workspace) { p.remove(ws, informer.ErrNotOwned) },
	}
}

func (p *Provider) update(ws informer.Workspace) {
	if ws.Standby {
		p.mu.Lock()
		defer p.mu.Unlock()
		if w := p.clusters[ws.Name]; w != nil {
			w.disengage()
		}
	} else if _, err := p.settle(ws.Name); err != nil && !errors.Is(err, mc.ErrClusterNotFound) && p.ctx.Err() == nil {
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

// cluster returns a workspace's cluster. Whoever comes first, the handler or a caller of Get, makes it.
func (p *Provider) cluster(name logicalcluster.Name) (*workspace, error) {
	p.mu.RLock()
	w := p.clusters[name]
	p.mu.RUnlock()
	if w != nil {
		return w, nil
	}
	return p.settle(name)
}

// settle makes a workspace's cluster if there is none, and engages it if it is this replica's.
func (p *Provider) settle(name logicalcluster.Name) (*workspace, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// Whatever changes while the lock is held, the handler has yet to hear of it.
	ws, err := p.workspaces.Get(name.Path())
	w := p.clusters[name]
	switch {
	case err != nil:
		return nil, clusterNotFound(err)
	case p.ctx.Err() != nil:
		return nil, fmt.Errorf("the provider has %w", informer.ErrStopped)
	case w == nil:
		if w, err = newWorkspace(p, name); err != nil {
			return nil, err
		}
		p.clusters[name] = w
	}
	if !ws.Standby && w.engagement == nil {
		w.engagement = newEngagement(w)
		if p.engager != nil {
			p.engager.engage(w.engagement)
		}
	}
	return w, nil
}

func notFoundAs(name logicalcluster.Name, why error) error {
	return clusterNotFound(fmt.Errorf("workspace %q is %w", name, why))
}
