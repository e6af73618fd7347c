package informer_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/shardwatch/shardwatch/informer"
)

func TestWhatAnInformerLeavesOutIsNotNotFound(t *testing.T) {
	for name, option := range map[string]informer.Option{
		"namespaces": informer.WithNamespaces(" ns ", "third"),
		"equal":      informer.WithFieldSelector("metadata.namespace = ns"),
		"not equal":  informer.WithFieldSelector("metadata.namespace!=other"),
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.warm()
				r.wa.Create(widgets.New("other", "x"))
				lister := must(informer.For[*Widget](r.factory, gvr, option)).Lister().Cluster("wa")
				equal(r, "the sync", r.factory.WaitForSync(r.within(5*time.Second)), nil)
				equal(r, "a get", errorOf(lister.Namespace("other").Get("x")), informer.ErrNotCached)
				equal(r, "a list", errorOf(lister.Namespace("other").List(nil)), informer.ErrNotCached)
				equal(r, "a wait", lister.Namespace("other").Wait(r.within(time.Second)), informer.ErrNotCached)
				r.absent(errorOf(lister.Namespace("ns").Get("absent")))
				equal(r, "objects", len(must(lister.List(nil))), 1)
			})
		})
	}
}

func TestNamespacesLeaveClusterScopedObjectsAlone(t *testing.T) {
	bubble(t, func(r *rig) {
		namespaces := corev1.SchemeGroupVersion.WithResource("namespaces")
		r.export.Claim(namespaces)
		r.start()
		lister := must(informer.For[*corev1.Namespace](r.factory, namespaces, informer.WithNamespaces("ns"))).Lister()
		pass(0)
		must(lister.Cluster("wa").Get("default"))
	})
}
