package watchlist

import (
	"k8s.io/apimachinery/pkg/util/sets"
)

// position is how far a watch has come.
//
// When a workspace moves, kcp gives all its deletes of a resource one version.
// A watch cut among them and resumed from that version would miss the rest. So
// a delete's version becomes the resume point only once a later one is seen.
// A resumed watch then repeats those deletes, and they are left out.
type position struct {
	resume  string
	latest  string
	deleted sets.Set[string] // the keys deleted at latest
}

func positionAt(version string) position { return position{resume: version, latest: version} }

// advance notes an event that is not a delete.
func (p *position) advance(version string) {
	if version != p.latest {
		*p = positionAt(version)
	}
}

// advanceDelete notes a delete, and reports whether it is new.
func (p *position) advanceDelete(key, version string) bool {
	if version != p.latest {
		p.resume, p.latest, p.deleted = p.latest, version, nil
	}
	if p.deleted.Has(key) {
		return false
	}
	if p.deleted == nil {
		p.deleted = sets.New[string]()
	}
	p.deleted.Insert(key)
	return true
}
