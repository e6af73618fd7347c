package shards_test

import (
	"testing"
	"testing/synctest"

	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer/shards"
)

func TestAWorkspaceTypesVirtualWorkspacesAreFollowedByType(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		types := fake.Resource{GVR: tenancyv1alpha1.SchemeGroupVersion.WithResource("workspacetypes"), Kind: "WorkspaceType"}
		k := fake.New(t)
		ws := k.Workspace("root:provider")
		initializing := follow(t, shards.Initializing(provider, "team"), k.Config())
		terminating := follow(t, shards.Terminating(provider, "team"), k.Config())
		initializing.wantFailure(`WorkspaceType "team"`, "does not exist")
		terminating.wantFailure(`WorkspaceType "team"`, "does not exist")

		ws.Create(withStatus(t, types, "team", `{"virtualWorkspaces":[{"url":"https://untyped"}]}`))
		initializing.want("[https://untyped]")
		terminating.want("[]")

		ws.Update(withStatus(t, types, "team", `{"virtualWorkspaces":[
			{"url":"https://a/i","type":"initializing"}, {"url":"https://a/t","type":"terminating"},
			{"url":"https://b/i","type":"initializing"}, {"url":"https://b/t","type":"terminating"}]}`))
		initializing.want("[https://a/i https://b/i]")
		terminating.want("[https://a/t https://b/t]")
	})
}
