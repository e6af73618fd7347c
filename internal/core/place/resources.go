package place

import (
	"fmt"
	"strings"
	"unique"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
)

// boundResources is the export's own resources that an APIBinding has. It is text, so that it can be
// compared and shared. Each line has a group, a version that objects may be stored in, and a resource.
type boundResources string

// resourcesKey is what those who wait for a change of the resources are filed under. No workspace has that name.
const resourcesKey = "/resources"

func resourcesOf(b *apisv1alpha2.APIBinding) boundResources {
	var lines strings.Builder
	for _, r := range b.Status.BoundResources {
		for _, version := range r.StorageVersions {
			fmt.Fprintf(&lines, "%s/%s/%s\n", r.Group, version, r.Resource)
		}
	}
	return boundResources(unique.Make(lines.String()).Value())
}

func (a announcement) resources() boundResources {
	if a.marker == nil || a.unheard {
		return ""
	}
	return a.marker.resources
}

// countResources needs the lock.
func (d *Directory) countResources(before, now announcement) {
	from, to := before.resources(), now.resources()
	if from == to {
		return
	}
	lists := len(d.resources.M)
	if to != "" {
		d.resources.Put(to, d.resources.M[to]+1)
	}
	isNew := len(d.resources.M) > lists
	d.resources.Put(from, d.resources.M[from]-1)
	if d.resources.M[from] <= 0 {
		d.resources.Delete(from)
	}
	if isNew || len(d.resources.M) != lists {
		d.waiters.Wake(resourcesKey)
	}
}

// Resources returns those that the members have bound, in each version that they were stored in.
func (d *Directory) Resources() sets.Set[schema.GroupVersionResource] {
	d.mu.RLock()
	defer d.mu.RUnlock()
	found := sets.New[schema.GroupVersionResource]()
	for list := range d.resources.M {
		for line := range strings.Lines(string(list)) {
			if parts := strings.Split(strings.TrimSpace(line), "/"); len(parts) == 3 {
				found.Insert(schema.GroupVersionResource{Group: parts[0], Version: parts[1], Resource: parts[2]})
			}
		}
	}
	return found
}

// NotifyResources sends a signal when the result of [Directory.Resources] may have changed, until stop is called.
func (d *Directory) NotifyResources(signal wakeup.Signal) (stop func()) {
	return d.Notify(resourcesKey, signal)
}
