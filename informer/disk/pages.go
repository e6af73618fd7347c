package disk

import (
	"encoding/binary"
	"fmt"
	"io"
)

// This file checks the links between bbolt's pages before bbolt follows them. A wrong one
// can make it loop or allocate without end, which no recover stops.

// These are of bbolt's file format, version 2, which uses the machine's byte order.
const (
	headerSize, elementSize         = 16, 16
	branchPage, leafPage            = 0x01, 0x02
	metaPage, freePage              = 0x04, 0x10
	bucketElement, bucketHeaderSize = 0x01, 16
	longFreeList, noFreeList        = 0xffff, 1<<64 - 1
)

var (
	errPages = fmt.Errorf("%w: its pages do not form a tree", errDamaged)
	native   = binary.NativeEndian
)

type pages struct {
	file io.ReaderAt
	size uint64
	// seen has an element for each page that the database has.
	seen []bool
}

// checkPages must be called through survive, because it relies on Go's bounds checks, which panic.
func checkPages(file io.ReaderAt, fileSize int64, m metas) error {
	latest := m.latest()
	root, freeList, count := latest.number(rootAt), latest.number(freeListAt), latest.number(pageCountAt)
	if !m.fit(fileSize) || freeList == noFreeList {
		return errPages
	}
	p := &pages{file, uint64(m.pageSize), make([]bool, count)}
	if !p.take(0) || !p.take(1) || !p.checkFreeList(p.read(freeList)) || !p.checkTree(p.read(root), false) {
		return errPages
	}
	return nil
}

// take reports whether nothing else has claimed a page.
func (p *pages) take(id uint64) (free bool) {
	free, p.seen[id] = !p.seen[id], true
	return free
}

// read returns a page with its overflow, or nil.
func (p *pages) read(id uint64) []byte {
	header, at := make([]byte, headerSize), int64(id*p.size) //nolint:gosec // A negative offset fails.
	if _, err := p.file.ReadAt(header, at); err != nil || native.Uint64(header) != id {
		return nil
	}
	length := uint64(native.Uint32(header[12:])) + 1
	for n := range length {
		if !p.take(id + n) {
			return nil
		}
	}
	page := make([]byte, length*p.size)
	if _, err := p.file.ReadAt(page, at); err != nil {
		return nil
	}
	return page
}

func (p *pages) checkFreeList(page []byte) bool {
	count, ids := uint64(native.Uint16(page[10:])), page[headerSize:]
	if count == longFreeList {
		count, ids = native.Uint64(ids), ids[8:]
	}
	for n := range count {
		if !p.take(native.Uint64(ids[n*8:])) {
			return false
		}
	}
	return native.Uint16(page[8:]) == freePage
}

// checkTree takes a page, which is inline if it lies within its bucket's value.
func (p *pages) checkTree(page []byte, inline bool) bool {
	kind, count := native.Uint16(page[8:]), int(native.Uint16(page[10:]))
	valid := kind == leafPage || kind == branchPage && count > 0 && !inline
	for n := 0; n < count && valid; n++ {
		element := page[headerSize+n*elementSize:]
		field := func(n int) uint64 { return uint64(native.Uint32(element[4*n:])) }
		if kind == branchPage {
			valid = field(0)+field(1) <= uint64(len(element)) && p.checkTree(p.read(native.Uint64(element[8:])), false)
			continue
		}
		value := element[field(1)+field(2):][:field(3):field(3)]
		switch {
		case field(0)&bucketElement == 0:
		case native.Uint64(value) == 0:
			valid = p.checkTree(value[bucketHeaderSize:], true)
		default:
			valid = p.checkTree(p.read(native.Uint64(value)), false)
		}
	}
	return valid
}
