package shards_test

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

var types = fake.Resource{GVR: tenancyv1alpha1.SchemeGroupVersion.WithResource("workspacetypes"), Kind: "WorkspaceType"}

func TestAWorkspaceTypesVirtualWorkspacesAreFollowedByType(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := fake.New(t)
		ws := k.Workspace("root:provider")
		initializing := follow(t, shards.Initializing(provider, "team"), k.Config())
		terminating := follow(t, shards.Terminating(provider, "team"), k.Config())
		initializing.wantFailure(`WorkspaceType "team"`, "does not exist")
		terminating.wantFailure(`WorkspaceType "team"`, "does not exist")

		ws.Create(withStatus(t, types, "team", `{"virtualWorkspaces":[{"url":"https://untyped"}]}`))
		initializing.want("[https://untyped]")
		terminating.want("[]")

		const i, term = "https://a/services/initializingworkspaces/p:team", "https://a/services/terminatingworkspaces/p:team"
		ws.Update(withStatus(t, types, "team", `{"virtualWorkspaces":[{"url":"`+i+`"}, {"url":"`+term+`"}]}`))
		initializing.want("[" + i + "]")
		terminating.want("[" + term + "]")

		ws.Update(withStatus(t, types, "team", `{"virtualWorkspaces":[
			{"url":"https://a/i","type":"initializing"}, {"url":"https://a/t","type":"terminating"},
			{"url":"https://b/i","type":"initializing"}, {"url":"https://b/t","type":"terminating"}]}`))
		initializing.want("[https://a/i https://b/i]")
		terminating.want("[https://a/t https://b/t]")
	})
}

func TestAWorkspaceTypeWithNoStatusIsNoAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const status = `{"virtualWorkspaces":[{"url":"https://a/i","type":"initializing"}]}`
		k := fake.New(t)
		ws, source := k.Workspace("root:provider"), shards.Initializing(provider, "team")
		ws.Create(withStatus(t, types, "team", status))
		r := follow(t, source, k.Config())
		r.want("[https://a/i]")

		ws.Update(withStatus(t, types, "team", `{}`))
		r.wantFailure(`WorkspaceType "team"`, "has no status")
		clusters := inform(t, k, source, corev1alpha1.SchemeGroupVersion.WithResource("logicalclusters"))
		if _, err := clusters.Lister().List(nil); !errors.Is(err, informer.ErrNotSynced) || !strings.Contains(err.Error(), "has no status") {
			t.Errorf("a new informer's list gave %v, want ErrNotSynced with the cause", err)
		}
		if clusters.Status().Synced {
			t.Error("a new informer has synced")
		}
	})
}
