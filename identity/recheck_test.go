package identity_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/identity"
)

func TestAChangedHashIsAnnouncedForEachResourceInUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := rootShard().handle(exportPath, export(hashA))
		r := newResolver(t, s.config(), fromExport, identity.RootExports(nil))
		ctx, leave := context.WithCancel(t.Context())
		defer leave()
		var heard []string
		r.OnChange(ctx, func(resource schema.GroupResource) {
			// Both would deadlock under one of the resolver's locks.
			wantHash(t, r, resource, hashB)
			r.OnChange(ctx, func(schema.GroupResource) {})
			heard = append(heard, resource.Resource)
		})
		wantHash(t, r, widgets, hashA)
		wantHash(t, r, gadgets, hashA)
		wantHash(t, r, workspaces, hashA)

		recheck := func(hash string, want ...string) {
			t.Helper()
			heard = nil
			s.handle(exportPath, export(hash))
			time.Sleep(time.Minute)
			if err := r.Recheck(t.Context(), widgets); err != nil {
				t.Fatal(err)
			}
			wantHash(t, r, gadgets, hash)
			slices.Sort(heard)
			if diff := cmp.Diff(want, heard); diff != "" {
				t.Error(diff)
			}
		}
		recheck(hashA)
		recheck(hashB, "gadgets", "widgets")
		leave()
		recheck(hashC)
	})
}

func TestAFailingRecheckIsBriefHoldsUpNobodyAndKeepsTheHash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer().handle(exportPath, export(hashA))
		r := newResolver(t, s.config(), fromExport)
		wantHash(t, r, widgets, hashA)
		s.handle(exportPath, hang)
		time.Sleep(time.Minute)

		start := time.Now()
		var err error
		var wg sync.WaitGroup
		wg.Go(func() { err = r.Recheck(t.Context(), widgets) })
		synctest.Wait()
		wantHash(t, r, widgets, hashA)
		if err := r.Recheck(t.Context(), gadgets); err != nil || time.Since(start) > 0 {
			t.Errorf("a second recheck gave %v after %v", err, time.Since(start))
		}
		wg.Wait()
		wantError(t, err, "no response in 3s")
		wantHash(t, r, widgets, hashA)
	})
}

func TestOnlyAHashThatWasLookedUpIsRechecked(t *testing.T) {
	s := newServer()
	r := newResolver(t, s.config(), fromExport, identity.Resource(gadgets, identity.FromHash(hashB)))
	for _, resource := range []schema.GroupResource{widgets, gadgets, shards} {
		if err := r.Recheck(t.Context(), resource); err != nil || len(s.requests()) > 0 {
			t.Errorf("%s: %v, after asking for %q", resource, err, s.requests())
		}
	}
	wantHash(t, r, gadgets, hashB)
}
