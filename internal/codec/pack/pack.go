// Package pack keeps objects as their compressed JSON. One object is too small to compress
// well, so a dictionary made from others supplies what they have in common.
package pack

import (
	"bytes"
	"hash/crc64"
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/s2"

	"github.com/shardwatch/shardwatch/internal/codec/wire"
)

// Object is one state of one object. Only its index values change.
type Object struct {
	Data []byte
	// Dictionary is nil if Data was compressed without one.
	Dictionary *Dictionary
	Labels     wire.Labels
	// Values has those of each index that has seen the object, in the order of the indexes.
	Values atomic.Pointer[[][]string]
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// Expand calls use with the object's JSON, which is valid during the call.
func (o *Object) Expand(use func(text []byte) error) (err error) {
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	if o.Dictionary == nil {
		*buffer, err = s2.Decode(*buffer, o.Data)
	} else {
		*buffer, err = o.Dictionary.dict.Decode(*buffer, o.Data)
	}
	if err != nil {
		return err
	}
	return use(*buffer)
}

// Dictionary is one of s2's.
type Dictionary struct {
	// ID is the CRC-64 of Bytes, with the ISO polynomial.
	ID   uint64
	dict *s2.Dict
}

// ReadDictionary is the reverse of Bytes. It returns nil for anything else.
func ReadDictionary(encoded []byte) *Dictionary {
	dict := s2.NewDict(bytes.Clone(encoded))
	if dict == nil {
		return nil
	}
	return &Dictionary{crc64.Checksum(encoded, crc64.MakeTable(crc64.ISO)), dict}
}

// Bytes returns the dictionary in s2's encoding.
func (d *Dictionary) Bytes() []byte { return d.dict.Bytes() }

const (
	// A dictionary has the start of each of the last samples.
	samples       = 8
	longestSample = 4 << 10
	// sharedLabels is how many recent sets of labels are kept, to be shared.
	sharedLabels = 4096
)

// Packer packs the objects of one informer. It is safe for concurrent use, and its zero
// value is ready.
//
// The first objects may be unlike the rest. So it takes a sample each time their number has
// doubled, and makes a new dictionary at the 1st, the 16th, the 256th and so on.
type Packer struct {
	// NoDictionary is for objects of which no copy may outlast them. Set it before any use.
	NoDictionary bool

	count   atomic.Uint64
	current atomic.Pointer[Dictionary]

	mu      sync.Mutex
	samples [][]byte
	adopted map[uint64]*Dictionary
	labels  map[wire.Labels]wire.Labels
}

// Pack keeps no part of its argument.
func (p *Packer) Pack(raw *wire.Raw) *Object {
	if n := p.count.Add(1); bits.OnesCount64(n) == 1 && !p.NoDictionary {
		p.sample(raw.JSON, bits.TrailingZeros64(n)%4 == 0)
	}
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	o := &Object{Dictionary: p.current.Load(), Labels: p.Labels(raw.Labels)}
	if o.Dictionary == nil {
		*buffer = s2.Encode(*buffer, raw.JSON)
	} else {
		*buffer = o.Dictionary.dict.Encode(*buffer, raw.JSON)
	}
	o.Data = bytes.Clone(*buffer)
	return o
}

func (p *Packer) sample(text []byte, renew bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.samples = append(p.samples[max(len(p.samples)-samples+1, 0):], bytes.Clone(text[:min(len(text), longestSample)]))
	if !renew {
		return
	}
	if dict := s2.MakeDict(bytes.Join(p.samples, nil), text[:min(len(text), 32)]); dict != nil {
		p.current.Store(ReadDictionary(dict.Bytes()))
	}
}

// Labels returns a copy of an encoded set of labels, which equal sets mostly share.
func (p *Packer) Labels(encoded []byte) wire.Labels {
	if len(encoded) == 0 {
		return ""
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	shared, known := p.labels[wire.Labels(encoded)]
	if !known {
		if p.labels == nil || len(p.labels) >= sharedLabels {
			p.labels = map[wire.Labels]wire.Labels{}
		}
		shared = wire.Labels(encoded)
		p.labels[shared] = shared
	}
	return shared
}

// Adopt takes a dictionary that was saved, and returns the one copy of it. Several shards
// have saved the same.
func (p *Packer) Adopt(d *Dictionary) *Dictionary {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.adopted == nil {
		p.adopted = map[uint64]*Dictionary{}
	}
	if p.adopted[d.ID] == nil {
		p.adopted[d.ID] = d
	}
	return p.adopted[d.ID]
}

// GoOn makes the packer go on from saved objects, of which latest was packed last.
// Each start would otherwise add dictionaries to the file.
func (p *Packer) GoOn(objects int, latest *Object) {
	if latest.Dictionary != nil {
		p.count.Add(uint64(objects))
		p.current.CompareAndSwap(nil, latest.Dictionary)
	}
}
