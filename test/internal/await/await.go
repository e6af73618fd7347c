// Package await polls real servers, whose time cannot be virtual.
package await

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Timeout bounds every wait. It is long so that a busy machine fails no test.
const Timeout = 3 * time.Minute

// Context returns a context that ends with the test or after [Timeout].
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Timeout)
	t.Cleanup(cancel)
	return ctx
}

// Success calls try until it returns nil, or fails the test with its last
// error. It also works in a cleanup.
func Success(t testing.TB, what string, try func(context.Context) error) {
	t.Helper()
	var last error
	err := wait.PollUntilContextTimeout(context.Background(), 100*time.Millisecond, Timeout, true, func(ctx context.Context) (bool, error) {
		err := try(ctx)
		if last == nil || ctx.Err() == nil {
			last = err
		}
		return err == nil, nil
	})
	if err != nil {
		t.Fatalf("waited %s for %s: %v", Timeout, what, last)
	}
}

// Equal waits until get returns want.
func Equal[T any](t testing.TB, what string, want T, get func() T) {
	t.Helper()
	Success(t, what, func(context.Context) error {
		if diff := cmp.Diff(want, get(), cmpopts.EquateEmpty()); diff != "" {
			return fmt.Errorf("(-want +got):\n%s", diff)
		}
		return nil
	})
}
