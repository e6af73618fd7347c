package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/shardwatch/shardwatch/fake"
)

const asProgram = "WATCH_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		os.Exit(Main(Shardwatch, os.Args[1:]))
	}
	m.Run()
}

// onLoopback returns a world that a kubeconfig can reach, and that kubeconfig.
func onLoopback(t *testing.T) (world, string) {
	isolate(t)
	w, kubeconfig := newWorld(t, fake.WithLoopback()), filepath.Join(t.TempDir(), "kubeconfig")
	w.WriteKubeconfig(kubeconfig)
	return w, kubeconfig
}

func TestEveryWayToTypeItShowsTheSameWidgets(t *testing.T) {
	w, kubeconfig := onLoopback(t)
	a, b := w.Shard("a"), w.Shard("b")
	fill := strings.NewReplacer("$FILE", kubeconfig, "$VA", w.export.URL(a), "$VB", w.export.URL(b), "$A", a.URL(), "$B", b.URL(),
		"$HASH", strings.ToUpper(w.export.Identity()), "$R", "widgets.v1.demo.example", "␣", " ")
	for _, command := range []string{
		"--kubeconfig $FILE --resource $R --export root:provider:widgets -o json",
		"--kubeconfig $FILE --resource $R --shard a=$VA --shard b=$VB -o json",
		"--kubeconfig $FILE --resource $R --all-shards --identity demo.example=root:provider:widgets -o json",
		"--kubeconfig $FILE --resource $R --shard a=$A --shard b=$B --identity demo.example=root:provider:widgets -o json",
		"--kubeconfig $FILE --resource $R --export root:provider:widgets --move-grace 30s -o json",

		"--resource $R --export root:provider:widgets -ojson",
		"--kubeconfig=$FILE --resource $R --export=:root:provider:widgets --output=JSON",
		"-o=json --export ␣Root:Provider:Widgets␣ --resource ␣Widgets.v1.Demo.Example.",
		"--resource $R --shard a=$VA/,b=$VB/clusters/* -o json",
		"--resource $R --shard a=$VA --shard b=$VB -o json",
		"--resource $R --shard a␣=␣$VA --shard $VB/clusters/%2A -o json",
		"--resource widgets --export root:provider:widgets -o json",
		"widgets --export root:provider:widgets -n default -l !hidden -o json",
		"--resource Widget --export root:provider:widgets --context fake -o json",
		"--resource Widget.v1.demo.example --export root:provider:widgets -o json",
		"--resource widgets.demo.example --all-shards --identity widgets=root:provider:widgets -o json",
		"--resource $R --all-shards --identity $R=$HASH -o json",
		"--resource $R --all-shards --identity widgets.demo.example=root:provider:widgets -o json",
	} {
		t.Run(command, func(t *testing.T) {
			if !strings.Contains(command, "$FILE") {
				t.Setenv("KUBECONFIG", kubeconfig)
			}
			args := strings.Fields(command)
			for i := range args {
				args[i] = fill.Replace(args[i])
			}
			var stdout, stderr screen
			interrupt := start(t, &stdout, &stderr, args...)
			defer func() { t.Log(&stderr) }()
			stdout.await(t, "SYNCED")
			if code := interrupt(); code != 0 {
				t.Errorf("exit code %d", code)
			}
			if diff := cmp.Diff([]string{"ADDED alpha|default/gear", "ADDED beta|default/gear", "SYNCED"}, stdout.changes(t)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestWatchSelectsAsKubectlDoesAndGivesShardsKCPsNames(t *testing.T) {
	w := withKubeconfig(t)
	w.beta.Create(widgets.New("other", "spring"))
	var stdout screen
	start(t, &stdout, io.Discard, "widgets", "--export", "root:provider:widgets", "-n", "other", "-o", "yaml")
	stdout.await(t, "type: SYNCED")
	if text := stdout.String(); !strings.Contains(text, "key: beta|other/spring") || strings.Contains(text, "gear") || !strings.Contains(text, "shard: b\n") {
		t.Error(text)
	}
}

func TestCoreGroupNeedsNoIdentity(t *testing.T) {
	w, kubeconfig := onLoopback(t)
	configMap := widget("settings", 1)
	configMap.SetAPIVersion("v1")
	configMap.SetKind("ConfigMap")
	w.beta.Create(configMap)
	var stdout screen
	start(t, &stdout, io.Discard, "--kubeconfig", kubeconfig, "--resource", "configmaps.v1", "--all-shards")
	stdout.await(t, "ADDED     beta|default/settings")
}

// This runs on the real clock, which goes on while a held delete is looked at.
func TestAMoveIsAChangeAndADeleteIsShown(t *testing.T) {
	w, kubeconfig := onLoopback(t)
	var stdout screen
	start(t, &stdout, io.Discard, "--kubeconfig", kubeconfig, "--resource", "widgets.v1.demo.example",
		"--export", "root:provider:widgets", "-o", "json")
	stdout.await(t, "SYNCED")
	w.beta.Delete(widgets.GVR, "default", "gear")
	stdout.await(t, "DELETED")
	move := w.alpha.BeginMove(w.Shard("b"))
	move.Arrive()
	move.Leave()
	stdout.await(t, "MODIFIED")
	stdout.await(t, `"state":"Unserved"`)
	want := []string{"DELETED beta|default/gear", "MODIFIED alpha|default/gear"}
	if diff := cmp.Diff(want, stdout.changes(t)[3:]); diff != "" {
		t.Error(diff)
	}
}

func TestBadInputNamesItsCause(t *testing.T) {
	isolate(t)
	fill := strings.NewReplacer("$R", "--resource=widgets.v1.demo.example", "$URL", "https://127.0.0.1:1",
		"$EMPTY", writeFile(t, ""), "$HTML", writeFile(t, "<html>"), "$MISSING", filepath.Join(t.TempDir(), "absent"))
	for _, test := range []struct {
		command string
		code    int
		want    string
	}{
		{"--shards a=$URL", 2, "unknown flag: --shards"},
		{"-resource widgets", 2, "unknown shorthand flag"},
		{"--resource", 2, "needs an argument"},
		{"root:provider:widgets", 2, `unexpected argument "root:provider:widgets"`},
		{"-o wide", 2, "the formats are text, yaml, json"},
		{"--all-shards", 2, "name exactly one resource"},
		{"$R $R --all-shards", 2, "name exactly one resource"},
		{"--resource widgets,gadgets --all-shards", 2, "name exactly one resource"},
		{"--resource demo.example/v1/widgets --all-shards", 2, "PLURAL.VERSION.GROUP"},
		{"--resource \x1b[2J --all-shards", 2, `\x1b[2J`},
		{"--\x1b[2J", 2, `\x1b[2J`},
		{"$R", 2, "say where to look"},
		{"$R --all-shards --export widgets", 2, "--export and --all-shards each say"},
		{"$R --export root/provider/widgets", 2, "WORKSPACE:NAME"},
		{"$R --export root:provider:", 2, "WORKSPACE:NAME"},
		{"$R --export *:widgets", 2, "WORKSPACE:NAME"},
		{"$R --shard a", 2, "NAME=URL"},
		{"$R --shard a=$URL --shard b=", 2, "number 2 has no URL"},
		{"$R --shard a=$URL b=$URL", 2, "each value needs its own flag"},
		{"$R --all-shards --identity root:provider:widgets", 2, "GROUP=EXPORT"},
		{"$R --all-shards --identity g=a --identity g=b", 2, "twice"},
		{"$R --all-shards --move-grace 30", 2, "missing unit"},
		{"$R --all-shards --move-grace -1s", 2, "negative"},

		{"$R --all-shards", 1, "needs a kubeconfig"},
		{"$R --all-shards --kubeconfig $MISSING", 1, "no such file"},
		{"$R --all-shards --kubeconfig $EMPTY", 1, "names no server"},
		{"$R --all-shards --kubeconfig $HTML", 1, "reading the kubeconfig"},
		{"$R --shard a=$URL --shard a=$URL/other", 1, `"a"`},
		{"$R --shard a=ftp://user:hunter2@127.0.0.1:1", 1, "ftp"},
		{"$R --shard a=$URL --identity demo.example=0123456789abcdef0123456789abcdef", 1, "64 hex digits"},
		{"$R --shard a=$URL --identity demo.example=root:provider:widgets", 1, "kubeconfig"},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		var stdout, stderr screen
		args := strings.Fields(test.command)
		for i := range args {
			args[i] = fill.Replace(args[i])
		}
		code := runWatchCommand(ctx, args, &stdout, &stderr)
		cancel()
		message := stderr.String()
		if code != test.code || !strings.Contains(message, test.want) || stdout.String() != "" ||
			strings.Contains(message, "hunter2") || strings.Contains(message, "\x1b") {
			t.Errorf("%q: exit code %d, stdout %q, stderr %q; want %d and %q", test.command, code, &stdout, message, test.code, test.want)
		}
	}
}

func TestHelpGoesToStdout(t *testing.T) {
	for _, flag := range []string{"--help", "-h"} {
		var stdout screen
		if code := runWatchCommand(t.Context(), []string{flag}, &stdout, io.Discard); code != 0 || !strings.Contains(stdout.String(), "--move-grace DURATION") {
			t.Errorf("%s: exit code %d, stdout %q", flag, code, &stdout)
		}
	}
}

func program(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = append(os.Environ(), asProgram+"=1")
	return cmd
}

func TestClosedPipeEndsTheProgramQuietly(t *testing.T) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	reader.Close()
	var stderr screen
	cmd := program(t, "watch", "--demo")
	cmd.Stdout, cmd.Stderr = writer, &stderr
	err = cmd.Run()
	exit, _ := errors.AsType[*exec.ExitError](err)
	if exit == nil || exit.Sys().(syscall.WaitStatus).Signal() != syscall.SIGPIPE || stderr.String() != "" {
		t.Errorf("got %v and stderr %q, want SIGPIPE alone", err, &stderr)
	}
}

func TestSignalEndsTheProgramCleanly(t *testing.T) {
	_, kubeconfig := onLoopback(t)
	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
		var stdout screen
		cmd := program(t, "watch", "--kubeconfig", kubeconfig, "--resource", "widgets.v1.demo.example", "--export", "root:provider:widgets", "-o", "json")
		cmd.Stdout = &stdout
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		stdout.await(t, "SYNCED")
		if err := errors.Join(cmd.Process.Signal(signal), cmd.Wait()); err != nil {
			t.Errorf("%v: %v", signal, err)
		}
		if !strings.HasSuffix(stdout.String(), `{"type":"SYNCED"}`+"\n") {
			t.Errorf("%v: stopping printed more:\n%s", signal, &stdout)
		}
	}
}
