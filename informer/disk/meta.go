package disk

import (
	"bytes"
	"hash/fnv"
	"io"
	"os"
)

// This file has bbolt's two meta pages, with which every database starts. They carry our
// signature, so that a damaged file can still be told from another program's.

// signature is in the place of the root bucket's sequence number. bbolt never sets that, and
// copies it from each meta page to the next. Every later format must keep it.
const signature = "\x89shwatch"

// These are the offsets of a meta page's fields, after the page's header.
const (
	magicAt, versionAt, pageSizeAt     = 0, 4, 8
	rootAt, signatureAt, freeListAt    = 16, 24, 32
	pageCountAt, transactionAt, hashAt = 40, 48, 56
	metaSize                           = 64
)

type meta [metaSize]byte

// metas are the two meta pages of a file. Any part that the file lacks is zero.
type metas struct {
	pages    [2]meta
	pageSize int64
}

func readMetas(file io.ReaderAt) metas {
	m := metas{pageSize: int64(os.Getpagesize())}
	if _, _ = file.ReadAt(m.pages[0][:], headerSize); m.pages[0].isValid() {
		m.pageSize = int64(native.Uint32(m.pages[0][pageSizeAt:]))
	}
	_, _ = file.ReadAt(m.pages[1][:], m.pageSize+headerSize)
	return m
}

func (m meta) number(at int) uint64 { return native.Uint64(m[at:]) }

func (m meta) hash() uint64 {
	hash := fnv.New64a()
	hash.Write(m[:hashAt])
	return hash.Sum64()
}

func (m meta) isValid() bool  { return m.hash() == m.number(hashAt) }
func (m meta) isSigned() bool { return bytes.HasPrefix(m[signatureAt:], []byte(signature)) }

func (m meta) signed() []byte {
	copy(m[signatureAt:], signature)
	return native.AppendUint64(m[:hashAt], m.hash())
}

func (m metas) areSigned() bool { return m.pages[0].isSigned() || m.pages[1].isSigned() }

// latest returns the page that bbolt uses.
func (m metas) latest() meta {
	first, second := m.pages[0], m.pages[1]
	if !first.isValid() || second.isValid() && second.number(transactionAt) > first.number(transactionAt) {
		return second
	}
	return first
}

// fit reports whether a file of that size has all the pages of the database.
func (m metas) fit(size int64) bool {
	return m.latest().isValid() && m.pageSize > 0 && m.latest().number(pageCountAt) <= uint64(size/m.pageSize)
}

// sign adds the signature to the pages that lack it.
func (m metas) sign(file io.WriterAt) error {
	for n, page := range m.pages {
		if page.isValid() && !page.isSigned() {
			if _, err := file.WriteAt(page.signed(), int64(n)*m.pageSize+headerSize); err != nil {
				return err
			}
		}
	}
	return nil
}

// blankDatabase returns the four pages with which bbolt starts a file, but signed. If bbolt
// wrote them, a crash just afterwards would leave a file that we must refuse.
func blankDatabase() []byte {
	const magic, version, freeList, root, count = 0xED0CDAED, 2, 2, 3, 4
	size := os.Getpagesize()
	blank := make([]byte, count*size)
	for id, kind := range [count]uint16{metaPage, metaPage, freeList: freePage, root: leafPage} {
		page := blank[id*size:]
		native.PutUint64(page, uint64(id))
		native.PutUint16(page[8:], kind)
		if kind != metaPage {
			continue
		}
		var m meta
		native.PutUint32(m[magicAt:], magic)
		native.PutUint32(m[versionAt:], version)
		native.PutUint32(m[pageSizeAt:], uint32(size))
		native.PutUint64(m[rootAt:], root)
		native.PutUint64(m[freeListAt:], freeList)
		native.PutUint64(m[pageCountAt:], count)
		native.PutUint64(m[transactionAt:], uint64(id))
		copy(page[headerSize:], m.signed())
	}
	return blank
}
