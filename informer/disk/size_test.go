package disk_test

import (
	"bytes"
	"crypto/rand"
	"flag"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/disk"
	"github.com/shardwatch/shardwatch/internal/codec/pack"
	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/saved"
)

var savedObjects = flag.Int("saved-objects", 6000, "how many objects the test of the file's size saves")

const smallFile = 1 << 20

// store writes objects straight to the logs of a file, and knows how large they are.
type store struct {
	*testing.T
	path  string
	cache *disk.Cache
	logs  []saved.Log
	sizes map[int]int // by the object's number
	live  int
	worst float64
}

func (s *store) open(logs int) {
	s.cache, s.logs = must(disk.Open(s.path)), nil
	shelf, found := sealed.Of(s.cache).Claim("test", gvr.GroupResource()), 0
	for n := range logs {
		log, contents := shelf.Open(fmt.Sprint(n), new(pack.Packer), func(string) bool { return false })
		s.logs, found = append(s.logs, log), found+len(contents.Records)
	}
	equal(s, "the number of saved objects", found, len(s.sizes))
}

// set takes the size 0 to delete an object.
func (s *store) set(n, size int) {
	key := fmt.Sprint("workspace|namespace/object-", n)
	s.live -= s.sizes[n]
	if size == 0 {
		delete(s.sizes, n)
		s.logs[n%len(s.logs)].Add(saved.Batch{Removes: []string{key}})
		return
	}
	record := &saved.Record{Key: key, UID: "uid", Version: "1", Object: &pack.Object{Data: make([]byte, size)}}
	s.sizes[n] = len(key) + size + len("uid1") + 8 // The lengths and numbers of an entry take about 8 bytes.
	s.live += s.sizes[n]
	s.logs[n%len(s.logs)].Add(saved.Batch{Puts: []*saved.Record{record}})
}

// setEach flushes after every twentieth of the numbers, and checks the file's size.
func (s *store) setEach(numbers []int, size func(n int) int) {
	s.Helper()
	for part := range slices.Chunk(numbers, len(numbers)/20) {
		for _, n := range part {
			s.set(n, size(n))
		}
		sealed.Of(s.cache).Flush(klog.Logger{})
		check(sealed.Of(s.cache).Status().Err)
		got := int(must(os.Stat(s.path)).Size())
		if got > max(3*s.live, smallFile) {
			s.Fatalf("the file has %d bytes for %d bytes of objects", got, s.live)
		} else if got > smallFile {
			s.worst = max(s.worst, float64(got)/float64(s.live))
		}
	}
}

func TestTheFileStaysWithinThreeTimesItsLiveContent(t *testing.T) {
	for _, logs := range []int{1, 3, 30} {
		t.Run(fmt.Sprint(logs, " logs"), func(t *testing.T) {
			s, random := &store{T: t, path: filepath.Join(t.TempDir(), "cache.db"), sizes: map[int]int{}}, mathrand.New(mathrand.NewPCG(5, 6))
			s.open(logs)
			for _, size := range []func(n int) int{
				func(int) int { return 600 },
				func(int) int { return 100 + random.IntN(1000) },
				func(int) int { return 100 + random.IntN(1000) },
				func(n int) int { return []int{20, 20_000}[min(n%50/49, 1)] },
				func(n int) int { return []int{20, 0}[min(n%50/49, 1)] }, // Only the few large ones go.
				func(int) int { return 600 },
				func(int) int { return 0 },
			} {
				s.setEach(random.Perm(*savedObjects), size)
				t.Logf("%d kB of objects, in a file of %d kB; at worst %.2f times", s.live>>10, must(os.Stat(s.path)).Size()>>10, s.worst)
				check(s.cache.Close())
				s.open(logs)
			}
			check(s.cache.Close())
		})
	}
}

// fill saves 3 MB of widgets, and returns a function that deletes them.
func (r *run) fill() (empty func()) {
	each := func(do func(name string)) {
		for n := range 30 {
			do(fmt.Sprint("large", n))
		}
		pass(time.Minute)
	}
	each(func(name string) { r.wa.Create(widget(name, noise(100<<10))) })
	return func() { each(func(name string) { r.wa.Delete(gvr, "ns", name) }) }
}

func (w *world) isSmall() bool { return must(os.Stat(w.path)).Size() <= smallFile }

func TestAFileThatHasShrunkIsStillLockedAndLinkedAndResumes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		expectNoLeak(t, filepath.Dir(w.path))
		link := filepath.Join(t.TempDir(), "link.db")
		check(os.MkdirAll(filepath.Dir(w.path), 0o700))
		check(os.Symlink(w.path, link))
		r := w.prepared(must(disk.Open(link)), nil)
		r.heardInAMinute()
		empty := r.fill()
		equal(t, "whether the full file is small", w.isSmall(), false)
		empty()
		equal(t, "whether the file is small", w.isSmall(), true)
		equal(t, "the folder", w.folder(), []string{"widgets.db"})
		equal(t, "the link", must(os.Readlink(link)), w.path)
		mentions(t, errorOfOpen(w.path), "has it open")

		w.wa.Create(widget("later", ""))
		pass(time.Minute)
		r.stop()
		w.wa.Delete(gvr, "ns", "later")
		r = w.synced()
		r.expectResumed("a", "b")
		r.expectHeard(allAdded("delete wa|ns/later")...)
	})
}

func TestAFileThatCannotShrinkIsReportedAndStillWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		r, inTheWay, notes := w.synced(), w.path+".shrinking", rand.Text()
		check(os.WriteFile(inTheWay, []byte(notes), 0o600))
		r.fill()()
		equal(t, "reports in the log", r.logs.FilterMessageSnippet("smaller").Len(), 1)
		equal(t, "the error of the last write", r.factory.Status().SavedCache.Err, nil)
		equal(t, "the other file", string(must(os.ReadFile(inTheWay))), notes)
		check(os.Remove(inTheWay))
		pass(10 * time.Minute)
		equal(t, "whether the file is small", w.isSmall(), true)
	})
}

func TestACopyThatACrashLeftIsRemoved(t *testing.T) {
	w := newWorld(t)
	check(errorOfOpen(w.path))
	check(os.WriteFile(w.path+".shrinking", newCache(t)[:5000], 0o600))
	check(errorOfOpen(w.path))
	equal(t, "the folder", w.folder(), []string{"widgets.db"})
}

func TestRemovingSecretsKeepsTheOtherObjects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, secrets := newWorld(t), corev1.SchemeGroupVersion.WithResource("secrets")
		w.export.Claim(secrets)
		w.wa.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "password"}})
		r := w.prepared(must(disk.Open(w.path, disk.WithSecrets())), nil)
		must(informer.For[object](r.factory, secrets))
		r.heardInAMinute()
		r.stop()
		hasSecret := func() bool { return bytes.Contains(must(os.ReadFile(w.path)), []byte("password")) }
		equal(t, "whether the Secret was saved", hasSecret(), true)

		w.wa.Delete(gvr, "ns", "y")
		r = w.synced()
		equal(t, "whether the Secret is still there", hasSecret(), false)
		r.expectResumed("a", "b")
		r.expectHeard("add wa|ns/x", "delete wa|ns/y", "add wb|ns/x", "add wb|ns/y")
	})
}
