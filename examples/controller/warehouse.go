package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/informer"
)

const maxUnits = 1_000_000

var errBadSize = fmt.Errorf("the size must be from 0 to %d", maxUnits)

// warehouse stands for the backend that a real provider manages outside kcp, such as volumes or
// DNS records. Each call is safe to repeat. This one is in memory, so a new process gives new tokens.
type warehouse struct {
	mu       sync.Mutex
	accounts map[string]logicalcluster.Path // by the tenant's logical cluster
	reserved map[string]reservation         // by the Widget's key, which has its workspace
}

type reservation struct {
	units int64
	token string
}

func newWarehouse() *warehouse {
	return &warehouse{accounts: map[string]logicalcluster.Path{}, reserved: map[string]reservation{}}
}

// reserve makes or resizes a reservation. Its token stays the same.
func (w *warehouse) reserve(_ context.Context, key string, units int64) (token string, _ error) {
	if units < 0 || units > maxUnits {
		return "", errBadSize
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if token = w.reserved[key].token; token == "" {
		token = rand.Text()
	}
	w.reserved[key] = reservation{units, token}
	return token, nil
}

func (w *warehouse) release(ctx context.Context, key string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, exists := w.reserved[key]; exists {
		delete(w.reserved, key)
		klog.FromContext(ctx).Info("Released")
	}
	return nil
}

func (w *warehouse) listReservations(context.Context) (keys []string, _ error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Keys(w.reserved)), nil
}

// openAccount notes whom to bill. A reservation does not need the account, because a
// tenant's first Widget can be reconciled before the tenant is.
func (w *warehouse) openAccount(ctx context.Context, tenant informer.Workspace) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, exists := w.accounts[tenant.Name.String()]; !exists {
		klog.FromContext(ctx).Info("Opened an account")
	}
	w.accounts[tenant.Name.String()] = tenant.Path
	return nil
}

func (w *warehouse) closeAccount(ctx context.Context, tenant logicalcluster.Name) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, exists := w.accounts[tenant.String()]; exists {
		delete(w.accounts, tenant.String())
		klog.FromContext(ctx).Info("Closed an account")
	}
	return nil
}

func (w *warehouse) listAccounts(context.Context) (tenants []string, _ error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Sorted(maps.Keys(w.accounts)), nil
}
