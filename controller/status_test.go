package controller_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shardwatch/shardwatch/client"
	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
)

func TestAKeyThatIsPostponedForAMinuteIsLogged(t *testing.T) {
	for _, err := range []error{informer.ErrNotSynced, apierrors.NewConflict(widgets.GVR.GroupResource(), "x", errors.New("old"))} {
		bubble(t, func(r *rig) {
			r.run(func(context.Context, string) error { return err })
			r.alpha.Create(widgets.New("default", "x"))
			pass(59 * time.Second)
			equal(r, "early logs", r.logs.take(), nil)
			pass(30 * time.Minute)
			logs := r.logs.take()
			equal(r, "lines", len(logs), 1)
			mentions(r, logs, "alpha|default/x", "keeps being postponed")
		})
	}
}

func TestAKeyIsKeptWhileAnotherWorkspaceIsGone(t *testing.T) {
	bubble(t, func(r *rig) {
		orders := client.For(r.parts)
		r.run(func(ctx context.Context, _ string) error {
			_, err := orders.Create(ctx, r.beta.Cluster(), parts.New("default", "ordered"))
			return err
		})
		r.beta.Unbind(r.export)
		r.alpha.Create(widgets.New("default", "order"))
		pass(2 * time.Minute)
		mentions(r, r.logs.take(), `workspace \"beta\" is gone`)
		r.beta.Bind(r.export)
		pass(time.Minute)
		equal(r, "orders", len(r.beta.List(parts.GVR)), 1)
	})
}

func TestAKeyIsForgottenWhenItsOwnWorkspaceIsGone(t *testing.T) {
	bubble(t, func(r *rig) {
		orders := client.For(r.parts)
		c := r.run(func(ctx context.Context, _ string) error {
			_, err := orders.Create(ctx, r.beta.Cluster(), parts.New("default", "ordered"))
			return err
		})
		r.beta.Unbind(r.export)
		pass(time.Second)
		c.Queue().Add("beta|default/order")
		pass(time.Hour)
		equal(r, "reconciles", len(r.reconciled.take()), 1)
	})
}

func TestTheStatusNamesTheKeysThatAreStuck(t *testing.T) {
	bubble(t, func(r *rig) {
		results := map[string]error{"alpha|default/old": errors.New("no \x1b[31mstock"), "alpha|default/new": informer.ErrNotSynced, "beta|default/bad": controller.Terminal(errors.New("no such size"))}
		healed := time.Now().Add(time.Hour)
		r.run(func(_ context.Context, key string) error {
			if time.Now().After(healed) && key != "beta|default/bad" {
				return nil
			}
			return results[key]
		})
		began := time.Now()
		for n, name := range []string{"old", "bad", "good", "new"} {
			[]*fake.Workspace{r.alpha, r.beta, r.beta, r.alpha}[n].Create(widgets.New("default", name))
			pass(time.Minute)
		}
		status := r.factory.Status().Controllers[0]
		var stuck []string
		for _, key := range status.StuckKeys {
			stuck = append(stuck, fmt.Sprint(key.Key, " ", key.Since.Sub(began), " ", key.Terminal))
		}
		equal(r, "the keys", stuck, []string{"alpha|default/old 0s false", "alpha|default/new 3m0s false", "beta|default/bad 1m0s true"})
		equal(r, "the results", status.Reconciles, map[string]uint64{"success": 1, "requeue": 0, "error": 17, "postponed": 11, "terminal": 1, "dropped": 0})
		for _, format := range []string{"table", "json"} {
			page := httptest.NewRecorder()
			r.factory.StatusHandler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/?format="+format, nil))
			mentions(r, page.Body, "alpha|default/old", "[31mstock", "no such size")
			equal(r, "a control character", strings.Contains(page.Body.String(), "\x1b"), false)
		}

		pass(time.Hour)
		r.beta.Delete(widgets.GVR, "default", "bad")
		pass(0)
		equal(r, "the keys at last", r.factory.Status().Controllers[0].StuckKeys, nil)
	})
}
