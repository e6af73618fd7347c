package disk_test

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/bbolt"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/informer/disk"
	"github.com/shardwatch/shardwatch/internal/codec/pack"
	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/saved"
)

// signatureEnd is the least that must be left of a file to show that it is a saved cache.
const signatureEnd = 48

// otherDatabase returns a bbolt database whose buckets each have one key.
func otherDatabase(t *testing.T, options *bbolt.Options, buckets ...string) []byte {
	path := filepath.Join(t.TempDir(), "other.db")
	db := must(bbolt.Open(path, 0o600, options))
	for _, name := range buckets {
		check(db.Update(func(tx *bbolt.Tx) error {
			return must(tx.CreateBucket([]byte(name))).Put([]byte("key"), []byte("value"))
		}))
	}
	check(db.Close())
	return must(os.ReadFile(path))
}

func newCache(t *testing.T) []byte {
	path := filepath.Join(t.TempDir(), "cache.db")
	check(errorOfOpen(path))
	return must(os.ReadFile(path))
}

// expectNoLeak fails if the test ends with a descriptor of a file in the folder.
func expectNoLeak(t *testing.T, folder string) {
	before := debug.SetGCPercent(-1) // A finalizer would close it.
	t.Cleanup(func() {
		debug.SetGCPercent(before)
		descriptors, _ := filepath.Glob("/proc/self/fd/*") // Only Linux has these.
		for _, descriptor := range descriptors {
			if target, _ := os.Readlink(descriptor); strings.HasPrefix(target, folder) {
				t.Errorf("%s is still open", target)
			}
		}
	})
}

func TestAnotherFileIsRefusedAndLeftAlone(t *testing.T) {
	for name, content := range map[string][]byte{
		"text":                                []byte("shardwatch: somebody's notes"),
		"zeros":                               make([]byte, 64<<10),
		"a database":                          otherDatabase(t, nil, "users"),
		"an empty database":                   otherDatabase(t, nil),
		"a database with our bucket's name":   otherDatabase(t, nil, "shardwatch"),
		"a database with no list of pages":    otherDatabase(t, &bbolt.Options{NoFreelistSync: true}, "users"),
		"a database with other pages":         otherDatabase(t, &bbolt.Options{PageSize: 32 << 10}, "users"),
		"a damaged database":                  otherDatabase(t, nil, "users")[:10_000],
		"an archive with a saved cache in it": append(make([]byte, 512), newCache(t)...),
		"too little of a saved cache":         newCache(t)[:signatureEnd-1],
	} {
		t.Run(name, func(t *testing.T) {
			folder := t.TempDir()
			path := filepath.Join(folder, "file")
			expectNoLeak(t, folder)
			check(os.WriteFile(path, content, 0o644))
			before := must(os.Stat(path))
			for range 2 { // The first leaves no lock.
				mentions(t, errorOfOpen(path), path, "not a saved cache", "left alone")
			}
			after := must(os.Stat(path))
			equal(t, "whether it has its bytes", bytes.Equal(must(os.ReadFile(path)), content), true)
			equal(t, "the mode", after.Mode(), before.Mode())
			equal(t, "the time of its last change", after.ModTime(), before.ModTime())
			equal(t, "the number of files", len(must(os.ReadDir(folder))), 1)
		})
	}
}

func TestAFileInUseIsRefusedWithNoLeak(t *testing.T) {
	folder := t.TempDir()
	expectNoLeak(t, folder)
	ours, theirs := filepath.Join(folder, "ours.db"), filepath.Join(folder, "theirs.db")
	for path, holder := range map[string]io.Closer{ours: must(disk.Open(ours)), theirs: must(bbolt.Open(theirs, 0o600, nil))} {
		for range 2 { // The first does not free the holder's lock.
			mentions(t, errorOfOpen(path), "has it open")
		}
		check(holder.Close())
	}
}

func TestAFileFromAnotherReleaseStaysOursWhenItIsDamaged(t *testing.T) {
	path := filepath.Join(t.TempDir(), "cache.db")
	sample := bytes.NewReader(must(os.ReadFile("testdata/format-1.db.gz")))
	check(os.WriteFile(path, must(io.ReadAll(must(gzip.NewReader(sample)))), 0o600))
	check(errorOfOpen(path))
	for want, damage := range map[string]func(){
		"damaged": func() { check(os.Truncate(path, 100)) },
		"later release": func() {
			db := must(bbolt.Open(path, 0o600, nil))
			check(db.Update(func(tx *bbolt.Tx) error { return tx.Bucket([]byte("shardwatch")).Put([]byte("format"), []byte("99")) }))
			check(db.Close())
		},
	} {
		damage()
		cache := must(disk.Open(path))
		mentions(t, sealed.Of(cache).Status().Damage, "started afresh", want)
		check(cache.Close())
	}
}

func TestAFileThatIsChangedWhileOpenIsLeftAloneAndStopsNoInformer(t *testing.T) {
	for name, change := range map[string]func(whole []byte) []byte{
		"emptied":          func([]byte) []byte { return nil },
		"cut in a page":    func(whole []byte) []byte { return whole[:100] },
		"cut in half":      func(whole []byte) []byte { return whole[:len(whole)/2] },
		"overwritten":      func(whole []byte) []byte { return bytes.Repeat([]byte("notes"), len(whole)) },
		"another database": func(whole []byte) []byte { return append(otherDatabase(t, nil, "users"), make([]byte, len(whole))...) },
	} {
		for when, started := range map[string]bool{"before the start": false, "while running": true} {
			t.Run(name+" "+when, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					w := newWorld(t)
					expectNoLeak(t, filepath.Dir(w.path))
					w.synced().stop()
					r := w.prepared(nil, nil)
					if started {
						r.heardInAMinute()
					}
					content := change(must(os.ReadFile(w.path)))
					check(os.WriteFile(w.path, content, 0o600))
					w.change()
					r.heardInAMinute()
					r.expectRight()
					mentions(t, r.factory.Status().SavedCache.Err, "nothing more is saved", "another program has changed it")
					r.factory.Shutdown()
					mentions(t, r.cache.Close(), "nothing more is saved")
					equal(t, "whether it has its bytes", bytes.Equal(must(os.ReadFile(w.path)), content), true)

					if err := errorOfOpen(w.path); err != nil {
						mentions(t, err, "not a saved cache")
					} else {
						w.synced().stop()
					}
				})
			})
		}
	}
}

// This is a race, and so runs in real time.
func TestAFileThatIsCutAtAnyMomentOpensAgain(t *testing.T) {
	folder := t.TempDir()
	expectNoLeak(t, folder)
	path := filepath.Join(folder, "cache.db")
	batch := saved.Batch{Whole: true, Puts: []*saved.Record{{Key: "x", Version: "1", Object: &pack.Object{Data: make([]byte, 20_000)}}}}
	for round := range 200 {
		cache := must(disk.Open(path))
		file, cut := sealed.Of(cache), make(chan struct{})
		var users sync.WaitGroup
		for _, name := range []string{"a", "b", "c"} {
			shelf := file.Claim(name, gvr.GroupResource())
			users.Go(func() {
				for n := 0; file.Status().Err == nil; n++ {
					log, _ := shelf.Open("url", new(pack.Packer), func(string) bool { return false })
					if name == "a" && n == round%5 {
						close(cut)
					}
					if n%(1+round%3) == 0 {
						log.Add(batch)
					}
					log.Close(true)
					file.Flush(klog.Logger{})
				}
			})
		}
		<-cut
		for file.Status().Err == nil {
			check(os.Truncate(path, []int64{0, 4096, 10_000}[round%3]))
			time.Sleep(time.Millisecond)
		}
		users.Wait()
		mentions(t, cache.Close(), "nothing more is saved")
	}
	check(errorOfOpen(path))
}
