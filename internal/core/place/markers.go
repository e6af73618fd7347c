package place

import (
	"errors"
	"reflect"
	"slices"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/internal/codec/wire"
	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/watchlist"
)

// markerReader carries one shard's markers into the directory.
type markerReader struct {
	directory *Directory
	progress  *progress.Progress
	service   shardset.Service
	codec     *wire.Codec[watchlist.Object]

	staged  map[string][]*Marker // by cluster; nil except during a snapshot
	skipped map[string]error     // of the snapshot
}

var errCustomMarker = errors.New("on a shard or an export's virtual workspace, only an APIBinding of v1alpha2 can be the marker of a workspace")

func (r *markerReader) Open(link *shardset.Link) (stream progress.Stream[watchlist.Object], resource schema.GroupVersionResource, err error) {
	r.service, r.staged = link.Service, nil
	custom := r.directory.config.Custom
	resource = link.Service.Markers()
	var example watchlist.Object = new(metav1.PartialObjectMetadata)
	switch kind := link.Service.Kind; {
	case kind == shardset.Direct:
		example = new(corev1alpha1.LogicalCluster)
	case kind == shardset.Export:
		example = new(apisv1alpha2.APIBinding)
	case custom != nil:
		resource, example = custom.Resource, custom.Example
	}
	switch {
	case link.Refused != nil:
		return nil, resource, link.Refused
	case custom != nil && link.Service.CanBeAsked() && reflect.TypeOf(custom.Example) != reflect.TypeFor[*apisv1alpha2.APIBinding]():
		return nil, custom.Resource, errCustomMarker
	}
	stream, r.codec, err = r.directory.config.Open(r.progress.Shard, link, resource, example)
	return stream, resource, err
}

func (r *markerReader) Failed(error) {}
func (r *markerReader) Close()       {}

// read returns nil for an object that stands for none of a service's workspaces.
func (d *Directory) read(obj watchlist.Object, service shardset.Service) *Marker {
	if binding, is := obj.(*apisv1alpha2.APIBinding); is && !service.Owns(binding) {
		return nil
	}
	m := readMarker(obj)
	if custom := d.config.Custom; custom != nil && service.Kind != shardset.Direct {
		m.Ready = m.Ready && custom.Ready(obj)
	}
	if service.Kind != shardset.Export {
		m.Claims = ""
	}
	for claim := range m.Claims.All() {
		for known := d.claimed.Load(); !known.Has(claim.Name); known = d.claimed.Load() {
			d.claimed.CompareAndSwap(known, new(known.Clone().Insert(claim.Name)))
		}
	}
	return m
}

func (r *markerReader) Handle(event *progress.Event[watchlist.Object]) {
	switch event.Type {
	case watchlist.SnapshotBegin:
		r.staged, r.skipped = map[string][]*Marker{}, map[string]error{}
	case watchlist.SnapshotAbort:
		r.staged = nil
	case watchlist.SnapshotEnd:
		count := r.endSnapshot(shardset.ParseVersion(event.Version))
		r.progress.Snapshotted(event.Version, event.Origin, count, r.skipped)
		r.staged, r.skipped = nil, nil
	default:
		r.change(event)
	}
}

func (r *markerReader) change(event *progress.Event[watchlist.Object]) {
	d := r.directory
	cluster, namespace, name := keys.Split(event.Key)
	name = keys.Join("", namespace, name)
	var marker *Marker
	skipped := event.Err
	if skipped == nil && !IsFixed(cluster) {
		var obj watchlist.Object
		if obj, skipped = event.Decode(r.codec); skipped == nil {
			marker = d.read(obj, r.service)
		}
	}

	d.mu.Lock()
	s := d.shards[r.progress.Shard]
	if s == nil {
		d.mu.Unlock()
		return
	}
	known := d.markersOn(cluster, s)
	hasName := func(m *Marker) bool { return m.Name == name }
	if at := slices.IndexFunc(known, hasName); skipped != nil && at >= 0 && event.Type != watchlist.Deleted {
		marker = known[at] // Its last good state stays.
	}
	if r.staged != nil {
		known = r.staged[cluster]
	}
	news := markerNews{markers: slices.DeleteFunc(slices.Clone(known), hasName), at: shardset.ParseVersion(event.Version)}
	if event.Type == watchlist.Deleted {
		news.deleted, skipped = marker, nil
	} else if marker != nil {
		news.markers = slices.Clip(append(news.markers, marker))
	}
	switch {
	case len(known) == 0 && len(news.markers) == 0:
	case r.staged != nil:
		r.staged[cluster] = news.markers
	default:
		d.setMarkers(d.findOrAdd(cluster), s, news)
	}
	count := s.markers
	d.mu.Unlock()

	if r.staged == nil {
		r.progress.Advanced(event.Version, event.Key, event.Key != "", count, skipped)
	} else if skipped != nil {
		r.skipped[event.Key] = skipped
	}
}

func (d *Directory) markersOn(cluster string, s *shard) []*Marker {
	if ws := d.workspaces.M[cluster]; ws != nil {
		for _, on := range ws.on {
			if on.shard == s {
				return on.markers
			}
		}
	}
	return nil
}

// endSnapshot takes the lock for each workspace, so that reads pass in between.
func (r *markerReader) endSnapshot(version Version) (markers int) {
	d := r.directory
	on := func(do func(*shard)) {
		d.mu.Lock()
		defer d.mu.Unlock()
		if s := d.shards[r.progress.Shard]; s != nil {
			do(s)
			markers = s.markers
		}
	}
	r.progress.CheckRestore(version)
	on(func(s *shard) {
		d.gaps++
		if s.awaited {
			s.awaited = false
			d.beginGrace()
		}
		for ws := range s.workspaces.Keys() {
			if _, listed := r.staged[ws.name]; !listed {
				r.staged[ws.name] = nil
			}
		}
	})
	news := markerNews{at: version, bySnapshot: true, first: !r.progress.Standing().Listed}
	for cluster, markers := range r.staged {
		on(func(s *shard) {
			news.markers = markers
			if len(markers) > 0 || d.workspaces.M[cluster] != nil {
				d.setMarkers(d.findOrAdd(cluster), s, news)
			}
		})
	}
	on(func(*shard) { d.gaps++ })
	return markers
}

// Remember records a marker that an earlier process saw on a shard, and that the shard does not have any more. If deleted is
// true, obj is the state from the delete event. If no shard turns out to have the workspace, the listener of the members is
// told that it has ended.
func (d *Directory) Remember(on *shardset.Shard, cluster string, obj watchlist.Object, deleted bool) {
	marker := d.read(obj, on.Link().Service)
	if marker == nil || IsFixed(cluster) {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	ws := d.findOrAdd(cluster)
	if ws.state.Home != nil {
		return
	}
	if marker.Ready && ws.announced.marker == nil {
		ws.announced = announcement{marker: marker, shard: on, unheard: true}
		ws.path = marker.Path
		if ws.path != "" && d.paths.M[ws.path] == nil {
			d.paths.Put(ws.path, ws)
		}
	}
	if deleted {
		d.applyDelete(ws, input{Shard: on}, marker)
	} else {
		d.apply(ws, input{Kind: markerLost, Shard: on}, nil, false)
	}
}

// Holds reports whether the workspace of a marker's key may be moving.
func (d *Directory) Holds(key string) bool {
	place := d.Locate(keys.Cluster(key))
	return place.Known && place.Phase == Unsure
}
