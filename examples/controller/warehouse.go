package main

import (
	"maps"
	"sync"
)

// warehouse stands for what a real controller manages outside kcp, such as
// volumes or DNS records. This one is in memory. Its calls are idempotent.
type warehouse struct {
	mu    sync.Mutex
	units map[string]int64 // by the Widget's key, which has its workspace
}

func newWarehouse() *warehouse { return &warehouse{units: map[string]int64{}} }

func (w *warehouse) reserve(key string, units int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.units[key] = units
}

// release reports whether there was a reservation.
func (w *warehouse) release(key string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, held := w.units[key]
	delete(w.units, key)
	return held
}

func (w *warehouse) reservations() map[string]int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.units)
}
