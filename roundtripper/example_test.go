package roundtripper_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/identity"
	"github.com/shardwatch/shardwatch/roundtripper"
)

// printer stands in for kcp. It prints each request and answers with no items.
type printer struct{}

func (printer) RoundTrip(req *http.Request) (*http.Response, error) {
	fmt.Println(req.Method, req.URL.Host+req.URL.Path)
	body := strings.NewReader(`{"apiVersion":"demo.example/v1","kind":"WidgetList","items":[]}`)
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: io.NopCloser(body)}, nil
}

func listWidgets(config *rest.Config) {
	widgets := schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"}
	if _, err := dynamic.NewForConfigOrDie(config).Resource(widgets).List(context.Background(), metav1.ListOptions{}); err != nil {
		fmt.Println(err)
	}
}

func ExampleIdentities() {
	config := &rest.Config{Host: "https://shard-1:6443/clusters/*", Transport: printer{}}
	resolver, err := identity.NewResolver(config,
		identity.Group("demo.example", identity.FromHash("f58e37f920ec09caf69f8606b722f7fa72fc3b4737014f8dbbd05a85ee5e0809")))
	if err != nil {
		panic(err)
	}
	config.Wrap(roundtripper.Identities(resolver))

	listWidgets(config)
	// Output: GET shard-1:6443/clusters/*/apis/demo.example/v1/widgets:f58e37f920ec09caf69f8606b722f7fa72fc3b4737014f8dbbd05a85ee5e0809
}

func ExamplePool() {
	pool, err := roundtripper.NewPool(&rest.Config{Host: "https://kcp.example", Transport: printer{}},
		roundtripper.WithAllowedHosts("*.kcp.example"),
		roundtripper.WithOverride("https://shard-1.internal:6443", roundtripper.Override{URL: "https://localhost:7001"}))
	if err != nil {
		panic(err)
	}
	defer pool.Close()

	for _, url := range []string{"https://shard-1.internal:6443", "Shard-2.kcp.example/", "https://elsewhere.example"} {
		conn, err := pool.Open(url)
		if err != nil {
			fmt.Println(err)
			continue
		}
		config := conn.Config()
		config.Host += "/clusters/root"
		listWidgets(config)
	}
	// Output:
	// GET localhost:7001/clusters/root/apis/demo.example/v1/widgets
	// GET shard-2.kcp.example/clusters/root/apis/demo.example/v1/widgets
	// "https://elsewhere.example" is not among the allowed hosts: add it to WithAllowedHosts
}

func ExamplePool_Routed() {
	pool, err := roundtripper.NewPool(&rest.Config{Transport: printer{}})
	if err != nil {
		panic(err)
	}
	defer pool.Close()
	shard, err := pool.Open("https://shard-1:6443")
	if err != nil {
		panic(err)
	}

	config := pool.Routed(func(_ context.Context, cluster logicalcluster.Path) (logicalcluster.Name, *roundtripper.Conn, error) {
		if cluster.String() != "root:team" {
			return "", nil, fmt.Errorf("no shard holds %s", cluster)
		}
		return "1ptwqjnl2bdtab9f", shard, nil
	})
	config.Host += logicalcluster.NewPath("root:team").RequestPath()
	listWidgets(config)
	// Output: GET shard-1:6443/clusters/1ptwqjnl2bdtab9f/apis/demo.example/v1/widgets
}
