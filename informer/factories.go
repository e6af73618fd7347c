package informer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/shardwatch/shardwatch/internal/leaf/printable"
)

// Factories holds the factories of one process, such as one for each export, under names that you choose. Do not change the map
// once it is in use.
type Factories map[string]*Factory

// each names the factory in each error.
func (all Factories) each(do func(*Factory) error) error {
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if all[name] == nil {
			errs = append(errs, fmt.Errorf("factory %q is nil", name))
		} else if err := do(all[name]); err != nil {
			errs = append(errs, fmt.Errorf("factory %q: %w", name, err))
		}
	}
	return errors.Join(errs...)
}

// Ready calls [Factory.Ready] on every factory. Its error names each factory that is not ready.
func (all Factories) Ready() error { return all.each((*Factory).Ready) }

// WaitForSync calls [Factory.WaitForSync] on every factory.
func (all Factories) WaitForSync(ctx context.Context) error {
	return all.each(func(f *Factory) error { return f.WaitForSync(ctx) })
}

// StatusHandler is like [Factory.StatusHandler], but for all the factories. Its JSON has each status under the factory's name.
func (all Factories) StatusHandler() http.Handler {
	statuses := func() map[string]Status {
		byName := map[string]Status{}
		for name, f := range all {
			if f != nil {
				byName[name] = f.statusForPage()
			}
		}
		return byName
	}
	return statusHandler(statuses, func(byName map[string]Status) []byte {
		var out bytes.Buffer
		for _, name := range slices.Sorted(maps.Keys(byName)) {
			fmt.Fprintf(&out, "== %s\n%s\n", printable.String(name), table(byName[name]))
		}
		return out.Bytes()
	})
}
