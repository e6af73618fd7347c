package main

import (
	"context"
	"crypto/rand"
	"os"
	"time"

	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// The Lease is in the provider's workspace, and named in manifests/rbac.yaml.
const (
	leaseNamespace = "default"
	leaseName      = "widget-controller"
)

// election is client-go's leader election, entered again after each loss. A
// replica that exited instead would throw its warm cache away.
type election struct {
	config leaderelection.LeaderElectionConfig
	log    *zap.Logger
}

func newElection(config *rest.Config, log *zap.Logger) (*election, error) {
	const renewDeadline = 10 * time.Second
	config = rest.CopyConfig(config)
	config.Timeout = renewDeadline / 2 // One request that hangs must not cost the Lease.
	client, err := coordinationv1.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	return &election{log: log, config: leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: leaseNamespace, Name: leaseName},
			Client:     client,
			LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + rand.Text()},
		},
		LeaseDuration: 15 * time.Second,
		RenewDeadline: renewDeadline,
		RetryPeriod:   2 * time.Second,
	}}, nil
}

// run calls lead for each term that this replica wins, until ctx ends or lead
// fails. Calls do not overlap.
func (e *election) run(ctx context.Context, lead func(term context.Context) error) error {
	for ctx.Err() == nil {
		e.log.Info("Waiting for the Lease")
		if err := e.campaign(ctx, lead); err != nil {
			return err
		}
	}
	return nil
}

// campaign returns after at most one term.
func (e *election) campaign(ctx context.Context, lead func(term context.Context) error) error {
	// The elector does not wait for its callback, so the term runs here.
	won := make(chan context.Context, 1)
	config := e.config
	config.Callbacks.OnStartedLeading = func(term context.Context) { won <- term }
	config.Callbacks.OnStoppedLeading = func() {}
	elector, err := leaderelection.NewLeaderElector(config)
	if err != nil {
		return err
	}
	standing, withdraw := context.WithCancel(ctx)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		elector.Run(standing)
	}()

	select {
	case term := <-won:
		e.log.Info("Started leading")
		err = lead(term)
		e.log.Info("Stopped leading")
	case <-ended:
	}
	withdraw()
	<-ended
	if elector.IsLeader() && (ctx.Err() != nil || err != nil) {
		if err := e.release(context.WithoutCancel(ctx)); err != nil {
			e.log.Warn("Could not hand the Lease over; it will expire", zap.Error(err))
		}
	}
	return err
}

// release lets another replica take over at once. The elector's ReleaseOnCancel
// would do so while the workers still run.
func (e *election) release(ctx context.Context) error {
	lock := e.config.Lock
	record, _, err := lock.Get(ctx)
	if err != nil || record.HolderIdentity != lock.Identity() {
		return err
	}
	record.HolderIdentity = ""
	return lock.Update(ctx, *record)
}
