// Package tenants reads what the command reports about tenants: their APIBindings and permission
// claims, their objects that are stuck, and the replica that owns each. It only sends GET requests.
package tenants

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"github.com/kcp-dev/sdk/apis/core"
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/shardwatch/shardwatch/internal/cli/target"
	"github.com/shardwatch/shardwatch/internal/core/place"
)

// Tenant is one APIBinding.
type Tenant struct {
	Binding *apisv1alpha2.APIBinding
	// Shards has those that store the binding. During a move there can be two.
	Shards []*target.Shard
}

// Cluster returns the name of the tenant's logical cluster.
func (t Tenant) Cluster() logicalcluster.Name { return logicalcluster.From(t.Binding) }

// Path returns the workspace's path, or its cluster's name if kcp has not set the path.
func (t Tenant) Path() string {
	return cmp.Or(t.Binding.Annotations[core.LogicalClusterPathAnnotationKey], t.Cluster().String())
}

// ShardNames returns the names of Shards.
func (t Tenant) ShardNames() (names []string) {
	for _, s := range t.Shards {
		names = append(names, s.Name)
	}
	return names
}

// State is how far a binding is.
type State string

// The states. If several apply, the first counts.
const (
	Moving    State = "Moving"
	Unbinding State = "Unbinding"
	NotReady  State = "NotReady"
	Ready     State = "Ready"
)

// State also returns what kcp says about a binding that is unbinding or not ready.
func (t Tenant) State() (_ State, why string) {
	switch b := t.Binding; {
	case len(t.Shards) > 1:
		return Moving, ""
	case b.DeletionTimestamp != nil:
		return Unbinding, Describe(FalseCondition(b.Status.Conditions, apisv1alpha2.BindingResourceDeleteSuccess))
	case t.Problem() != nil || !place.IsReady(b):
		return NotReady, cmp.Or(Describe(t.Problem()), fmt.Sprintf("its phase is %q", b.Status.Phase))
	}
	return Ready, ""
}

// Problem returns the condition that keeps the binding from being ready, or nil.
func (t Tenant) Problem() *conditionsv1alpha1.Condition {
	return FalseCondition(t.Binding.Status.Conditions,
		apisv1alpha2.APIExportValid, apisv1alpha2.BindingUpToDate, apisv1alpha2.InitialBindingCompleted, conditionsv1alpha1.ReadyCondition)
}

// FalseCondition returns the first of these conditions that is false, or nil.
func FalseCondition(conditions conditionsv1alpha1.Conditions, types ...conditionsv1alpha1.ConditionType) *conditionsv1alpha1.Condition {
	for _, wanted := range types {
		for n, c := range conditions {
			if c.Type == wanted && c.Status == corev1.ConditionFalse {
				return &conditions[n]
			}
		}
	}
	return nil
}

// Describe returns the text of a false condition, or "" for nil.
func Describe(c *conditionsv1alpha1.Condition) string {
	if c == nil {
		return ""
	}
	return strings.TrimSuffix(fmt.Sprintf("%s is false: %s", c.Type, cmp.Or(c.Message, c.Reason)), ": ")
}

// Survey is the bindings of all shards that have any.
type Survey struct {
	// Tenants is sorted by path.
	Tenants []Tenant
	// Failed has the error of each shard whose bindings could not be listed.
	Failed  map[*target.Shard]error
	byShard map[*target.Shard][]*apisv1alpha2.APIBinding
}

// List asks all shards at once. Only an export's endpoints and the shards themselves have bindings.
func List(ctx context.Context, c *target.Connection, shards []*target.Shard) Survey {
	lists, errs := target.OnEach(shards, func(s *target.Shard) ([]*apisv1alpha2.APIBinding, error) {
		if !s.Service.CanBeAsked() {
			return nil, nil
		}
		return c.Bindings(ctx, s)
	})
	survey := Survey{Failed: map[*target.Shard]error{}, byShard: map[*target.Shard][]*apisv1alpha2.APIBinding{}}
	positions := map[[2]string]int{}
	for n, shard := range shards {
		if errs[n] != nil {
			survey.Failed[shard] = errs[n]
		}
		survey.byShard[shard] = lists[n]
		for _, b := range lists[n] {
			key := [2]string{logicalcluster.From(b).String(), b.Name}
			if at, seen := positions[key]; seen && !place.IsFixed(key[0]) {
				survey.Tenants[at].Shards = append(survey.Tenants[at].Shards, shard)
			} else {
				positions[key], survey.Tenants = len(survey.Tenants), append(survey.Tenants, Tenant{b, []*target.Shard{shard}})
			}
		}
	}
	slices.SortStableFunc(survey.Tenants, func(a, b Tenant) int {
		return cmp.Or(cmp.Compare(a.Path(), b.Path()), cmp.Compare(a.Binding.Name, b.Binding.Name))
	})
	return survey
}

// BindingsOn returns those that one shard stores.
func (s Survey) BindingsOn(shard *target.Shard) []*apisv1alpha2.APIBinding { return s.byShard[shard] }

// In returns the bindings of one workspace, which is given by its path or by its cluster's name.
func (s Survey) In(workspace logicalcluster.Path) []Tenant {
	return slices.DeleteFunc(slices.Clone(s.Tenants), func(t Tenant) bool {
		return t.Path() != workspace.String() && t.Cluster().Path() != workspace
	})
}

// Suggest returns a sentence that begins with a space and names the most similar path, or "" if none is similar.
func (s Survey) Suggest(workspace logicalcluster.Path) string {
	var paths []string
	for _, t := range s.Tenants {
		if strings.HasSuffix(t.Path(), ":"+workspace.String()) {
			return fmt.Sprintf(" Give the whole path, as in %s.", t.Path())
		}
		paths = append(paths, t.Path())
	}
	if nearest := target.Nearest(workspace.String(), paths); nearest != "" {
		return fmt.Sprintf(" The nearest tenant is %s.", nearest)
	}
	return ""
}
