package disk

import (
	"cmp"
	"errors"
	"maps"
	"sync"
	"time"

	"go.etcd.io/bbolt"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/internal/codec/pack"
	"github.com/shardwatch/shardwatch/internal/saved"
)

// log is a [saved.Log]. Changes are appended, because a tree with a key for each object would rewrite a page for each change.
// When a third of the log is out of date, it is rewritten.
type log struct {
	file *file
	name string
	held func(key string) bool

	// The file's writing guards these. left has the keys whose last entry is a leftEntry.
	head         head
	live         live
	dictionaries map[uint64]uint64
	left         sets.Set[string]
	replaced     bool // another log has its name now
	resumed      bool // its reader has taken over what was left, and so held knows of that

	mu           sync.Mutex
	pending      pending
	closed, drop bool
}

// pending is what has changed since the last flush.
type pending struct {
	position *saved.Position // nil if nothing has
	whole    bool
	changes  map[string]change
}

// change is what has become of one key: a new state, its removal, or one and then the other.
type change struct {
	put     *saved.Record
	removed bool
}

// then returns the sum of two changes.
func (c change) then(later change) change { return change{cmp.Or(later.put, c.put), later.removed} }

func newLog(f *file, name string, held func(string) bool) *log {
	return &log{file: f, name: name, held: held, dictionaries: map[uint64]uint64{}, left: sets.New[string]()}
}

func (l *log) read(tx *bbolt.Tx, packer *pack.Packer) (head, *decoder, error) {
	h, segments, err := readLog(tx, []byte(l.name))
	count := min(h.WholeBytes/512, 1<<20)
	d := &decoder{packer: packer, records: make(map[string]*saved.Record, count), live: live{sizes: make(map[string]int32, count)}}
	for _, segment := range segments {
		if err == nil {
			err = d.play(segment)
		}
	}
	return h, d, err
}

func (l *log) readAll(packer *pack.Packer) (h head, d *decoder, err error) {
	err = l.file.db.view(func(tx *bbolt.Tx) (err error) {
		h, d, err = l.read(tx, packer)
		return err
	})
	return h, d, err
}

// load returns nothing if the log has been damaged since Open. The snapshot replaces it.
func (l *log) load(packer *pack.Packer) saved.Contents {
	h, d, err := l.readAll(packer)
	if err != nil {
		return saved.Contents{}
	}
	l.head, l.live = h, d.live
	for n, dictionary := range d.dictionaries {
		l.dictionaries[dictionary.ID] = uint64(n + 1)
	}
	for key, record := range d.records {
		if record.Left {
			l.left.Insert(key)
		}
	}
	if d.latest != nil {
		packer.GoOn(len(d.records), d.latest)
	}
	return saved.Contents{Position: saved.Position{Checkpoint: h.Checkpoint, Version: h.Version, Origin: h.Origin, LastDelete: h.LastDelete}, Records: d.records}
}

func (l *log) Add(batch saved.Batch) {
	if l.file.stopped.Load() {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	p := &l.pending
	if batch.Whole {
		p.whole = true
		for key, c := range p.changes {
			p.changes[key] = c.then(change{removed: true})
		}
	}
	if p.position == nil {
		p.position, p.changes = new(saved.Position), make(map[string]change, len(batch.Puts))
	}
	*p.position = batch.Position
	for _, record := range batch.Puts {
		p.changes[record.Key] = change{put: record}
	}
	for _, key := range batch.Removes {
		p.changes[key] = p.changes[key].then(change{removed: true})
	}
}

func (l *log) Close(keep bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed, l.drop = true, !keep
}

// write is one log's part of a flush. Nothing of it counts until it is done.
type write struct {
	log *log
	pending
	drop, last bool
	head       head
	encoder
	left    sets.Set[string]
	removed []string
	// anew says that its segments replace all that the log had.
	anew bool
}

// prepare returns nil if there is nothing to write. It and the methods of a write need
// the file's writing.
func (l *log) prepare() *write {
	l.mu.Lock()
	w := &write{log: l, pending: l.pending, head: l.head, left: sets.New[string]()}
	closed, drop := l.closed, l.drop
	l.pending = pending{}
	l.mu.Unlock()
	l.resumed = l.resumed || w.position != nil
	if l.replaced {
		return nil
	}
	if w.dictionaries = maps.Clone(l.dictionaries); w.whole {
		w.head, w.dictionaries, w.anew = head{}, map[uint64]uint64{}, true
		w.carryOver()
	} else {
		for key := range l.left {
			if _, changed := w.changes[key]; changed {
				continue
			}
			if !l.resumed || l.held(key) {
				w.left.Insert(key)
			} else {
				w.remove(key)
			}
		}
	}
	for key, c := range w.changes {
		w.encode(key, c)
	}
	w.drop = drop && len(w.left) == 0
	w.last = w.drop || closed && !drop
	if w.position == nil && !w.drop && len(w.left) == len(l.left) {
		if w.last {
			l.file.forget(l)
		}
		return nil
	}
	if at := w.position; at != nil {
		w.head.Checkpoint, w.head.Version, w.head.Origin, w.head.LastDelete = at.Checkpoint, at.Version, at.Origin, at.LastDelete
	}
	return w
}

// carryOver is for a log that is being rewritten. A record that the old log had and the new one lacks counts as removed. So it
// is kept if its delete is held.
func (w *write) carryOver() {
	if w.log.head.Segments == 0 || w.log.file.unfit != nil {
		return
	}
	_, d, err := w.log.readAll(new(pack.Packer))
	if err != nil {
		return // The log has been damaged since Open.
	}
	for key, record := range d.records {
		if c, changed := w.changes[key]; !changed || c.put == nil {
			w.changes[key] = change{put: record, removed: true}
		}
	}
}

func (w *write) encode(key string, c change) {
	if c.removed && !w.log.held(key) {
		if !w.whole {
			w.remove(key)
		}
		return
	}
	if c.put != nil {
		w.put(c.put)
	}
	if c.removed {
		w.key(leftEntry, key)
		w.left.Insert(key)
	}
}

func (w *write) remove(key string) {
	w.key(removeEntry, key)
	w.removed = append(w.removed, key)
}

// liveBytes returns the size of the log's live entries after this write.
func (w *write) liveBytes() int {
	if w.anew {
		return w.added.bytes
	}
	bytes := w.log.live.bytes + w.added.bytes
	for key := range w.added.sizes {
		bytes -= int(w.log.live.sizes[key])
	}
	for _, key := range w.removed {
		bytes -= int(w.log.live.sizes[key])
	}
	return bytes
}

func (w *write) size() int { return len(w.segments)*segmentSize + len(w.open) }

// leastToCompact keeps a small log from being rewritten at each flush.
const leastToCompact = 4 << 10

func (w *write) apply(tx *bbolt.Tx) error {
	name := []byte(w.log.name)
	if w.whole || w.drop {
		if err := deleteLog(tx, name); err != nil || w.drop {
			return err
		}
	}
	if err := w.append(tx); err != nil || w.head.Bytes < w.head.WholeBytes*3/2+leastToCompact {
		return err
	}
	_, d, err := w.log.read(tx, new(pack.Packer))
	if err != nil {
		return err
	}
	w.head, w.encoder, w.anew = w.head.emptied(), encoder{dictionaries: map[uint64]uint64{}}, true
	for key, record := range d.records {
		if w.put(record); record.Left {
			w.key(leftEntry, key)
		}
	}
	if err := deleteLog(tx, name); err != nil {
		return err
	}
	return w.append(tx)
}

func (w *write) append(tx *bbolt.Tx) error {
	w.head.Saved, w.head.WholeBytes = time.Now().UTC(), w.liveBytes()
	return appendLog(tx, []byte(w.log.name), &w.head, w.finish())
}

func (w *write) done() {
	l := w.log
	if w.anew {
		l.live = w.added
	} else {
		for _, key := range w.removed {
			l.live.set(key, 0)
		}
		for key, size := range w.added.sizes {
			l.live.set(key, int(size))
		}
		l.live.bytes = w.head.WholeBytes // That also has the new dictionaries.
	}
	if l.head, l.dictionaries, l.left = w.head, w.dictionaries, w.left; w.last {
		l.file.forget(l)
	}
}

// mostRemovals bounds the memory that a full disk can cost. Other changes are bounded by
// the number of objects.
const mostRemovals = 100_000

// undo puts the changes back, before those that have come since.
func (w *write) undo() {
	l := w.log
	l.mu.Lock()
	defer l.mu.Unlock()
	later := l.pending
	if later.whole || w.position == nil {
		return
	}
	for key, c := range later.changes {
		w.changes[key] = w.changes[key].then(c)
	}
	l.pending = pending{cmp.Or(later.position, w.position), w.whole, w.changes}
	removals := 0
	for _, c := range w.changes {
		if c.removed {
			removals++
		}
	}
	if removals > mostRemovals && l.file.unfit == nil {
		l.file.stop(errors.New("writes have failed for so long that nothing more is saved until the next start"))
	}
	if l.file.stopped.Load() {
		l.pending = pending{}
	}
}
