package fake_test

import (
	"context"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/shardwatch/shardwatch/fake"
)

// A test passes its own t to New, and needs no Run.
func Example() {
	widgets := fake.Resource{
		GVR:  schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"},
		Kind: "Widget",
	}
	err := fake.Run(func(t fake.TB) {
		k := fake.New(t, fake.WithShards("a", "b"))
		export := k.Export("root:provider", "widgets", widgets)
		shard := k.Shard("b")
		for _, path := range []string{"root:alpha", "root:beta"} {
			ws := shard.Workspace(path)
			ws.Bind(export)
			ws.Create(widgets.New("default", "x"))
		}

		cfg := k.Config()
		cfg.Host = export.URL(shard) + "/clusters/*"
		fmt.Println(cfg.Host)
		client := dynamic.NewForConfigOrDie(cfg).Resource(widgets.GVR)

		shard.Fail(http.StatusForbidden, fake.Times(1))
		_, err := client.List(context.Background(), metav1.ListOptions{})
		fmt.Println(apierrors.ReasonForError(err))

		list, err := client.List(context.Background(), metav1.ListOptions{})
		if err != nil {
			t.Fatalf("listing: %v", err)
		}
		for _, item := range list.Items {
			fmt.Println(item.GetAnnotations()["kcp.io/cluster"], item.GetName())
		}
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output:
	// https://b.kcp.test/services/apiexport/provider/widgets/clusters/*
	// Forbidden
	// alpha x
	// beta x
}

func ExampleWorkspace_BeginMove() {
	secrets := fake.Resource{GVR: schema.GroupVersionResource{Version: "v1", Resource: "secrets"}, Kind: "Secret"}
	err := fake.Run(func(t fake.TB) {
		k := fake.New(t, fake.WithShards("a", "b"))
		a, b := k.Shard("a"), k.Shard("b")
		ws := a.Workspace("root:alpha")
		ws.Create(secrets.New("default", "x"))

		move := ws.BeginMove(b)
		for _, half := range []func(){move.Arrive, move.Leave} {
			half()
			fmt.Println("a:", len(a.List(secrets.GVR)), "b:", len(b.List(secrets.GVR)))
		}
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output:
	// a: 1 b: 1
	// a: 0 b: 1
}

func ExampleRun() {
	err := fake.Run(func(t fake.TB) {
		fake.New(t).Shard("typo").Cut()
	})
	fmt.Println(err)
	// Output: fake: Shard: there is no shard "typo"
}
