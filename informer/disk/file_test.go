package disk_test

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/disk"
	"github.com/shardwatch/shardwatch/informer/shards"
)

func errorOfOpen(path string) error {
	cache, err := disk.Open(path)
	_ = cache.Close()
	return err
}

func TestOpenSaysWhatIsWrongWithAPath(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("HOME", dir)
	inUse := filepath.Join(dir, "in-use.db")
	cache := must(disk.Open(inUse))
	for path, want := range map[string]string{
		" ":                       "is empty",
		dir + "/new/":             "not a folder",
		"~/in-use.db":             "has it open",
		dir:                       "must be a file",
		filepath.Join(inUse, "x"): "folder cannot be made",
		os.DevNull:                "not a regular file",
		inUse:                     "has it open",
		" " + inUse + "\n":        "has it open",
	} {
		mentions(t, errorOfOpen(path), want)
	}
	check(cache.Close())
	check(cache.Close())
	check(errorOfOpen(inUse))
}

func TestAFactoryRefusesACacheThatWasNotOpened(t *testing.T) {
	w := newWorld(t)
	for _, cache := range []informer.SavedCache{nil, (*disk.Cache)(nil), new(disk.Cache)} {
		_, err := informer.NewFactory(w.config, shards.APIExport(w.export.Path(), w.export.Name()), informer.WithSavedCache(cache))
		mentions(t, err, "disk.Open")
	}
}

func TestADamagedFileIsStartedAfreshAndReported(t *testing.T) {
	bubble(t, func(w *world) {
		w.synced().stop()
		check(os.Truncate(w.path, 100))
		r := w.synced()
		mentions(w, r.factory.Status().SavedCache.Damage, "started afresh", w.path)
		pass(time.Minute)
		equal(w, "reports in the log", r.logs.FilterMessageSnippet("saved cache").Len(), 1)
		r.stop()
		equal(w, "the folder", w.folder(), []string{"widgets.db"})
		w.synced().expectResumed("a", "b")
	})
}

func TestAFileThatIsDeletedInUseIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		r := w.synced()
		check(os.Remove(w.path))
		pass(time.Minute)
		mentions(t, r.factory.Status().SavedCache.Err, "deleted or replaced")
		mentions(t, r.cache.Close(), "deleted or replaced")
	})
}

func TestEveryStartFromADamagedFileEndsUpRight(t *testing.T) {
	if testing.Short() {
		t.Skip("it is long")
	}
	synctest.Test(t, func(t *testing.T) {
		w, random := newWorld(t), mathrand.New(mathrand.NewPCG(1, 2))
		r := w.synced()
		for n := range 60 {
			w.wa.Create(widget(fmt.Sprint("w", n), strings.Repeat(fmt.Sprint(n*n), 50)))
			pass(time.Second)
		}
		r.stop()
		w.change()
		whole := must(os.ReadFile(w.path))
		// Most of the file is free space, where damage does no harm.
		var used []int
		for at, b := range whole {
			if b != 0 {
				used = append(used, at)
			}
		}
		reported := 0
		for n := range 150 {
			damaged, at := slices.Clone(whole), used[random.IntN(len(used))]
			switch n % 3 {
			case 0:
				damaged = damaged[:max(at, signatureEnd)]
			case 1:
				damaged[at] ^= 1 << random.IntN(8)
			default: // bbolt's own bytes are at the start of a page.
				damaged[at/4096*4096+random.IntN(64)] ^= 1 << random.IntN(8)
			}
			check(os.WriteFile(w.path, damaged, 0o600))
			r := w.synced()
			if r.factory.Status().SavedCache.Damage != nil {
				reported++
			}
			r.stop()
			r = w.synced()
			r.stop()
		}
		if reported < 40 {
			t.Errorf("only %d of the files were reported as damaged", reported)
		}
	})
}

func TestDamageThatWouldExhaustMemoryIsFound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		r := w.synced()
		for n := range 20 {
			w.wa.Create(widget(fmt.Sprint("w", n), noise(3000)))
			pass(4 * time.Second)
		}
		r.stop()
		whole, size, order := must(os.ReadFile(w.path)), os.Getpagesize(), binary.NativeEndian
		const branch, leaf, freeList = 1, 2, 16
		for kind, damage := range map[uint16]func(page []byte){
			branch:   func(page []byte) { copy(page[24:32], page) },           // It points at itself.
			leaf:     func(page []byte) { order.PutUint32(page[12:], 1<<30) }, // That is its length.
			freeList: func(page []byte) { order.PutUint16(page[10:], 0xffff); order.PutUint64(page[16:], 1<<36) },
		} {
			damaged := slices.Clone(whole)
			for page := range slices.Chunk(damaged, size) {
				if order.Uint16(page[8:]) == kind {
					damage(page)
				}
			}
			check(os.WriteFile(w.path, damaged, 0o600))
			r = w.synced()
			mentions(t, r.factory.Status().SavedCache.Damage, "damaged")
			r.stop()
		}
	})
}

func noise(size int) string {
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(rand.Text())
	}
	return text.String()
}

func TestTheFileDoesNotGrowWithUpdates(t *testing.T) {
	bubble(t, func(w *world) {
		r := w.synced()
		for range 100 {
			w.wa.Update(widget("x", noise(64<<10)))
			pass(4 * time.Second)
		}
		r.stop()
		if size := must(os.Stat(w.path)).Size(); size > 2<<20 {
			w.Errorf("6.4 MB of updates to one object left a file of %d bytes", size)
		}
		w.synced().expectResumed("a", "b")
	})
}

func TestWhatNoInformerUsesIsDeletedAfterAWeek(t *testing.T) {
	bubble(t, func(w *world) {
		plain := w.informer
		for unused, resumed := range map[time.Duration][]string{24 * time.Hour: {"a", "b"}, 8 * 24 * time.Hour: nil} {
			w.synced().stop()
			pass(unused)
			w.informer = append(slices.Clip(plain), informer.WithLabelSelector("name"))
			r := w.synced()
			pass(61 * time.Minute)
			r.stop()
			w.informer = plain
			r = w.synced()
			r.expectResumed(resumed...)
			r.stop()
		}
	})
}
