package disk

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/go-json-experiment/json"
	"go.etcd.io/bbolt"

	"github.com/shardwatch/shardwatch/internal/saved"
	"github.com/shardwatch/shardwatch/watchlist"
)

// This file has the buckets and keys of the database, which the package comment describes.
// Every later release must read them.

const formatVersion = "1"

var (
	aboutBucket, formatKey = []byte("shardwatch"), []byte("format")
	// secretsKey is in that bucket if the file may have Secrets, even if only in its free pages.
	secretsKey = []byte("secrets")
	// A log is a bucket with these.
	segmentsBucket, headKey = []byte("segments"), []byte("head")
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// head describes a log. bbolt has no checksums for its pages, so this has one for itself
// and one for the segments.
type head struct {
	Checkpoint watchlist.Checkpoint `json:"checkpoint"`
	Version    string               `json:"version"`
	Origin     string               `json:"origin"`
	LastDelete saved.Change         `json:"lastDelete,omitzero"`
	Saved      time.Time            `json:"saved"`
	Segments   uint64               `json:"segments"`
	Checksum   uint32               `json:"checksum"`
	// Bytes is the size of the segments, and WholeBytes what it would be if the log were
	// written whole. That is its live content.
	Bytes      int `json:"bytes"`
	WholeBytes int `json:"wholeBytes"`
}

// emptied returns the head of the same log without its segments.
func (h head) emptied() head {
	h.Segments, h.Checksum, h.Bytes = 0, 0, 0
	return h
}

func seal(log, text []byte) []byte {
	return binary.BigEndian.AppendUint32(text, crc32.Update(crc32.Checksum(log, castagnoli), castagnoli, text))
}

var errBlank = fmt.Errorf("%w: it has no buckets", errDamaged)

func checkFormat(tx *bbolt.Tx) error {
	if first, _ := tx.Cursor().First(); first == nil {
		return errBlank
	}
	var version []byte
	if about := tx.Bucket(aboutBucket); about != nil {
		version = about.Get(formatKey)
	}
	if string(version) != formatVersion {
		return fmt.Errorf("%w, or from a later release: its format is %.20q, and this release reads %s", errDamaged, version, formatVersion)
	}
	return nil
}

func writeFormat(tx *bbolt.Tx) error {
	about, err := tx.CreateBucket(aboutBucket)
	if err != nil {
		return err
	}
	return about.Put(formatKey, []byte(formatVersion))
}

func noteSecrets(tx *bbolt.Tx) error { return tx.Bucket(aboutBucket).Put(secretsKey, []byte("1")) }

// readHeads checks every log, and returns their heads by name.
func readHeads(tx *bbolt.Tx) (map[string]head, error) {
	heads := map[string]head{}
	return heads, tx.ForEach(func(name []byte, _ *bbolt.Bucket) (err error) {
		if !bytes.Equal(name, aboutBucket) {
			heads[string(name)], _, err = readLog(tx, name)
		}
		return err
	})
}

// readLog returns segments that are valid until the transaction ends.
func readLog(tx *bbolt.Tx, name []byte) (h head, segments [][]byte, err error) {
	log := tx.Bucket(name)
	if log == nil || log.Bucket(segmentsBucket) == nil {
		return h, nil, fmt.Errorf("%w: a log has no segments", errDamaged)
	}
	sealed := log.Get(headKey)
	text := bytes.Clone(sealed[:max(min(len(sealed), 1<<16)-crc32.Size, 0)])
	if !bytes.Equal(seal(name, text), sealed) || json.Unmarshal(text, &h) != nil {
		return h, nil, fmt.Errorf("%w: the head of a log has the wrong checksum", errDamaged)
	}
	var sum uint32
	err = log.Bucket(segmentsBucket).ForEach(func(key, segment []byte) error {
		if segments = append(segments, segment); !bytes.Equal(key, segmentKey(uint64(len(segments)))) {
			return fmt.Errorf("%w: a log's segments are out of order", errDamaged)
		}
		sum = crc32.Update(sum, castagnoli, segment)
		return nil
	})
	if err == nil && (sum != h.Checksum || uint64(len(segments)) != h.Segments) {
		err = fmt.Errorf("%w: the segments of a log have the wrong checksum", errDamaged)
	}
	return h, segments, err
}

func segmentKey(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

func deleteLog(tx *bbolt.Tx, name []byte) error {
	if tx.Bucket(name) == nil {
		return nil
	}
	return tx.DeleteBucket(name)
}

// appendLog adds segments to a log, which it makes if h has none yet. It updates h.
func appendLog(tx *bbolt.Tx, name []byte, h *head, segments [][]byte) error {
	log, err := tx.CreateBucketIfNotExists(name)
	if err != nil {
		return err
	}
	all, err := log.CreateBucketIfNotExists(segmentsBucket)
	if err != nil {
		return err
	}
	all.FillPercent = 1 // Keys come in order, so no page needs room for more.
	for _, segment := range segments {
		h.Segments, h.Bytes, h.Checksum = h.Segments+1, h.Bytes+len(segment), crc32.Update(h.Checksum, castagnoli, segment)
		if err := all.Put(segmentKey(h.Segments), segment); err != nil {
			return err
		}
	}
	text, err := json.Marshal(h)
	if err != nil {
		return err
	}
	return log.Put(headKey, seal(name, text))
}
