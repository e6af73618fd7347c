//go:build unix

package disk_test

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/disk"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
)

// These tests run the test binary again, in the role that a variable names.
const roleVariable = "SHARDWATCH_TEST_ROLE"

var kills = flag.Int("kills", 10, "how often to kill a process that writes")

func TestMain(m *testing.M) {
	switch os.Getenv(roleVariable) {
	case "open":
		if os.Geteuid() == 0 { // Root can write anywhere.
			check(syscall.Setuid(65534))
		}
		fmt.Println(errorOfOpen(os.Args[1]))
	case "write":
		writeWithoutPause(os.Args[1], os.Args[2])
	default:
		m.Run()
	}
}

func child(t *testing.T, role string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), must(os.Executable()), args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), roleVariable+"="+role), os.Stderr
	return cmd
}

// writeWithoutPause prints a line once it has saved something.
func writeWithoutPause(path, kubeconfig string) {
	cache := must(disk.Open(path))
	f := must(informer.NewFactory(must(clientcmd.BuildConfigFromFlags("", kubeconfig)), shards.APIExport(logicalcluster.NewPath("root:provider"), "widgets"), informer.WithSavedCache(cache)))
	must(informer.For[object](f, gvr))
	f.Start(context.Background())
	check(f.WaitForSync(context.Background()))
	sealed.Of(cache).Flush(klog.Background())
	fmt.Println("saved")
	for {
		sealed.Of(cache).Flush(klog.Background())
	}
}

func TestEveryStartAfterAKillEndsUpRight(t *testing.T) {
	w, random := newWorld(t, fake.WithLoopback(), fake.WithHistory(100_000)), rand.New(rand.NewPCG(3, 4))
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	w.kcp.WriteKubeconfig(kubeconfig)
	w.config = must(clientcmd.BuildConfigFromFlags("", kubeconfig))
	for kill := range *kills {
		writer := child(t, "write", w.path, kubeconfig)
		out := must(writer.StdoutPipe())
		check(writer.Start())
		must(bufio.NewReader(out).ReadString('\n'))
		if kill == 0 {
			mentions(t, errorOfOpen(w.path), "another process")
		}
		// Changes come faster than it can write them, so the kill finds it in a transaction.
		for n := range 20 + random.IntN(60) {
			ws, name := []*fake.Workspace{w.wa, w.wb}[random.IntN(2)], fmt.Sprint("w", random.IntN(30))
			switch obj := widget(name, strings.Repeat(fmt.Sprint(kill, n), 200)); {
			case ws.Get(gvr, "ns", name) == nil:
				ws.Create(obj)
			case n%3 == 0:
				ws.Delete(gvr, "ns", name)
			default:
				ws.Update(obj)
			}
			time.Sleep(100 * time.Microsecond)
		}
		check(writer.Process.Kill())
		_ = writer.Wait() // It was killed.

		r := w.synced()
		for _, s := range r.objects.Status().Shards {
			if damage := r.factory.Status().SavedCache.Damage; damage != nil || !s.Resumed {
				t.Fatalf("after kill %d the damage is %v, and a shard has %+v", kill, damage, s)
			}
		}
		r.stop()
	}
}

func TestAReadOnlyFolderIsNamed(t *testing.T) {
	dir := t.TempDir()
	check(os.Chmod(filepath.Dir(dir), 0o755))
	check(os.Chmod(dir, 0o555))
	path := filepath.Join(dir, "widgets.db")
	mentions(t, fmt.Errorf("%s", must(child(t, "open", path).Output())), path, "a file that can be written", "permission denied")
}

func TestTheFileIsItsOwnersAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "widgets.db")
	for range 2 {
		check(errorOfOpen(path))
		equal(t, "the mode", must(os.Stat(path)).Mode(), fs.FileMode(0o600))
		check(os.Chmod(path, 0o664))
	}
}

// delegated runs the test in a process of its own, unless this is that process.
func delegated(t *testing.T) bool {
	if os.Getenv(roleVariable) != "" {
		return false
	}
	if out, err := child(t, "test", "-test.run=^"+t.Name()+"$").Output(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return true
}

// limitFiles makes every write past a size fail, as on a full disk.
func limitFiles(t *testing.T, size uint64) (lift func()) {
	var before syscall.Rlimit
	check(syscall.Getrlimit(syscall.RLIMIT_FSIZE, &before))
	check(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: size, Max: before.Max}))
	lift = func() { check(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &before)) }
	t.Cleanup(lift)
	return lift
}

func TestAFullDiskStopsNoInformer(t *testing.T) {
	if delegated(t) {
		return
	}
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		r := w.synced()
		r.expectHeard(allAdded()...)
		lift := limitFiles(t, 0)
		w.wa.Delete(gvr, "ns", "y")
		r.expectHeard("delete wa|ns/y")
		w.wb.Update(widget("x", "second"))
		r.expectHeard("update wb|ns/x")
		failure := r.factory.Status().SavedCache.Err
		lift()
		mentions(t, failure, w.path, "file too large")

		pass(time.Minute)
		equal(t, "the error", r.factory.Status().SavedCache.Err, nil)
		equal(t, "lines in the log", r.logs.FilterMessageSnippet("saved cache").Len(), 2)
		r.stop()
		r = w.synced()
		r.expectResumed("a", "b")
		r.expectHeard("add wa|ns/x", "add wb|ns/x", "add wb|ns/y")
	})
}

func TestAFullDiskAtTheStartIsNamedAndLeavesNoDamage(t *testing.T) {
	if delegated(t) {
		return
	}
	w := newWorld(t)
	lift := limitFiles(t, 5000)
	err := errorOfOpen(w.path)
	lift()
	mentions(t, err, w.path, "file too large")
	equal(t, "the damage", w.synced().factory.Status().SavedCache.Damage, nil)
}
