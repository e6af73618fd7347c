package informer_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/internal/net/transport/plugintest"
	"github.com/shardwatch/shardwatch/watchlist"
)

// A plugin is a process, so this runs in real time.
func TestAPluginThatHangsIsNamedAndHoldsUpNeitherTheWatchdogNorShutdown(t *testing.T) {
	r, plugin := newRig(t, fake.WithLoopback()), plugintest.New(t)
	plugin.Give(map[string]string{"token": r.config.BearerToken, "expirationTimestamp": "2001-01-01T00:00:00Z"})
	r.config.BearerToken, r.config.ExecProvider, r.source = "", plugin.Config, shards.Static(r.endpoint(r.a))
	r.build(informer.WithLimits(watchlist.Limits{Stall: 300 * time.Millisecond}))
	r.factory.Start(t.Context())
	equal(r, "the sync", r.factory.WaitForSync(r.within(time.Minute)), nil)

	plugin.Hang()
	r.a.CloseWatches()
	equal(r, "the wait for the reason", wait.PollUntilContextCancel(r.within(time.Minute), 10*time.Millisecond, true, func(context.Context) (bool, error) {
		return r.status(r.a).Reason == informer.ReasonNoCredentials, nil
	}), nil)
	r.expectState(r.a, watchlist.Stale)
	mentions(r, r.status(r.a).Err, plugin.Config.Command)
	r.factory.Shutdown()
}

func TestARenewedTokenFileIsUsedWithNoRestart(t *testing.T) {
	file := filepath.Join(t.TempDir(), "token")
	bubble(t, func(r *rig) {
		good := r.config.BearerToken
		must(0, os.WriteFile(file, []byte("expired\n"), 0o600))
		r.config.BearerToken, r.config.BearerTokenFile = "", file
		r.start()
		mentions(r, r.factory.Ready(), "401")
		must(0, os.WriteFile(file, []byte(good+"\n"), 0o600))
		equal(r, "the sync", r.factory.WaitForSync(r.within(2*time.Minute)), nil)
	})
}
