package place

import "github.com/shardwatch/shardwatch/internal/core/shardset"

// Version is a resource version of one shard.
type Version = shardset.Version

// Phase is the main part of a [State].
type Phase uint8

const (
	// Unsure is a workspace that may be moving. Informers keep its last state.
	Unsure Phase = iota
	// Assumed is a workspace whose first marker is on Home. Informers show its objects from
	// there, but nothing proves yet that Home has them all.
	Assumed
	// Here is a workspace that Home is proved to have.
	Here
	// Gone is a workspace that has unbound or was deleted.
	Gone
	// Left is a workspace that is on no shard of the source, and may be on another.
	Left
	// Believed is a workspace on an endpoint that cannot be asked. step never sees this phase.
	Believed
)

// State is all that is known of where a workspace is. Its zero value is for a workspace that
// has never been seen. All its versions are Home's.
type State struct {
	Phase Phase
	// Home is the shard that has the workspace, or last had it.
	Home *shardset.Shard
	// Marker is the version of the marker on Home. It is zero if that marker may have been
	// deleted since.
	Marker Version
	// Claims is what that marker says about the export's permission claims.
	Claims Claims

	// From is a version from which Home's objects are no older than those shown before.
	From Version
	// Home had the whole workspace, with these Claims, from version Whole to version Through.
	Whole, Through Version
	// Counted is a later end of that range, by a census. A census cannot see a move to a shard
	// that the source does not name, so Counted never proves a delete.
	Counted Version
}

// inputKind is what an input reports.
type inputKind uint8

// The first five kinds are marker events.
const (
	// markerAdded is also for a marker that a snapshot shows at a new version.
	markerAdded inputKind = iota
	// markerChanged is a change that a watch has sent.
	markerChanged
	// markerUnbound is a marker that was deleted by a finished unbind.
	markerUnbound
	// markerMoved is a marker that the origin of a move has deleted.
	markerMoved
	// markerLost is a marker that has gone in any other way, or that a snapshot lacks.
	markerLost
	// answered is a shard that has returned the marker to a request in the workspace.
	answered
	// countedOne is a census that has found the marker on one shard only.
	countedOne
	// countedNone is a census that has found no marker, after the grace.
	countedNone
	// seenOn is any other sign that a shard has the workspace, such as a write that succeeded there.
	seenOn
	// restored is a shard whose version has gone back to At.
	restored
)

// input is something that has been learnt about a workspace. Its versions are Shard's.
type input struct {
	Kind  inputKind
	Shard *shardset.Shard
	// At is the version of the event, the snapshot or the answer. For countedOne it is a version
	// from before the census, and Present is the one that the census read.
	At, Present Version
	// Marker and Claims are set if the input has a marker.
	Marker Version
	Claims Claims
	// Outdated is for a marker's change or delete. It says that another shard has answered since the marker appeared on this one.
	Outdated bool
	// MayBeElsewhere is for countedNone. It says that a shard outside the source may have the workspace.
	MayBeElsewhere bool
}

// step returns the state that follows an input. If discard is true, the responses to all earlier requests must be ignored,
// including those of a census.
func step(s State, in input) (next State, discard bool) { return stepBy(rules, s, in) }

func stepBy(rules []rule, s State, in input) (next State, discard bool) {
	for _, r := range rules {
		if r.applies(s, in) {
			return r.next(s, in), r.discards
		}
	}
	return s, false
}

// rule is one transition. The first rule that applies counts.
type rule struct {
	name     string
	applies  func(State, input) bool
	next     func(State, input) State
	discards bool
}

var rules = []rule{
	{
		name:    "an event from before the last answer changes nothing",
		applies: func(s State, in input) bool { return in.isMarkerEvent() && s.isHome(in) && in.At <= s.Through },
		next:    unchanged,
	},
	{
		name:    "an event of an outdated marker changes nothing",
		applies: func(_ State, in input) bool { return in.Outdated },
		next:    unchanged,
	},
	{
		// With no Home, no marker was ever seen. The delete is then from the saved cache, and is news.
		name:     "a late delete of an old marker does not bring a workspace back",
		applies:  func(s State, in input) bool { return in.isMarkerDelete() && s.HasEnded() && s.Home != nil },
		next:     unchanged,
		discards: true,
	},
	{
		name:    "a first marker gives a home",
		applies: func(s State, in input) bool { return in.Kind == markerAdded && s.Home == nil },
		next: func(_ State, in input) State {
			return State{Phase: Assumed, Home: in.Shard, Marker: in.Marker, Claims: in.Claims, From: in.Marker}
		},
		discards: true,
	},
	{
		name:    "a change of the marker is noted",
		applies: func(s State, in input) bool { return in.Kind == markerChanged && s.followsMarker(in) },
		next: func(s State, in input) State {
			if in.Claims != s.Claims {
				s.Claims, s.Whole = in.Claims, in.At // kcp shows or hides claimed objects before it says so.
				s.From = s.Marker                    // A late stream must not bring back what the old claims have released.
			}
			s.Marker = in.Marker
			return s
		},
	},
	{
		name:    "a finished unbind ends the workspace",
		applies: func(s State, in input) bool { return in.Kind == markerUnbound && s.followsMarker(in) },
		next: func(s State, in input) State {
			return State{Phase: Gone, Home: s.Home, Claims: s.Claims, Whole: max(s.Whole, s.From), Through: in.At}
		},
		discards: true,
	},
	{
		name:    "any other marker event may be part of a move",
		applies: func(_ State, in input) bool { return in.isMarkerEvent() },
		next: func(s State, in input) State {
			if s.isHome(in) {
				s.Marker = 0
			}
			s.Phase = Unsure
			return s
		},
		discards: true,
	},
	{
		name:     "a sign of the workspace on another shard may be a move",
		applies:  func(s State, in input) bool { return in.Kind == seenOn && !s.isHome(in) },
		next:     func(s State, _ input) State { s.Phase, s.Marker = Unsure, 0; return s },
		discards: true,
	},
	{
		name:     "a sign of the workspace on Home is newer than other shards' answers",
		applies:  func(s State, in input) bool { return in.Kind == seenOn && !s.IsPlaced() },
		next:     unchanged,
		discards: true,
	},
	{
		name:    "versions from before a restore mean nothing",
		applies: func(s State, in input) bool { return in.Kind == restored && s.isHome(in) && in.At < s.highest() },
		next: func(s State, _ input) State {
			if !s.HasEnded() {
				s.Phase = Unsure
			}
			return State{Phase: s.Phase, Home: s.Home, Claims: s.Claims}
		},
		discards: true,
	},
	{
		name:    "an answer with the known marker extends the range",
		applies: func(s State, in input) bool { return in.Kind == answered && s.isContinuedBy(in) },
		next: func(s State, in input) State {
			if s.Through == 0 && s.Counted == 0 {
				s.Whole = max(s.Whole, in.At) // This is the first proof, so the range has no start yet.
			}
			s.Phase, s.Through = Here, in.At
			return s
		},
		discards: true,
	},
	{
		name:    "any other answer begins a range",
		applies: func(_ State, in input) bool { return in.Kind == answered },
		next: func(s State, in input) State {
			from := in.Marker // The workspace may have been written on another shard in between.
			if s.followsMarker(in) && in.Claims == s.Claims {
				from = min(from, s.From)
			}
			return State{Phase: Here, Home: in.Shard, Marker: in.Marker, Claims: in.Claims, From: from, Whole: in.At, Through: in.At}
		},
		discards: true,
	},
	{
		name:    "a census that finds one marker stands in for an answer",
		applies: func(s State, in input) bool { return in.Kind == countedOne && s.isHome(in) && s.IsPlaced() },
		next: func(s State, in input) State {
			if s.Phase == Assumed {
				s.Whole = max(s.Whole, in.Present)
			}
			s.Phase, s.Counted = Here, max(s.Counted, in.At)
			return s
		},
	},
	{
		name:    "a census that finds no marker ends the workspace",
		applies: func(_ State, in input) bool { return in.Kind == countedNone },
		next: func(s State, in input) State {
			phase := Gone
			if s.HasEnded() {
				phase = s.Phase
			} else if in.MayBeElsewhere {
				phase = Left
			}
			return State{Phase: phase, Home: s.Home, Claims: s.Claims, Through: in.At}
		},
		discards: true,
	},
}

func unchanged(s State, _ input) State { return s }

func (in input) isMarkerEvent() bool  { return in.Kind <= markerLost }
func (in input) isMarkerDelete() bool { return in.isMarkerEvent() && in.Kind >= markerUnbound }

// IsPlaced reports whether the workspace is taken to be on Home.
func (s State) IsPlaced() bool { return s.Phase == Assumed || s.Phase == Here }

// HasEnded reports whether the workspace is on no shard of the source.
func (s State) HasEnded() bool { return s.Phase == Gone || s.Phase == Left }

// AnsweredFrom returns Whole, or zero if only a census has placed the workspace. A census proves nothing about versions after it
// began, so with its Whole, each workspace on an empty shard would cost a request.
func (s State) AnsweredFrom() Version {
	if s.Through == 0 {
		return 0
	}
	return s.Whole
}

func (s State) isHome(in input) bool { return s.Home != nil && in.Shard == s.Home }

// followsMarker reports whether an event is the next one of the known marker.
func (s State) followsMarker(in input) bool { return s.isHome(in) && s.Marker != 0 }

// expectsMarker reports whether it is news that a shard's snapshot lacks the marker.
func (s State) expectsMarker(in input) bool {
	return s.followsMarker(in) || s.isHome(in) && s.IsPlaced()
}

// isContinuedBy reports whether Home has had the workspace all the time until an answer. A move
// away and back would have given the marker a new version.
func (s State) isContinuedBy(in input) bool {
	return s.followsMarker(in) && in.Marker <= s.Marker && in.At >= s.Through
}

func (s State) highest() Version { return max(s.Marker, s.From, s.Whole, s.Through, s.Counted) }
