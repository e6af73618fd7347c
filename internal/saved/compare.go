package saved

import (
	"maps"
	"slices"

	"github.com/shardwatch/shardwatch/internal/core/cache"
	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
)

// This file decides whether a log is part of its shard's history, once the watch has caught up.

// fit is the outcome. Only a log that agrees needs no snapshot.
type fit int

const (
	agrees fit = iota
	unknown
	differs
)

func (r *resume[T]) compareWith(present *present) fit {
	if slices.Contains(slices.Collect(maps.Values(r.overlap.differs)), true) || !r.agreesWithFirst(present.Glimpse) {
		return differs
	}
	switch o := &r.overlap; {
	case o.skipsLast():
		return r.compareByName(present)
	case o.sawLast || o.last.Key == "":
		return agrees
	}
	return differs
}

// compareByName checks the log's last change against the present state of its object.
func (r *resume[T]) compareByName(present *present) fit {
	last, now := r.overlap.last, present.named
	if present.namedErr != nil {
		return unknown
	}
	exists := now != nil && now.UID == last.UID
	switch {
	case exists && shardset.ParseVersion(now.ResourceVersion) < shardset.ParseVersion(last.Version):
		return differs
	case last == r.saved.LastDelete: // An object that is absent proves nothing: it may never have been created.
		return unknown
	case exists && now.ResourceVersion == last.Version:
		return agrees
	case r.changed[last.Key] != nil:
		return unknown
	}
	return differs
}

// agreesWithFirst compares the saved objects with the first that the shard lists. That also finds
// a new schema's defaults, which change objects without an event.
func (r *resume[T]) agreesWithFirst(glimpse shardset.Glimpse) bool {
	if glimpse.Empty {
		for key := range r.records {
			if r.changed[key] == nil {
				return false
			}
		}
		return true
	}
	shown, err := r.Codec.Decode(glimpse.First)
	if err != nil {
		return true
	}
	r.Link.NoteKey(keys.Of(shown)) // A resumed watch may have no event to tell that.
	key := r.Link.Key(keys.Of(shown))
	record := r.records[key]
	switch {
	case r.changed[key] != nil:
		return true
	case record == nil:
		return r.Selects
	case record.Object == nil:
		return record.UID == shown.GetUID()
	}
	return r.hasContent(record, shown)
}

// isSame compares a saved record, or nil, with that of an event.
func (r *resume[T]) isSame(saved, now *Record) bool {
	switch {
	case saved == nil || now.isFinal():
		return saved == nil && now.isFinal()
	case saved.UID != now.UID || saved.Version != now.Version:
		return false
	case saved.Checksum == now.Checksum || saved.Object == nil || now.Object == nil:
		return true
	}
	obj, err := progress.Unpack(r.Codec, now.Object)
	return err != nil || r.hasContent(saved, obj) // An object that does not decode cannot be compared.
}

func (r *resume[T]) hasContent(record *Record, obj T) bool {
	kept, err := progress.Unpack(r.Codec, record.Object)
	if err != nil {
		return false
	}
	// The items of a list can lack their kind.
	obj.GetObjectKind().SetGroupVersionKind(kept.GetObjectKind().GroupVersionKind())
	return cache.SameContent(kept, obj)
}
