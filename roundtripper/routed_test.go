package roundtripper_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	kcpclient "github.com/kcp-dev/apimachinery/v2/pkg/client"
	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/roundtripper"
)

var errUnknown = errors.New("unknown cluster")

// routed has the cluster "one", also known as root:org, on a virtual workspace
// and "two" on a shard.
func routed(t *testing.T, base *rest.Config) *rest.Config {
	t.Helper()
	pool := newPool(t, base, roundtripper.WithExtraHosts("a", "b", "c"))
	a, b, closed := open(t, pool, "a/services/apiexport/c/e"), open(t, pool, "b"), open(t, pool, "c")
	closed.Close()
	return pool.Routed(func(_ context.Context, cluster logicalcluster.Path) (logicalcluster.Name, *roundtripper.Conn, error) {
		switch cluster.String() {
		case "one", "root:org":
			return "one", a, nil
		case "two":
			return "two", b, nil
		case "left":
			return "left", closed, nil
		case "nowhere":
			return "nowhere", nil, nil
		case "odd":
			return "../two", b, nil
		}
		return "", nil, errUnknown
	})
}

func in(config *rest.Config, cluster string) *rest.Config {
	return kcpclient.SetCluster(rest.CopyConfig(config), logicalcluster.NewPath(cluster))
}

func TestClientsAreRoutedByCluster(t *testing.T) {
	for _, host := range []string{"", "https://kcp/clusters/root"} {
		var got []string
		config := routed(t, &rest.Config{
			Host:          host,
			BearerToken:   "token",
			UserAgent:     "agent",
			ContentConfig: rest.ContentConfig{ContentType: "application/json"},
			Transport: inMemory(func(w http.ResponseWriter, r *http.Request) {
				got = append(got, r.Method+" "+r.URL.String())
				if r.Header.Get("Authorization") != "Bearer token" || r.UserAgent() != "agent" || r.Host != "" {
					t.Errorf("the host is %q and the headers are %v", r.Host, r.Header)
				}
				if r.Body != nil {
					_, _ = io.Copy(w, r.Body)
				}
			}),
		})

		client, err := rest.HTTPClientFor(config)
		check(t, err)
		clusters := kcpclient.NewCache(config, client, &kcpclient.Constructor[*corev1client.CoreV1Client]{
			NewForConfigAndClient: corev1client.NewForConfigAndClient,
		})
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "p"}, Status: corev1.PodStatus{Phase: corev1.PodRunning}}
		pod, err = clusters.ClusterOrDie(logicalcluster.NewPath("root:org")).Pods("ns").UpdateStatus(t.Context(), pod, metav1.UpdateOptions{FieldManager: "m"})
		check(t, err)
		if pod.Status.Phase != corev1.PodRunning {
			t.Errorf("the body did not get through: %v", pod)
		}
		check(t, dynamic.NewForConfigOrDie(in(config, "two")).Resource(widgets).Delete(t.Context(), "w", metav1.DeleteOptions{}))

		if diff := cmp.Diff([]string{
			"PUT https://a/services/apiexport/c/e/clusters/one/api/v1/namespaces/ns/pods/p/status?fieldManager=m",
			"DELETE https://b/clusters/two/apis/demo.example/v1/widgets/w",
		}, got); diff != "" {
			t.Error(diff)
		}
	}
}

func TestTheRoutedConfigKeepsTheBasesClientSettings(t *testing.T) {
	want := rest.Config{
		QPS: 7, Burst: 9, UserAgent: "agent", Timeout: time.Minute,
		ContentConfig:             rest.ContentConfig{ContentType: "application/json"},
		WarningHandler:            rest.NoWarnings{},
		WarningHandlerWithContext: rest.WarningLogger{},
	}
	base := want
	base.Host, base.BearerToken, base.Insecure = "https://kcp/clusters/root", "SECRET", true
	got := routed(t, &base)
	want.Host, got.Transport = "https://shardwatch.invalid", nil
	if diff := cmp.Diff(want, *got); diff != "" {
		t.Error(diff)
	}
}

func TestARequestThatCannotBeRoutedSaysWhy(t *testing.T) {
	config := routed(t, &rest.Config{Transport: inMemory(func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("%s was sent", r.URL)
	})})
	for path, cause := range map[string]string{
		"/api/v1/pods":             "names no cluster",
		"/clusters/*/api/v1/pods":  "wildcard",
		"/clusters/%2A/api":        "wildcard",
		"/clusters/One/api":        "invalid workspace",
		"/clusters/one/../two/api": `".."`,
		"/clusters/nowhere/api":    "no endpoint",
		"/clusters/odd/api":        "invalid workspace",
	} {
		wantError(t, get(t, config, path), cause)
	}
	for cluster, want := range map[string]error{"three": errUnknown, "left": roundtripper.ErrClosed} {
		_, err := dynamic.NewForConfigOrDie(in(config, cluster)).Resource(widgets).Get(t.Context(), "w", metav1.GetOptions{})
		if !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", cluster, err, want)
		}
	}
	wantError(t, get(t, newPool(t, &rest.Config{}).Routed(nil), "/clusters/one/api"), "locate function is nil")
}

func TestARoutedWriteIsSentOnceWhereAReadIsRetried(t *testing.T) {
	for _, status := range []int{http.StatusTemporaryRedirect, http.StatusTooManyRequests, http.StatusGatewayTimeout} {
		synctest.Test(t, func(t *testing.T) {
			sent := map[string]int{}
			config := routed(t, &rest.Config{Transport: inMemory(func(w http.ResponseWriter, r *http.Request) {
				sent[r.Method]++
				w.Header().Set("Retry-After", "1")
				http.Redirect(w, r, "https://b/elsewhere", status)
			})})
			client := dynamic.NewForConfigOrDie(in(config, "one")).Resource(widgets)
			_, readErr := client.Get(t.Context(), "w", metav1.GetOptions{})
			writeErr := client.Delete(t.Context(), "w", metav1.DeleteOptions{})
			if readErr == nil || writeErr == nil || sent["GET"] < 2 || sent["DELETE"] != 1 {
				t.Errorf("on %d: sent %v, and got %v and %v", status, sent, readErr, writeErr)
			}
		})
	}
}
