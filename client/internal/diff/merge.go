package diff

import (
	"encoding/json"
	"slices"
)

// MergePatch is not safe if it would replace a list whose items may have unknown fields. If a transform may
// have changed the object, no list is known well enough to be replaced.
func (d *Diff) MergePatch(version string, transformed bool) (_ []byte, isSafe bool) {
	m := &merger{transformed: transformed}
	patch := m.diff(d.shape, d.before, d.after)
	if m.unsafe {
		return nil, false
	}
	var metadata object
	if patch["metadata"] == nil || json.Unmarshal(patch["metadata"], &metadata) != nil || metadata == nil {
		metadata = object{}
	}
	metadata["resourceVersion"] = encode(version)
	patch["metadata"] = encode(metadata)
	return encode(patch), true
}

type merger struct{ transformed, unsafe bool }

func (m *merger) diff(s shape, before, after object) object {
	patch := object{}
	for _, name := range changedFields(before, after) {
		was, now := before[name], after[name]
		switch {
		case isObject(now), now == nil && s.keepsMembers(name, was, m.transformed):
			patch[name] = encode(m.diff(s.in(name), asObject(was), asObject(now)))
		case now == nil:
			m.unsafe = m.unsafe || m.transformed && isList(was)
			patch[name] = value("null")
		default:
			m.unsafe = m.unsafe || isList(now) && (m.transformed || len(asList(now)) > 0 && slices.ContainsFunc(asList(was), hasParts))
			patch[name] = now
		}
	}
	return patch
}

func hasParts(item value) bool { return isList(item) || isObject(item) }
