package fake

import (
	"errors"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Move is a workspace's move to another shard. Call [Move.Arrive] and [Move.Leave] once each, in either order. The first call
// copies the workspace's objects to the destination, with the same UIDs and new resource versions. So, as in kcp, the copy
// always comes before the origin's deletes, and some shard always stores the workspace's APIBindings.
//
// Until both calls are made, nothing can be bound or unbound in the workspace, and no export can be changed.
type Move struct {
	ws            *Workspace
	from, to      *Shard
	cargo         []cargo // what the first half has copied
	arrived, left bool
	// postponed has the objects to reconcile when it is over.
	postponed []ref
}

// cargo is a workspace's objects of one resource.
type cargo struct {
	resource schema.GroupResource
	objects  []*object
}

// refusedOn reports whether a shard answers the workspace's requests with 503.
func (m *Move) refusedOn(s *Shard) bool {
	return m != nil && (s == m.from && !m.left || s == m.to)
}

// BeginMove starts to move the workspace. The destination at once joins the endpoint slices of the exports that the workspace
// binds, before it can serve them.
//
// Requests for the workspace then get 503: from the origin until [Move.Leave], and from the destination until both Leave and
// [Move.Arrive]. Wildcard requests and the methods of [Workspace] still work.
func (ws *Workspace) BeginMove(to *Shard) (m *Move) {
	ws.k.t.Helper()
	ws.must("BeginMove", func() error {
		if err := ws.k.owns(to); err != nil {
			return err
		}
		switch {
		case ws.cluster == rootCluster || ws.cluster == systemCluster:
			return errors.New("this workspace cannot move")
		case ws.move != nil:
			return errors.New("the workspace is already moving")
		case to == ws.shard:
			return errors.New("the workspace is already on that shard")
		case to.removed:
			return errors.New("the destination was removed")
		}
		m = &Move{ws: ws, from: ws.shard, to: to}
		ws.move = m
		for _, b := range ws.bindings {
			to.expected[b.export]++
		}
		ws.k.enqueueEverywhere(slicesAPI)
		return nil
	})
	return m
}

// Arrive makes the destination serve the resources that the workspace binds. If it comes before Leave, both shards expose the
// workspace's objects until Leave.
func (m *Move) Arrive() {
	m.ws.k.t.Helper()
	m.half("Arrive", &m.arrived, func() {
		m.ws.shard = m.to
		for _, b := range m.ws.bindings {
			m.to.expected[b.export]--
			m.to.countBinding(b.export, +1)
		}
	})
}

// Leave deletes the workspace's objects from the origin. It ignores finalizers, and does not change the objects first. All
// deletes of one resource have the same resource version.
//
// If it comes before Arrive, it simulates a destination that starts to serve late. The destination then exposes the workspace's
// APIBindings. But the exported resources are [Unserved] there, unless another workspace on that shard binds the same export.
func (m *Move) Leave() {
	m.ws.k.t.Helper()
	m.half("Leave", &m.left, func() {
		for _, cargo := range m.cargo {
			m.from.version++
			for _, o := range cargo.objects {
				if c := m.from.collectionOf(cargo.resource); c.get(o.key) != nil { // A new identity can have dropped it.
					c.apply(change{version: m.from.version, before: c.get(o.key)}, m.ws.k.options.history)
				}
			}
		}
		if !m.arrived {
			m.ws.shard = nil
		}
		for _, b := range m.ws.bindings {
			m.from.countBinding(b.export, -1)
		}
	})
}

func (m *Move) half(verb string, done *bool, step func()) {
	m.ws.k.t.Helper()
	m.ws.k.must(verb+" of "+m.ws.path, func() error {
		if *done {
			return errors.New("it was already called")
		}
		if !m.arrived && !m.left {
			m.copyToDestination()
		}
		*done = true
		step()
		if m.arrived && m.left {
			m.ws.move, m.cargo = nil, nil
			m.ws.enqueueInParent()
			for _, r := range m.postponed {
				r.enqueue()
			}
		}
		return nil
	})
}

func (m *Move) copyToDestination() {
	for _, a := range oneVersionEach(append([]*api{bindingsAPI}, m.ws.apis(false)...)) {
		if objects := m.ws.list(a); len(objects) > 0 {
			m.cargo = append(m.cargo, cargo{a.groupResource(), objects})
			for _, o := range objects {
				m.to.write(m.to.collection(a), nil, o)
			}
		}
	}
}
