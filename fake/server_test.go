package fake_test

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/shardwatch/shardwatch/fake"
)

func TestWorksInManyBubblesAtOnce(t *testing.T) {
	for i := range 8 {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			for range 4 {
				inWorld(t, func(w *world) {
					s := w.watch(w.vw + allWidgets + watchList)
					s.expect("ADDED alpha/x", "END")
					must(w.widgets().Create(w.Context(), sized("y", 1), metav1.CreateOptions{}))
					s.expect("ADDED alpha/y")
				})
			}
		})
	}
}

func TestWatchesShareOneConnectionToEachShard(t *testing.T) {
	inWorld(t, func(w *world) {
		for range 3 {
			w.follow(w.vw + allWidgets)
		}
		w.follow(w.k.Config().Host + "/clusters/root/api/v1/configmaps")
		equal(w, "connections", []int{w.a.Connections(), w.b.Connections()}, []int{0, 1})
		equal(w, "watches", []int{w.a.Watches(), w.b.Watches(), w.c.Watches()}, []int{1, 3, 0})
	})
}

func TestServesClientsWithoutHTTP2(t *testing.T) {
	inWorld(t, func(w *world) {
		cfg := w.k.Config()
		cfg.NextProtos = []string{"http/1.1"}
		w.client = must(rest.HTTPClientFor(cfg))
		first, second := w.follow(w.vw+allWidgets), w.follow(w.vw+allWidgets)
		equal(w, "connections", w.b.Connections(), 2)
		w.b.CloseWatches()
		first.expect("closed")
		second.expect("closed")
		equal(w, "keys", w.get(w.vw+allWidgets).keys(), []string{"alpha/x"})
	})
}

func TestDialKnowsOnlyTheFakesHosts(t *testing.T) {
	inWorld(t, func(w *world) {
		_, err := w.k.Config().Dial(w.Context(), "tcp", "d.kcp.test:443")
		if dns, ok := errors.AsType[*net.DNSError](err); !ok || !dns.IsNotFound {
			w.Errorf("got %v, want no such host", err)
		}
		equal(w, "upper-case host", w.get("https://B.KCP.test"+allConfigMaps).code, http.StatusOK)
	})
}

func TestEachHostHasItsOwnCertificate(t *testing.T) {
	inWorld(t, func(w *world) {
		cfg := w.b.Config()
		cfg.ServerName = "a.kcp.test"
		_, err := dynamic.NewForConfigOrDie(cfg).Resource(configMaps.GVR).List(w.Context(), metav1.ListOptions{})
		contains(w, fmt.Sprint(err), "not a.kcp.test")
	})
}

func TestChecksTheToken(t *testing.T) {
	inWorld(t, func(w *world) {
		for _, cfg := range []*rest.Config{w.alpha.Config(), w.b.Config()} {
			cfg.BearerToken = "another"
			_, err := dynamic.NewForConfigOrDie(cfg).Resource(widgets.GVR).List(w.Context(), metav1.ListOptions{})
			equal(w, "reason", apierrors.ReasonForError(err), metav1.StatusReasonUnauthorized)
		}
	})
}

func TestLoopbackWorksFromAKubeconfig(t *testing.T) {
	w := newWorld(t, fake.WithLoopback())
	path := filepath.Join(t.TempDir(), "kubeconfig")
	w.k.WriteKubeconfig(path)
	cfg := must(clientcmd.BuildConfigFromFlags("", path))
	list := must(dynamic.NewForConfigOrDie(cfg).Resource(shardObjects).List(t.Context(), metav1.ListOptions{}))
	equal(t, "shards", len(list.Items), 3)
	contains(t, field(&list.Items[1], "spec", "baseURL"), "https://127.0.0.1:")

	w.b.Down()
	if resp, err := w.send(http.MethodGet, w.vw+allWidgets, ""); err == nil {
		t.Errorf("a shard that is down answered %s", resp.Status)
		_ = resp.Body.Close()
	}
	w.b.Heal()
	equal(t, "keys", w.get(w.vw+allWidgets).keys(), []string{"alpha/x"})
}

func BenchmarkStartAndListThreeShards(b *testing.B) {
	for b.Loop() {
		err := fake.Run(func(t fake.TB) {
			k := fake.New(t, fake.WithShards("a", "b", "c"))
			export := k.Export("root:provider", "widgets", widgets)
			for _, s := range k.Shards() {
				s.Workspace("root:on-" + s.Name()).Bind(export)
				cfg := k.Config()
				cfg.Host = export.URL(s) + "/clusters/*"
				must(dynamic.NewForConfigOrDie(cfg).Resource(widgets.GVR).List(b.Context(), metav1.ListOptions{}))
			}
		})
		if err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkUpdateAmongAThousandWorkspaces(b *testing.B) {
	k := fake.New(b)
	export := k.Export("root:provider", "widgets", widgets)
	var workspaces []*fake.Workspace
	for i := range 1000 {
		ws := k.Workspace(fmt.Sprint("root:w", i))
		ws.Bind(export)
		ws.Create(sized("x", -1))
		workspaces = append(workspaces, ws)
	}
	for i := 0; b.Loop(); i++ {
		workspaces[i%len(workspaces)].Update(sized("x", int64(i)))
	}
}
