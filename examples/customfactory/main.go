// Customfactory wraps a shardwatch factory in the shape of a generated one, so
// that code written for
//
//	factory.Core().V1().ConfigMaps().Lister().Cluster(name).ConfigMaps(ns).Get(n)
//
// reads every shard. Copy factory.go and resource.go, and write a file like
// core.go for each API group.
//
// It takes no arguments, reads some ConfigMaps from a fake kcp, and exits.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

func main() {
	if len(os.Args) > 1 {
		fmt.Fprintln(os.Stderr, "customfactory takes no arguments: it reads ConfigMaps from a fake kcp, and exits")
		os.Exit(2)
	}
	err := fake.Run(func(t fake.TB) {
		if err := readSettings(newKCP(t).Config(), os.Stdout); err != nil {
			t.Fatalf("%v", err)
		}
	})
	if err != nil {
		fmt.Fprintln(os.Stderr, "customfactory:", err)
		os.Exit(1)
	}
}

// settingsExport names the shards of the export that newKCP makes.
var settingsExport = shards.APIExport(logicalcluster.NewPath("root:provider"), "widgets")

func readSettings(config *rest.Config, out io.Writer) error {
	shardwatch, err := informer.NewFactory(config, settingsExport)
	if err != nil {
		return err
	}
	factory := NewSharedInformerFactory(shardwatch)
	defer factory.Shutdown()
	lister := factory.Core().V1().ConfigMaps().Lister()

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	factory.Start(ctx.Done())
	if err := factory.WaitForSync(ctx); err != nil {
		return err
	}

	all, err := lister.List(labels.Everything())
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%d ConfigMaps on %d shards\n", len(all), shardwatch.Status().Source.Endpoints)
	for _, cluster := range []logicalcluster.Name{"alpha", "beta"} {
		settings, err := lister.Cluster(cluster).ConfigMaps("default").Get("settings")
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "default/settings in %s has the colour %s\n", cluster, settings.Data["colour"])
	}
	return nil
}

// newKCP makes an export that claims ConfigMaps and Secrets, and a consumer on
// each of two shards.
func newKCP(t fake.TB) *fake.KCP {
	k := fake.New(t, fake.WithShards("a", "b"))
	export := k.Export("root:provider", "widgets")
	export.Claim(corev1.SchemeGroupVersion.WithResource("configmaps"))
	export.Claim(corev1.SchemeGroupVersion.WithResource("secrets"))
	for colour, workspace := range map[string]*fake.Workspace{
		"red":  k.Shard("a").Workspace("root:alpha"),
		"blue": k.Shard("b").Workspace("root:beta"),
	} {
		workspace.Bind(export)
		workspace.Create(&corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "settings"},
			Data:       map[string]string{"colour": colour},
		})
	}
	return k
}
