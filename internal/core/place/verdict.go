package place

import "github.com/shardwatch/shardwatch/internal/core/shardset"

// This file has what an informer may conclude from a workspace's state. Nothing else decides
// a delete, a NotFound, a whole list or that a stream has passed a write.

// Stream is an informer's watch of Home, at one moment.
type Stream struct {
	// At is the version up to which it has delivered every change.
	At Version
	// Snapshot is the version of its last snapshot. Of several findings in a row that the shard is empty, it is the first at or
	// after [State.AnsweredFrom], or else the last.
	Snapshot Version
	// Gap is the last version at which an object may have left the stream without the informer noticing. It is no lower than Snapshot.
	Gap Version
	// Works says that it can be expected to get further.
	Works bool
}

// Object is one that an informer has shown, and that [State.Shows] does not bring up to date.
type Object struct {
	// Version is the version of the object that Home's stream has under this key. If the stream has none, it is the version of
	// the object's last state, or zero if that state came from another shard.
	Version Version
	// AbsentSince is the version at which it was last seen to leave Home's stream. It is zero if the stream has it.
	AbsentSince Version
	// Deleted says that the factory itself has deleted it. Hidden says that its last labels do not
	// match the selector with which the tenant has accepted the claim.
	Deleted, Hidden bool
}

// Action is what an informer does next.
type Action uint8

const (
	// Hold changes nothing until the state does.
	Hold Action = iota
	// Ask holds, and needs a later answer.
	Ask
	// Reach holds until the stream is at a version.
	Reach
	// Delete reports that an object does not exist. As a result of [State.Settle], it means that every object that the stream
	// lacks does not exist. As a result of [State.JudgeWrite], it means that the write has been delivered or overtaken.
	Delete
	// Release takes an object out of the cache, although it may exist.
	Release
)

// Verdict is an [Action], with the version for Reach.
type Verdict struct {
	Action  Action
	Version Version
}

// Shows is the first rule. It reports whether an informer shows the objects that a shard's
// stream has at a version. Otherwise it keeps their last state.
func (s State) Shows(shard *shardset.Shard, at Version, access Access) bool {
	return s.IsPlaced() && shard == s.Home && at >= s.From && !access.IsRefused()
}

// Judge is the second rule. An absence is a delete only if it was first seen while Home had the
// whole workspace.
func (s State) Judge(o Object, stream Stream, access Access) Verdict {
	if o.Deleted && o.AbsentSince != 0 {
		return Verdict{Action: Delete}
	}
	if o.AbsentSince != 0 && o.AbsentSince < s.Whole {
		// A snapshot may hide that it was back, with its workspace. A delete event would have renewed AbsentSince.
		o.AbsentSince = max(o.AbsentSince, stream.Snapshot)
	}
	verdict := s.judge(o, stream, access)
	if verdict.Action == Delete && o.Hidden {
		verdict.Action = Release
	}
	return verdict
}

func (s State) judge(o Object, stream Stream, access Access) Verdict {
	switch {
	case s.Phase == Gone:
		return s.judgeGone(o, stream, access)
	case s.Phase == Left:
		return Verdict{Action: Release}
	case access.IsRefused() && o.Version > max(s.Marker, s.Through):
		return Verdict{Action: Ask} // The tenant may have accepted the claim again.
	case access.IsRefused():
		return Verdict{Action: Release}
	}
	return s.absence(o.AbsentSince, s.Through, stream, access)
}

// Settle is the second rule for the objects that an informer has never seen. It decides whether
// a read may say NotFound, and whether a list is whole.
func (s State) Settle(stream Stream, access Access) Verdict {
	if s.HasEnded() || access.IsRefused() {
		return Verdict{Action: Delete} // Reads say why they have no objects.
	}
	return s.absence(stream.Gap, max(s.Through, s.Counted), stream, access)
}

// JudgeWrite is the second rule for a write that Home had by a version. known says that the informer knows its object. If it does
// not, a later gap in the stream may have hidden the write, and the object may be absent only because of a move.
func (s State) JudgeWrite(written Version, known bool, stream Stream) Verdict {
	switch shownFrom := max(written, s.From); {
	case stream.At < shownFrom:
		return Verdict{Reach, shownFrom}
	case known, stream.Gap <= written:
		return Verdict{Action: Delete}
	}
	// A claim may stay unapplied for good, and a pending write holds up lists of all workspaces. Reads still say what it hides.
	return s.absence(stream.Gap, s.Through, stream, Owned)
}

func (s State) absence(since, through Version, stream Stream, access Access) Verdict {
	switch {
	case s.Phase == Unsure:
		return Verdict{Action: Hold}
	case stream.At < s.From:
		return Verdict{Reach, s.From}
	case access == Unapplied:
		return Verdict{Action: Hold}
	case s.Phase == Assumed, since > through:
		return Verdict{Action: Ask}
	case stream.At < s.Whole:
		return Verdict{Reach, s.Whole}
	}
	return Verdict{Action: Delete}
}

// judgeGone relies on kcp deleting the export's own objects before their binding. kcp does not delete claimed objects, and
// keeps sending them until their next write.
func (s State) judgeGone(o Object, stream Stream, access Access) Verdict {
	absent, behind := o.AbsentSince != 0, stream.At < s.Through
	provedAbsent := absent && s.Whole != 0 && stream.At >= s.Whole && o.AbsentSince <= s.Through
	switch {
	case o.Version > s.Through:
		return Verdict{Action: Ask} // The workspace may have bound again.
	case access == Owned && absent, access == Accepted && provedAbsent:
		return Verdict{Action: Delete}
	case behind && stream.Works:
		return Verdict{Reach, s.Through}
	case access == Owned && behind:
		return Verdict{Action: Delete}
	}
	return Verdict{Action: Release}
}
