package shards_test

import (
	"strings"
	"testing"
	"testing/synctest"

	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer/shards"
)

const shardA, shardB, shardC = "a=https://a.kcp.test", "b=https://b.kcp.test", "c=https://c.kcp.test"

func list(endpoints ...string) string { return "[" + strings.Join(endpoints, " ") + "]" }

func TestAllFollowsShardsAsTheyComeAndGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := fake.New(t, fake.WithShards("b", "a"))
		r := follow(t, shards.All(), k.Workspace("root:elsewhere").Config())
		r.want(list(shardA, shardB))
		k.AddShard("c")
		r.want(list(shardA, shardB, shardC))
		k.Shard("a").Remove()
		r.want(list(shardB, shardC))
	})
}

func TestLabelsDecideMembershipAndPriority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := fake.New(t, fake.WithShards("a", "b"))
		r := follow(t, shards.All(
			shards.WithLabelSelector("region=eu"),
			shards.WithPriority(func(shard *corev1alpha1.Shard) int { return len(shard.Labels["stars"]) }),
		), k.Config())
		r.want(list())
		k.Shard("b").SetLabels(map[string]string{"region": "eu"})
		r.want(list(shardB))
		k.Shard("b").SetLabels(map[string]string{"region": "eu", "stars": "xx"})
		r.want(list(shardB + "/2"))
		k.Shard("b").SetLabels(map[string]string{"region": "us"})
		r.want(list())
	})
}

func TestASnapshotThatNeverEndsGivesNoPartialAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := fake.New(t, fake.WithShards("a", "b", "c"))
		k.Shard("a").WithholdBookmark()
		follow(t, shards.All(), k.Config()).wantRecovery(list(shardA, shardB, shardC))
	})
}

func TestAShardThatDoesNotDecodeKeepsItsURLAndHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := fake.New(t, fake.WithShards("a", "b"))
		root := k.Workspace("root")
		early := follow(t, shards.All(), k.Config())
		early.want(list(shardA, shardB))
		want := func(r *reports, answer string) {
			t.Helper()
			if lines := r.take(); len(lines) != 2 || lines[0] != answer || !strings.Contains(lines[1], "root|b") {
				t.Errorf("got %q; want %s and then a failure that names b", lines, answer)
			}
		}

		good := root.Get(corev1alpha1.SchemeGroupVersion.WithResource("shards"), "", "b")
		bad := good.DeepCopy()
		bad.Object["spec"] = "broken"
		root.Update(bad)
		want(early, list(shardA, shardB))
		k.AddShard("c")
		want(early, list(shardA, shardB, shardC))
		want(follow(t, shards.All(), k.Config()), list(shardA, "b=", shardC))

		root.Update(good)
		early.want(list(shardA, shardB, shardC))
	})
}
