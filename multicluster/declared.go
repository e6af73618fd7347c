package multicluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/kcp-dev/logicalcluster/v3"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/log"
	mc "sigs.k8s.io/multicluster-runtime/pkg/multicluster"

	"github.com/shardwatch/shardwatch/informer"
)

// This file starts informers that no engaged workspace has asked for.

// startDeclared has a handler apart from the one that engages workspaces, as it waits for discovery.
func (p *Provider) startDeclared() error {
	if len(p.kinds.declared) == 0 {
		return nil
	}
	logged := map[form]bool{}
	_, err := p.workspaces.AddHandler(p.ctx, informer.Handler[informer.Workspace]{OnAdd: func(ws informer.Workspace, _ bool) {
		for f := range p.kinds.declared {
			if p.resources.running(f) != nil {
				continue
			}
			if _, err := p.resourceVia(p.ctx, ws.Name, f); err != nil && !logged[f] && !errors.Is(err, mc.ErrClusterNotFound) && p.ctx.Err() == nil {
				logged[f] = true
				log.Log.WithName("shardwatch").Error(err, "Cannot start the informer of a declared type yet", "kind", f.gvk.Kind)
			}
		}
	}})
	return err
}

// whyNotDeclared is for a read.
func (p *Provider) whyNotDeclared(f form) error {
	if _, declared := p.kinds.declared[f]; declared || !p.declaredOnly || p.resources.running(f) != nil {
		return nil
	}
	p.mu.RLock()
	defer p.mu.RUnlock()
	if p.awaited[f] != nil {
		return nil
	}
	return fmt.Errorf("%w: give a %v to WithDeclaredType or WithLiveReads", &cache.ErrResourceNotCached{GVK: f.gvk}, f.goType)
}

// resourceVia starts an informer with the discovery of a workspace.
func (p *Provider) resourceVia(ctx context.Context, name logicalcluster.Name, f form) (*resource, error) {
	w, err := p.cluster(name)
	if err != nil {
		return nil, err
	}
	return w.resource(ctx, f)
}
