package cli

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"
)

func TestTheFakeServesUntilItIsInterrupted(t *testing.T) {
	path, ended := filepath.Join(t.TempDir(), "my config"), make(chan int, 1)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var out screen
	go func() {
		ended <- Run(ctx, Shardwatch, []string{"fake", "--shards=2", "--write-kubeconfig", path}, &out, &out)
	}()
	out.await(t, "my config")

	config, err := clientcmd.BuildConfigFromFlags("", path)
	if err != nil {
		t.Fatal(err)
	}
	resource := schema.GroupVersionResource{Group: "core.kcp.io", Version: "v1alpha1", Resource: "shards"}
	if list, err := dynamic.NewForConfigOrDie(config).Resource(resource).List(ctx, metav1.ListOptions{}); err != nil || len(list.Items) != 2 {
		t.Errorf("got %v and %v, want two shards", list, err)
	}
	interrupt()
	if code := <-ended; code != 0 {
		t.Errorf("exit code %d: %s", code, &out)
	}
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the kubeconfig is left: %v", err)
	}
}

func TestTheFakeLeavesAFileThatExistsAlone(t *testing.T) {
	path := writeFile(t, "mine")
	expect(t, Shardwatch, "fake --write-kubeconfig "+path, 1, "exists: remove it")
	if text, err := os.ReadFile(path); string(text) != "mine" {
		t.Errorf("the file has %q: %v", text, err)
	}
	expect(t, Shardwatch, "fake --write-kubeconfig "+filepath.Join(path, "below"), 1, "below")
	expect(t, Shardwatch, "fake --shards 0", 2, "from 1 to 100")
	expect(t, Shardwatch, "fake --write-kubeconfig=", 2, "needs the name of a file")
}

func TestTheFakeRemovesItsKubeconfigWhenItsTerminalCloses(t *testing.T) {
	if signal.Ignored(syscall.SIGHUP) {
		t.Skip("this process ignores SIGHUP, and so would the command")
	}
	path := filepath.Join(t.TempDir(), "config")
	var out screen
	cmd := exec.CommandContext(t.Context(), os.Args[0], "fake", "--write-kubeconfig", path)
	cmd.Env, cmd.Stdout = append(os.Environ(), asProgram+"=1"), &out
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	out.await(t, path)
	if err := errors.Join(cmd.Process.Signal(syscall.SIGHUP), cmd.Wait()); err != nil {
		t.Error(err)
	}
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the kubeconfig is left: %v", err)
	}
}
