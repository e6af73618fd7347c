package fake

import (
	"errors"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Move is a workspace on its way to another shard. Call [Move.Arrive] and
// [Move.Leave] once each, in either order: kcp does both. Until then nothing can
// be bound or unbound in the workspace, and no export can be changed.
type Move struct {
	ws            *Workspace
	from, to      *Shard
	cargo         []cargo // taken by whichever half comes first
	arrived, left bool
}

// cargo is a workspace's objects of one resource.
type cargo struct {
	resource schema.GroupResource
	objects  []*object
}

// refusedOn reports whether a shard answers the workspace's requests with 503.
func (m *Move) refusedOn(s *Shard) bool {
	return m != nil && (s == m.from && !m.left || s == m.to && !m.arrived)
}

// BeginMove starts to move the workspace. The destination joins the slices of
// the exports it binds at once, before it is able to serve them.
//
// Requests for the workspace now get 503: from the origin until [Move.Leave],
// and from the destination until [Move.Arrive]. Wildcard requests go on, and so
// do the methods of [Workspace].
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
		var errs []error
		for _, b := range ws.bindings {
			to.expected[b.export]++
			errs = append(errs, b.export.publishEndpoints())
		}
		return errors.Join(errs...)
	})
	return m
}

// Arrive adds the workspace's objects to the destination, with their UIDs and
// with new versions. From then on the destination alone takes its requests.
func (m *Move) Arrive() {
	m.ws.k.t.Helper()
	m.half("Arrive", &m.arrived, func() error {
		for _, cargo := range m.cargo {
			for _, o := range cargo.objects {
				m.to.write(m.to.collectionOf(cargo.resource), nil, o)
			}
		}
		m.ws.shard = m.to
		var errs []error
		for _, b := range m.ws.bindings {
			m.to.expected[b.export]--
			errs = append(errs, m.to.countBinding(b.export, +1))
		}
		// The slices in this workspace could not be written while it was nowhere.
		for _, e := range m.ws.k.exports {
			if e.workspace == m.ws && m.left {
				errs = append(errs, e.publishEndpoints())
			}
		}
		return errors.Join(errs...)
	})
}

// Leave deletes the workspace's objects from the origin: APIBindings first, with
// no deletionTimestamp, past all finalizers, and at one version for each
// resource. If it comes before Arrive, the workspace is nowhere until then.
func (m *Move) Leave() {
	m.ws.k.t.Helper()
	m.half("Leave", &m.left, func() error {
		for _, cargo := range m.cargo {
			m.from.version++
			for _, o := range cargo.objects {
				c := m.from.collectionOf(cargo.resource)
				c.apply(change{version: m.from.version, before: c.get(o.key)}, m.ws.k.options.history)
			}
		}
		if !m.arrived {
			m.ws.shard = nil
		}
		var errs []error
		for _, b := range m.ws.bindings {
			errs = append(errs, m.from.countBinding(b.export, -1))
		}
		return errors.Join(errs...)
	})
}

func (m *Move) half(verb string, done *bool, step func() error) {
	m.ws.k.t.Helper()
	m.ws.k.must(verb+" of "+m.ws.path, func() error {
		if *done {
			return errors.New("it was already called")
		}
		if !m.arrived && !m.left {
			m.pack()
		}
		*done = true
		if err := step(); err != nil || !m.arrived || !m.left {
			return err
		}
		m.ws.move, m.cargo = nil, nil
		return m.ws.settle()
	})
}

func (m *Move) pack() {
	for _, a := range oneVersionEach(append([]*api{bindingsAPI}, m.ws.apis(false)...)) {
		if objects := m.ws.list(a); len(objects) > 0 {
			m.cargo = append(m.cargo, cargo{a.groupResource(), objects})
		}
	}
}
