package identity_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/identity"
)

func Example() {
	kcp := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Println(r.Method, r.URL.Path)
		_, _ = io.WriteString(w, `{"status":{"identityHash":"f58e37f920ec09caf69f8606b722f7fa72fc3b4737014f8dbbd05a85ee5e0809"}}`)
	}))
	defer kcp.Close()

	resolver, err := identity.NewResolver(&rest.Config{Host: kcp.URL},
		identity.RootExports(nil),
		identity.Group("demo.example", identity.FromExport(logicalcluster.NewPath("root:provider"), "widgets")),
	)
	if err != nil {
		panic(err)
	}
	hash, err := resolver.Hash(context.Background(), schema.GroupResource{Group: "demo.example", Resource: "widgets"})
	if err != nil {
		panic(err)
	}
	fmt.Println(hash)
	// Output:
	// GET /clusters/root:provider/apis/apis.kcp.io/v1alpha2/apiexports/widgets
	// f58e37f920ec09caf69f8606b722f7fa72fc3b4737014f8dbbd05a85ee5e0809
}
