package watchlist_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Keep a copy of one workspace's ConfigMaps.
func Example() {
	err := fake.Run(func(t fake.TB) {
		team := fake.New(t).Workspace("root:team")
		team.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "settings"}})

		client, err := watchlist.NewClient(team.Config())
		if err != nil {
			t.Fatalf("%v", err)
		}
		stream, err := watchlist.New[*corev1.ConfigMap](client, corev1.SchemeGroupVersion.WithResource("configmaps"))
		if err != nil {
			t.Fatalf("%v", err)
		}

		held := map[string]*corev1.ConfigMap{}
		target := held // where changes go: held, or a snapshot under way
		for event := range stream.Events(context.Background()) {
			switch event.Type {
			case watchlist.SnapshotBegin:
				target = map[string]*corev1.ConfigMap{}
			case watchlist.SnapshotEnd:
				held = target
			case watchlist.SnapshotAbort:
				target = held
			case watchlist.Added, watchlist.Modified:
				target[event.Key] = event.Object
			case watchlist.Skipped:
				if last := held[event.Key]; last != nil && last.UID == event.UID {
					target[event.Key] = last
				}
			case watchlist.Deleted:
				delete(target, event.Key)
			case watchlist.Dropped:
				clear(held)
			case watchlist.Status:
				fmt.Println(event.State, len(held), held["team|default/settings"].Name)
				return
			}
		}
	})
	fmt.Println(err)
	// Output:
	// Synced 1 settings
	// <nil>
}
