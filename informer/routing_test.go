package informer_test

import (
	"context"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	kcpclient "github.com/kcp-dev/apimachinery/v2/pkg/client"
	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/roundtripper"
)

func (r *rig) client(path string) dynamic.ResourceInterface {
	config := kcpclient.SetCluster(r.factory.Config(), logicalcluster.NewPath(path))
	return must(dynamic.NewForConfig(config)).Resource(gvr).Namespace("ns")
}

// create writes a widget through the routed config. With no name, it gets one.
func (r *rig) create(path, name string) error {
	obj := widgets.New("ns", name)
	obj.SetGenerateName("w-")
	return errorOf(r.client(path).Create(r.within(time.Minute), obj, metav1.CreateOptions{}))
}

func (r *rig) writes() (writes []string) {
	for _, request := range r.kcp.Requests() {
		if request.Verb == "create" || request.Verb == "update" {
			writes = append(writes, request.Verb+" "+request.Cluster+" on "+request.Shard)
		}
	}
	r.kcp.ForgetRequests()
	return writes
}

func TestTheDynamicClientWritesStatusToTheRightShard(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		obj := must(r.client("wb").Get(r.Context(), "x", metav1.GetOptions{}))
		obj.Object["status"] = map[string]any{"phase": "Ready"}
		must(r.client("wb").UpdateStatus(r.Context(), obj, metav1.UpdateOptions{}))
		phase, _, _ := unstructured.NestedString(r.wb.Get(gvr, "ns", "x").Object, "status", "phase")
		equal(r, "the phase", phase, "Ready")
		equal(r, "writes", r.writes(), []string{"update wb on b"})
		equal(r, "watches", r.b.Watches(), 2)
	})
}

func TestATypedClientsetWorksAloneAndInKCPsClientCache(t *testing.T) {
	bubble(t, func(r *rig) {
		namespaces := corev1.SchemeGroupVersion.WithResource("namespaces")
		r.export.Claim(namespaces)
		r.warm()
		config := r.factory.Config()
		clients := kcpclient.NewCache(config, must(rest.HTTPClientFor(config)),
			&kcpclient.Constructor[*corev1client.CoreV1Client]{NewForConfigAndClient: corev1client.NewForConfigAndClient})
		for ws, client := range map[*fake.Workspace]*corev1client.CoreV1Client{
			r.wa: must(corev1client.NewForConfig(kcpclient.SetCluster(r.factory.Config(), r.wa.Path()))),
			r.wc: clients.ClusterOrDie(r.wc.Cluster().Path()),
		} {
			ns := must(client.Namespaces().Create(r.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "made"}}, metav1.CreateOptions{}))
			ns.Status.Phase = corev1.NamespaceTerminating
			must(client.Namespaces().UpdateStatus(r.Context(), ns, metav1.UpdateOptions{}))
			phase, _, _ := unstructured.NestedString(ws.Get(namespaces, "", "made").Object, "status", "phase")
			equal(r, "the phase", phase, "Terminating")
		}
	})
}

func TestAWorkspaceWithNoObjectsIsFoundByItsBinding(t *testing.T) {
	bubble(t, func(r *rig) {
		r.c.Down()
		r.start()
		equal(r, "by name", r.create("wa", "x"), nil)
		equal(r, "by path", r.create("root:wb", "x"), nil)
		equal(r, "on the shard that is down", r.create("wc", "x"), informer.ErrWorkspaceUnknown)
		equal(r, "writes", r.writes(), []string{"create wa on a", "create wb on b"})
	})
}

func TestATimeoutLogsNothing(t *testing.T) {
	var logged notes
	defer klog.CaptureState().Restore()
	klog.SetLogger(funcr.New(func(_, line string) { logged.Add(line) }, funcr.Options{}))
	bubble(t, func(r *rig) {
		r.warm()
		r.a.Stall()
		config := kcpclient.SetCluster(r.factory.Config(), r.wa.Path())
		config.Timeout, config.UserAgent = time.Second, "test"
		_, err := must(dynamic.NewForConfig(config)).Resource(gvr).Namespace("ns").Get(r.Context(), "x", metav1.GetOptions{})
		equal(r, "it timed out", os.IsTimeout(err), true)
		equal(r, "the log", logged.take(), nil)
	})
}

func TestARoutedRequestPastItsDeadlineIsATimeout(t *testing.T) {
	bubble(t, func(r *rig) {
		r.b.Stall()
		r.start()
		r.a.Stall()
		// The first waits for its shard's answer, and the second for its shard to be found.
		for _, cluster := range []string{"wa", "root:unseen"} {
			config := kcpclient.SetCluster(r.factory.Config(), logicalcluster.NewPath(cluster))
			_, err := must(dynamic.NewForConfig(config)).Resource(gvr).Namespace("ns").Get(r.within(time.Second), "x", metav1.GetOptions{})
			equal(r, cluster+" timed out", os.IsTimeout(err), true)
			equal(r, "the error", err, context.DeadlineExceeded)
		}
	})
}

func TestARoutedWatchPastItsDeadlineKeepsItsCause(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		r.a.Stall()
		config := kcpclient.SetCluster(r.factory.Config(), logicalcluster.NewPath("root:unseen"))
		_, err := must(dynamic.NewForConfig(config)).Resource(gvr).Namespace("ns").Watch(r.within(time.Second), metav1.ListOptions{})
		equal(r, "the error", err, informer.ErrWorkspaceUnknown)
	})
}

func TestARequestThatCannotBeRoutedSaysWhy(t *testing.T) {
	bubble(t, func(r *rig) {
		r.build()
		mentions(r, r.create("wa", "x"), "has not been started")
		r.a.Stall()
		r.factory.Start(r.Context())
		_, err := r.client("wa").Get(r.within(time.Second), "x", metav1.GetOptions{})
		mentions(r, err, "a.kcp.test", "apibindings")
		equal(r, "IsNotFound", apierrors.IsNotFound(err), false)
		r.factory.Shutdown()
		equal(r, "after Shutdown", r.create("wb", "x"), informer.ErrStopped)
	})
}

func TestWritesFollowAWorkspaceToItsNewShard(t *testing.T) {
	moving(t, func(r *rig, to *fake.Shard) {
		r.warm(grace)
		move := r.wa.BeginMove(to)
		move.Arrive()
		pass(5 * time.Second)
		equal(r, "a write while it is on both", r.create("wa", "y"), informer.ErrWorkspaceUnknown)
		move.Leave()
		pass(5 * time.Second)
		equal(r, "a write afterwards", r.create("root:wa", "z"), nil)
		equal(r, "writes", r.writes(), []string{"create wa on " + to.Name()})
	})
}

func TestAWriteIsNotSentTwice(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		r.a.Fail(http.StatusServiceUnavailable, fake.RetryAfter(time.Second))
		equal(r, "IsServiceUnavailable", apierrors.IsServiceUnavailable(r.create("wa", "y")), true)
		equal(r, "writes", r.writes(), []string{"create wa on a"})
	})
}

func TestClaimedObjectsDoNotKeepAnUnboundWorkspaceReachable(t *testing.T) {
	bubble(t, func(r *rig) {
		namespaces := corev1.SchemeGroupVersion.WithResource("namespaces")
		r.export.Claim(namespaces)
		r.bound(r.a, "neighbour")
		r.start(grace)
		claimed := must(informer.For[*corev1.Namespace](r.factory, namespaces))
		pass(0)
		r.wa.Unbind(r.export)
		pass(time.Second)
		must(claimed.Lister().Cluster("wa").Get("default"))
		equal(r, "a write", r.create("wa", "x"), informer.ErrWorkspaceGone)
		r.wa.Bind(r.export)
		pass(0)
		equal(r, "a write once bound again", r.create("wa", "x"), nil)
	})
}

func TestAMistypedWorkspaceLeavesNoWatchBehind(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		for range 3 {
			equal(r, "a write", r.create("root:tpyo", ""), informer.ErrWorkspaceUnknown)
			equal(r, "requests", len(r.kcp.Requests()), 0)
			pass(11 * time.Second)
		}
		equal(r, "a write by path", r.create("root:wa", ""), nil)
		pass(time.Hour)
		equal(r, "watches", r.a.Watches(), 2)
	})
}

func TestAPathIsFoundOnAnInitializersVirtualWorkspace(t *testing.T) {
	const prefix = "/services/initializingworkspaces/root:type"
	bubble(t, func(r *rig) {
		r.a.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			req.URL.Path, req.URL.RawPath = strings.TrimPrefix(req.URL.Path, prefix), ""
			if strings.HasPrefix(req.URL.Path, "/clusters/*") && !strings.HasSuffix(req.URL.Path, "/logicalclusters") {
				r.Errorf("a request for %s", req.URL.Path)
			}
			next.ServeHTTP(w, req)
		})
		r.source = shards.Static(shards.Endpoint{URL: r.a.URL() + prefix})
		r.build()
		r.widgets.Stop()
		r.factory.Start(r.Context())
		equal(r, "a write by path", r.create("root:wa", ""), nil)
		mentions(r, r.create("root:tpyo", ""), `workspace "root:tpyo" is not known yet: this config reaches only`, "the config that was given to NewFactory")
	})
}

func TestOnAShardItselfAWorkspaceNeedsNeitherObjectNorBinding(t *testing.T) {
	configMaps := corev1.SchemeGroupVersion.WithResource("configmaps")
	bubble(t, func(r *rig) {
		plain := r.a.Workspace("root:plain")
		plain.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "only"}})
		r.source = shards.All()
		r.start()
		must(informer.For[*corev1.ConfigMap](r.factory, configMaps))
		pass(0)
		plain.Delete(configMaps, "", "only")
		pass(0)
		client := must(corev1client.NewForConfig(kcpclient.SetCluster(r.factory.Config(), plain.Cluster().Path())))
		list := func() error { return errorOf(client.ConfigMaps("default").List(r.Context(), metav1.ListOptions{})) }
		equal(r, "a request", list(), nil)
		r.move(plain, r.b)
		pass(time.Second) // If b is asked before the workspace has arrived, it gives a 503 and is asked again.
		equal(r, "a request after a move", list(), nil)
	})
}

func TestARefusedQuestionDoesNotEndAWorkspaceThatHasObjects(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		selected := must(informer.For[*unstructured.Unstructured](r.factory, gvr, informer.WithLabelSelector("a=b")))
		pass(0)
		r.a.Fail(http.StatusForbidden, fake.Verbs("list"))
		_ = selected.WaitForWrite(r.within(time.Minute), r.wa.Create(widgets.New("ns", "y"))) // It asks, whatever it gives.
		pass(time.Minute)
		equal(r, "a write", r.create("wa", ""), nil)
	})
}

func TestShutdownEndsAHandlersRequestThatHangs(t *testing.T) {
	bubble(t, func(r *rig) {
		r.start()
		r.a.Stall(fake.Verbs("get"))
		var err error
		must(r.widgets.AddHandler(r.Context(), informer.Handler[*Widget]{OnAdd: func(*Widget, bool) {
			_, err = r.client("wa").Get(context.Background(), "x", metav1.GetOptions{})
		}}))
		r.wa.Create(widgets.New("ns", "x"))
		pass(time.Second)
		r.factory.Shutdown()
		equal(r, "the request's error", err, roundtripper.ErrClosed)
	})
}
