package multicluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"github.com/shardwatch/shardwatch/informer"
)

const (
	// sharedWait is how long reads with no deadline wait for one trouble, in all.
	sharedWait = 10 * time.Second
	// troubleMemory is how long after the last read met it a trouble is forgotten.
	troubleMemory = time.Minute
	retryInterval = 20 * time.Millisecond
)

// trouble is what a read waits for: a form on a shard. The zero shard is every
// shard, and the zero form is the bindings.
type trouble struct {
	form  form
	shard string
}

// patience bounds the waits of reads. A reconciler's context usually has no
// deadline, and its workers serve every shard. If each request could wait anew,
// those for a shard that is down would keep the workers from all the rest.
type patience struct {
	until *utilcache.Expiring // trouble to the time.Time when waiting for it ends
}

func newPatience() *patience { return &patience{utilcache.NewExpiring()} }

// wait calls try until the cache can answer. It gives up when ctx ends or, if ctx
// has no deadline, when the trouble's shared wait does.
func (p *patience) wait(ctx context.Context, cause func() trouble, try func() error) error {
	err := try()
	if !mayMend(err) {
		return err
	}
	key := cause()
	var spent <-chan time.Time
	if _, bounded := ctx.Deadline(); !bounded {
		spent = time.After(time.Until(p.deadline(key)))
	}
	retry := time.NewTicker(retryInterval)
	defer retry.Stop()
	for mayMend(err) {
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		case <-spent:
			return err
		case <-retry.C:
			err = try()
		}
	}
	p.until.Delete(key)
	return err
}

func (p *patience) deadline(key trouble) time.Time {
	stored, _ := p.until.Get(key)
	until, known := stored.(time.Time)
	if !known {
		until = time.Now().Add(sharedWait)
	}
	p.until.Set(key, until, troubleMemory)
	return until
}

func mayMend(err error) bool {
	return errors.Is(err, informer.ErrNotSynced) && !errors.Is(err, informer.ErrStopped)
}
