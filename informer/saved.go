package informer

import (
	"cmp"
	"fmt"
	"reflect"
	"time"

	"github.com/go-json-experiment/json"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/internal/codec/pack"
	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/net/transport"
	"github.com/shardwatch/shardwatch/internal/saved"
)

// saveEvery is how often changes are written to the saved cache.
const saveEvery = 3 * time.Second

// SavedCache is a *disk.Cache. It is an interface so that only programs that use that
// package link its database.
type SavedCache interface{ savedCache }

type savedCache = sealed.Holder[saved.File]

// SavedCacheStatus is the state of a factory's saved cache.
type SavedCacheStatus struct {
	// LastSave is when this process last wrote the file. It writes only after changes.
	LastSave time.Time `json:"lastSave,omitzero"`
	// Err says why the last write failed. Informers keep running, and the write is retried.
	Err error `json:"error,omitzero"`
	// Damage is set if the file was emptied when it was opened, because it was damaged or has a later format. It gives the
	// cause.
	Damage error `json:"damage,omitzero"`
}

// MarshalJSON writes errors as their text.
func (s SavedCacheStatus) MarshalJSON() ([]byte, error) {
	type fields SavedCacheStatus
	return json.Marshal(fields(s), statusJSON)
}

// savedPart is what one informer, or the directory, has of the saved cache.
type savedPart struct {
	shelf  saved.Shelf // nil if nothing is saved
	packer pack.Packer
}

// claim sets the shelf, and passes its saved URLs to the endpoints. It needs f.mu. The URLs are skipped for a source with no
// name, because they could be those of another source.
func (p *savedPart) claim(f *Factory, shelf saved.Shelf) {
	p.shelf = shelf
	if shelf == nil || f.sourceName() == "" {
		return
	}
	if urls := shelf.URLs(); f.shards.Answered {
		f.running.Go(func() { f.endpoints.Remember(urls) })
	} else {
		f.earlierURLs = append(f.earlierURLs, urls...)
	}
}

func (p *savedPart) release() {
	if p.shelf != nil {
		p.shelf.Release()
	}
}

func (f *Factory) saveUntilStopped() {
	for f.ctx.Err() == nil {
		f.saved.Flush(f.log)
		select {
		case <-time.After(saveEvery):
		case <-f.ctx.Done():
		}
	}
}

// sourceName is empty for a fixed list, and for a source of the user's own.
func (f *Factory) sourceName() string {
	if named, ok := f.source.(interface{ NameInSavedCache() string }); ok {
		return named.NameInSavedCache()
	}
	return ""
}

// shelf returns nil if the informer is not saved. The shelf's name includes everything that decides what a shard sends.
// Existing files contain these names, so a change here makes their contents unusable.
func (i *Informer[T]) shelf() saved.Shelf {
	f, o, resource := i.factory, i.options, i.tracker().Resource
	if f.saved == nil {
		return nil
	}
	base, goType := f.pool.Base(), cmp.Or(o.objectType, reflect.TypeFor[T]()).Elem()
	claim := func(labels, fields string) saved.Shelf {
		return f.saved.Claim(fmt.Sprintf("%q", []string{
			base.Host, transport.UserOf(base), f.sourceName(), resource.Group, resource.Version, resource.Resource, goType.PkgPath(), goType.Name(),
			labels, fields, "[" + o.namespaces + "]", fmt.Sprint(f.options.limits.MaxObjectBytes),
		}), resource.GroupResource())
	}
	// A file of format 1 can have the shelf under the selectors as they were spelt.
	shelf := claim(i.spelt.labels, i.spelt.fields)
	if isClean := i.spelt == o.selection; isClean || shelf == nil || len(shelf.URLs()) > 0 {
		return shelf
	}
	shelf.Release()
	return claim(o.labels, o.fields)
}

// speltSelection returns the streams' selectors in the user's spelling, if they have one. A saved checkpoint depends on that.
func speltSelection(o options, f filter) selection {
	spelt := o.selection
	if own, err := newRule(o.selectors); err == nil && !own.differs(f.common) {
		spelt.labels, spelt.fields = o.selectors.texts()
	}
	return spelt
}

// markersShelf is as [Informer.shelf].
func (f *Factory) markersShelf() saved.Shelf {
	if f.saved == nil {
		return nil
	}
	base, resource, goType := f.pool.Base(), schema.GroupVersionResource{Resource: "markers"}, ""
	if custom := f.options.marker; custom != nil {
		resource, goType = custom.Resource, fmt.Sprintf("%T", custom.Example)
	}
	return f.saved.Claim(fmt.Sprintf("%q", []string{base.Host, transport.UserOf(base), f.sourceName(), "markers", resource.Version, goType}), resource.GroupResource())
}
