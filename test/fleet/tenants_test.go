package fleet

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/test/internal/await"
)

var widgets = fake.Resource{GVR: schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"}, Kind: "Widget"}

// tenant is a workspace with a widget x.
type tenant struct {
	name    logicalcluster.Name
	widgets dynamic.ResourceInterface
}

// keepWriting changes each x until stop is called, which then waits until all changes are reconciled. With
// deletes, it also creates widgets and deletes them once they have been read. Writes fail during a move.
func (f *fleet) keepWriting(tenants []tenant, deletes bool) (stop func()) {
	ctx, cancel := context.WithCancel(f.Context())
	var running sync.WaitGroup
	f.Cleanup(running.Wait)
	var deleted sync.Map
	for n, t := range tenants {
		running.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(n)))
			for round, name := 0, ""; ctx.Err() == nil; round++ {
				time.Sleep(time.Duration(random.IntN(3000)) * time.Millisecond)
				_, _ = t.widgets.Patch(ctx, "x", types.MergePatchType, fmt.Appendf(nil, `{"spec":{"size":%d}}`, round), metav1.PatchOptions{})
				if !deletes || round%4 != 0 {
					continue
				}
				if name == "" {
					if created, err := t.widgets.Create(ctx, widgets.New("default", fmt.Sprint("y", round)), metav1.CreateOptions{}); err == nil {
						name = created.GetName()
					}
				} else if obj, err := t.widgets.Get(ctx, name, metav1.GetOptions{}); err != nil {
					name = ""
				} else if isReconciled(obj) && t.widgets.Delete(ctx, name, metav1.DeleteOptions{}) == nil {
					deleted.Store(fmt.Sprintf("%s|default/%s", t.name, name), nil)
					name = ""
				}
			}
		})
	}
	return func() {
		cancel()
		running.Wait()
		for _, t := range tenants {
			await.Success(f, "the changes in "+t.name.String(), func(ctx context.Context) error {
				list, err := t.widgets.List(ctx, metav1.ListOptions{})
				if err == nil && slices.ContainsFunc(list.Items, func(obj unstructured.Unstructured) bool { return !isReconciled(&obj) }) {
					err = fmt.Errorf("one of these is not reconciled: %v", list.Items)
				}
				return err
			})
		}
		count := 0
		for key := range deleted.Range {
			count++
			await.Equal(f, fmt.Sprint("the delete of ", key), true, func() bool { return f.has(func(e event) bool { return e.Kind == "gone" && e.Key == key }) })
		}
		f.Logf("every change and all %d deletes are reconciled", count)
	}
}

func isReconciled(obj *unstructured.Unstructured) bool {
	observed, _, _ := unstructured.NestedInt64(obj.Object, "status", "observed")
	return observed == obj.GetGeneration()
}
