package cli

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/shardwatch/shardwatch/internal/cli/target"
	"github.com/shardwatch/shardwatch/internal/cli/tenants"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
)

const askDoctor = "shardwatch doctor says more, with the same --export and --workspace"

// listing is what get and workspaces have in common. Both list once, and print what they have if a shard fails.
type listing struct {
	*target.Connection
	// namespace is the kubeconfig's.
	namespace string
	shards    []*target.Shard
	survey    tenants.Survey
	stderr    io.Writer
}

// beginListing finds the shards and their tenants. Close the result.
func beginListing(cmd *cobra.Command, t *target.Target) (*listing, error) {
	login, err := t.Login()
	if err != nil {
		return nil, err
	}
	l := &listing{namespace: login.Namespace, stderr: cmd.ErrOrStderr()}
	if login.Lacks != nil {
		l.warn("going on with no CA and no credentials: %v", login.Lacks)
	}
	if l.Connection, err = t.Connect(login.Config); err != nil {
		return nil, err
	}
	if err := l.findTenants(cmd.Context()); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

func (l *listing) findTenants(ctx context.Context) (err error) {
	l.AwaitPlugin(ctx)
	if err := l.LookUpIdentities(ctx); err != nil {
		return err
	}
	if l.shards, err = l.Shards(ctx); err != nil {
		return fmt.Errorf("cannot find the shards: %w. shardwatch doctor says more", err)
	}
	l.survey = tenants.List(ctx, l.Connection, l.shards)
	return nil
}

// workingShards returns those whose tenants are known.
func (l *listing) workingShards() []*target.Shard {
	return slices.DeleteFunc(slices.Clone(l.shards), func(s *target.Shard) bool { return l.survey.Failed[s] != nil })
}

func (l *listing) warn(format string, args ...any) {
	fmt.Fprintln(l.stderr, printable.String(fmt.Sprintf(format, args...)))
}

// reportMissing names each shard that has failed, in the survey or later. It returns errReported if there is one.
func (l *listing) reportMissing(later map[*target.Shard]error) (err error) {
	failed := maps.Clone(l.survey.Failed)
	maps.Copy(failed, later)
	for _, shard := range l.shards {
		if cause := failed[shard]; cause != nil {
			l.warn("error: shard %s is missing: %s", shard.Name, target.Cause(cause))
			err = errReported
		}
	}
	if err != nil {
		l.warn("%s.", askDoctor)
	}
	return err
}
