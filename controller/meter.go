package controller

import "k8s.io/client-go/util/workqueue"

// meter is a client-go queue that is told which item to return next. It exists only to update client-go's workqueue metrics,
// because there is no other way to reach their provider.
type meter[T comparable] struct {
	*workqueue.Typed[T]
	next *chosen[T]
}

func newMeter[T comparable](name string) *meter[T] {
	next := new(chosen[T])
	return &meter[T]{workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[T]{Name: name, Queue: next}), next}
}

func (m *meter[T]) take(item T) {
	m.next.item = item
	m.Get()
}

// chosen is a workqueue.Queue that always has the item that it was last given.
type chosen[T comparable] struct{ item T }

func (*chosen[T]) Touch(T)  {}
func (*chosen[T]) Push(T)   {}
func (*chosen[T]) Len() int { return 1 }
func (c *chosen[T]) Pop() T { return c.item }
