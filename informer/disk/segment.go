package disk

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/internal/codec/pack"
	"github.com/shardwatch/shardwatch/internal/saved"
)

// This file has the entries of a segment. Each is a letter and its fields. A number is a
// varint, and bytes follow their length.

const (
	// dictionaryEntry has a dictionary of s2. A log's are numbered from 1.
	dictionaryEntry = 'D'
	// putEntry has a key, a UID, a version, a checksum, the labels, the number of a
	// dictionary or 0, and the compressed JSON, which is empty for an object past a limit.
	putEntry = 'P'
	// leftEntry has the key of an object whose removal may be part of a move.
	leftEntry = 'L'
	// removeEntry has a key.
	removeEntry = 'R'
)

// segmentSize is small, as bbolt writes the last few again to add one.
const segmentSize = 128 << 10

// live measures the entries that still count: the dictionaries, and each object's last state.
type live struct {
	bytes int
	sizes map[string]int32 // by key
}

// set takes 0 for an object that is gone.
func (l *live) set(key string, size int) {
	if l.sizes == nil {
		l.sizes = map[string]int32{}
	}
	l.bytes += size - int(l.sizes[key])
	if l.sizes[key] = int32(size); size == 0 {
		delete(l.sizes, key)
	}
}

// encoder makes segments.
type encoder struct {
	added        live
	dictionaries map[uint64]uint64 // the number of each that the log has, by its ID
	segments     [][]byte
	open         []byte
}

func appendField[S ~string | ~[]byte](to []byte, field S) []byte {
	return append(binary.AppendUvarint(to, uint64(len(field))), field...)
}

func (e *encoder) begin(letter byte) []byte {
	if len(e.open) >= segmentSize {
		e.segments, e.open = append(e.segments, e.open), make([]byte, 0, segmentSize+segmentSize/16)
	}
	return append(e.open, letter)
}

func (e *encoder) key(letter byte, key string) { e.open = appendField(e.begin(letter), key) }

func (e *encoder) put(r *saved.Record) {
	object := r.Object
	if object == nil {
		object = new(pack.Object)
	}
	var number uint64
	if d := object.Dictionary; d != nil {
		if e.dictionaries[d.ID] == 0 {
			e.dictionaries[d.ID] = uint64(len(e.dictionaries) + 1)
			e.open = appendField(e.begin(dictionaryEntry), d.Bytes())
			e.added.bytes += len(d.Bytes())
		}
		number = e.dictionaries[d.ID]
	}
	start := e.begin(putEntry)
	out := appendField(appendField(appendField(start, r.Key), r.UID), r.Version)
	out = appendField(binary.AppendUvarint(out, uint64(r.Checksum)), object.Labels)
	e.open = appendField(binary.AppendUvarint(out, number), object.Data)
	e.added.set(r.Key, len(e.open)-len(start))
}

func (e *encoder) finish() [][]byte {
	if len(e.open) > 0 {
		return append(e.segments, e.open)
	}
	return e.segments
}

// decoder plays segments. What it makes shares no memory with them.
type decoder struct {
	packer       *pack.Packer
	dictionaries []*pack.Dictionary
	records      map[string]*saved.Record
	latest       *pack.Object
	live         live

	rest []byte
	err  error
}

var errEntry = fmt.Errorf("%w: an entry of a segment is not valid", errDamaged)

func (d *decoder) number() uint64 {
	value, size := binary.Uvarint(d.rest)
	if size <= 0 {
		d.rest, d.err = nil, errEntry
		return 0
	}
	d.rest = d.rest[size:]
	return value
}

func (d *decoder) field() (field []byte) {
	size := d.number()
	if size > uint64(len(d.rest)) {
		d.rest, d.err = nil, errEntry
		return nil
	}
	field, d.rest = d.rest[:size], d.rest[size:]
	return field
}

func (d *decoder) play(segment []byte) error {
	for d.rest = segment; len(d.rest) > 0 && d.err == nil; {
		letter := d.rest[0]
		switch d.rest = d.rest[1:]; letter {
		case dictionaryEntry:
			encoded := d.field()
			d.live.bytes += len(encoded)
			dictionary := pack.ReadDictionary(encoded)
			if dictionary == nil {
				return errEntry
			}
			d.dictionaries = append(d.dictionaries, d.packer.Adopt(dictionary))
		case putEntry:
			d.put()
		case leftEntry:
			if record := d.records[string(d.field())]; record != nil {
				record.Left = true
			}
		case removeEntry:
			key := string(d.field())
			delete(d.records, key)
			d.live.set(key, 0)
		default:
			return errEntry
		}
	}
	return d.err
}

func (d *decoder) put() {
	before := len(d.rest)
	r := &saved.Record{Key: string(d.field()), UID: types.UID(d.field()), Version: string(d.field()), Checksum: uint32(d.number())}
	labels, number, data := d.field(), d.number(), d.field()
	if number > uint64(len(d.dictionaries)) {
		d.err = errEntry
		return
	}
	d.live.set(r.Key, before-len(d.rest))
	if d.records[r.Key] = r; len(data) == 0 {
		return
	}
	r.Object = &pack.Object{Data: bytes.Clone(data), Labels: d.packer.Labels(labels)}
	if d.latest = r.Object; number > 0 {
		r.Object.Dictionary = d.dictionaries[number-1]
	}
}
