package disk_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/disk"
)

func (w *world) saveSecrets() {
	secrets := corev1.SchemeGroupVersion.WithResource("secrets")
	w.export.Claim(secrets)
	for n := range 100 {
		w.wa.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("password", n)}, Data: map[string][]byte{"k": []byte(noise(500))}})
	}
	r := w.prepared(must(disk.Open(w.path, disk.WithSecrets())), nil)
	must(informer.For[object](r.factory, secrets))
	r.heardInAMinute()
	r.stop()
}

func TestSecretsAreRemovedAlsoFromTheSpaceOfALogThatWasDeleted(t *testing.T) {
	bubble(t, func(w *world) {
		w.saveSecrets()
		pass(8 * 24 * time.Hour)
		r := w.prepared(must(disk.Open(w.path, disk.WithSecrets())), nil)
		r.heardInAMinute()
		pass(61 * time.Minute)
		r.stop()

		w.synced().stop()
		equal(w, "entries of Secrets", bytes.Count(must(os.ReadFile(w.path)), []byte("/password")), 0)
	})
}

func TestNothingIsLostIfSecretsCannotBeRemoved(t *testing.T) {
	bubble(t, func(w *world) {
		w.saveSecrets()
		other := filepath.Join(w.TempDir(), "other.db")
		check(errorOfOpen(other))
		before := must(os.ReadFile(other))
		check(os.Symlink(other, w.path+".shrinking"))
		if err := errorOfOpen(w.path); !strings.Contains(fmt.Sprint(err), "cannot be removed") {
			w.Errorf("got %v", err)
		}
		equal(w, "whether the link's target is unchanged", bytes.Equal(before, must(os.ReadFile(other))), true)

		check(os.Remove(w.path + ".shrinking"))
		w.wa.Delete(gvr, "ns", "y")
		w.synced().expectHeard("add wa|ns/x", "delete wa|ns/y", "add wb|ns/x", "add wb|ns/y")
	})
}

func TestOpenLeavesAnOpenCacheThatHasTheNameOfItsCopy(t *testing.T) {
	path := filepath.Join(t.TempDir(), "cache")
	other := must(disk.Open(path + ".shrinking"))
	check(errorOfOpen(path))
	if err := other.Close(); err != nil {
		t.Error(err)
	}
}
