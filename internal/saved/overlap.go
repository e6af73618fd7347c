package saved

import (
	"regexp"
	"strings"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/watchlist"
)

// overlap is the part of a resumed watch that the log has seen already.
//
// A shard resumes from any version that it knows, even if a restore from a backup has given that
// version another meaning. So the watch starts just before the log's last change. If the restore
// undid any saved change, it undid that one, and the watch will not repeat it. Writes since the
// restore that reused saved versions come as changes that the log lacks.
type overlap struct {
	// It has the changes after from, up to and including until, which is the version of end.
	from, until shardset.Version
	end         watchlist.Checkpoint
	// last is the log's last change. It is zero for an empty log.
	last Change

	shortened, begun, sawLast bool
	// differs says for each key in it whether its last state there is not the saved one.
	differs map[string]bool
}

func newOverlap(saved Position, records map[string]*Record) overlap {
	o := overlap{end: saved.Checkpoint, last: saved.LastDelete, differs: map[string]bool{}}
	latest := shardset.ParseVersion(o.last.Version)
	for _, record := range records {
		if version := shardset.ParseVersion(record.Version); version > latest {
			latest, o.last = version, Change{record.Key, record.UID, record.Version}
		}
	}
	_, until := splitCheckpoint(o.end)
	o.until = shardset.ParseVersion(until)
	o.from = min(max(latest, 2)-1, o.until) // A watch from 0 is no resume.
	return o
}

// splitCheckpoint relies on the text of a checkpoint, which ends with a dot and the version.
func splitCheckpoint(c watchlist.Checkpoint) (stream, version string) {
	text, _ := c.MarshalText() // It never fails.
	at := strings.LastIndexByte(string(text), '.') + 1
	return string(text[:at]), string(text[at:])
}

// checkpoint returns where the watch starts.
func (o *overlap) checkpoint() watchlist.Checkpoint {
	start := o.end
	if stream, _ := splitCheckpoint(o.end); o.from < o.until {
		_ = start.UnmarshalText([]byte(stream + o.from.String())) // The text is valid.
	}
	return start
}

// canShorten reports whether a shard that has refused the start may still accept a later one.
func (o *overlap) canShorten() bool { return o.from < o.until && !o.begun }

// oldestVersion finds in a server's refusal the oldest version that it would accept.
var oldestVersion = regexp.MustCompile(`too old resource version: \d+ \((\d+)\)`)

// shorten leaves what the shard remembers. After a restore, that begins at the backup's version.
// A second refusal leaves nothing, since a busy shard keeps forgetting.
func (o *overlap) shorten(refusal error) {
	o.from = o.until
	if found := oldestVersion.FindStringSubmatch(refusal.Error()); found != nil && !o.shortened {
		o.from = min(max(shardset.ParseVersion(found[1]), 1), o.until)
	}
	o.shortened = true
}

// skipsLast reports whether the watch starts too late to repeat the log's last change.
func (o *overlap) skipsLast() bool {
	return o.last.Key != "" && o.from >= shardset.ParseVersion(o.last.Version)
}

// note takes each change of the watch, in the overlap or after it.
func (o *overlap) note(change Change) { o.begun, o.sawLast = true, o.sawLast || change == o.last }

func (o *overlap) covers(version string) bool {
	return o.from < o.until && shardset.ParseVersion(version) <= o.until
}
