package tenants

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/internal/cli/target"
)

// reconcileTime is how long a controller gets to act before its object counts as stuck.
const reconcileTime = 3 * time.Second

// Symptom is the way in which an object is stuck.
type Symptom int

const (
	// Finalizing is an object that was deleted, and waits for its finalizers.
	Finalizing Symptom = iota
	// Behind is an object whose observedGeneration is lower than its generation.
	Behind
	// NoStatus is an object that has none. That is normal for some resources.
	NoStatus
)

// Stuck is an object that waits for a controller.
type Stuck struct {
	Symptom    Symptom
	Cluster    logicalcluster.Name
	Name       string // with its namespace, if it has one
	Finalizers []string
	// Generation and Observed are set for Behind.
	Generation, Observed int64
	uid                  types.UID
}

// object is what is read of each object. Its status can have any schema.
type object struct {
	metav1.ObjectMeta `json:"metadata"`
	Status            any `json:"status"`
}

// observedGeneration returns the status's own, or else the highest of its conditions. It is zero if there is none.
func (o object) observedGeneration() (highest int64) {
	status, _ := o.Status.(map[string]any)
	if own, found, _ := unstructured.NestedInt64(status, "observedGeneration"); found {
		return own
	}
	conditions, _ := status["conditions"].([]any)
	for _, c := range conditions {
		fields, _ := c.(map[string]any)
		observed, _, _ := unstructured.NestedInt64(fields, "observedGeneration")
		highest = max(highest, observed)
	}
	return highest
}

func (o object) whyStuck() (s Stuck, isStuck bool) {
	s = Stuck{Cluster: logicalcluster.From(&o.ObjectMeta), Name: strings.TrimPrefix(o.Namespace+"/"+o.Name, "/"), uid: o.UID}
	switch observed := o.observedGeneration(); {
	case o.DeletionTimestamp != nil:
		s.Symptom, s.Finalizers = Finalizing, o.Finalizers
		return s, len(o.Finalizers) > 0
	case o.Status == nil:
		s.Symptom = NoStatus
		return s, true
	default:
		s.Symptom, s.Generation, s.Observed = Behind, o.Generation, observed
		return s, observed > 0 && observed < o.Generation
	}
}

// FindStuck lists objects, and returns how many there are and which have one of the symptoms. If any seems so, it lists
// them again after reconcileTime, and keeps those that have made no progress. So it compares no clocks.
func FindStuck(ctx context.Context, list target.Request, symptoms ...Symptom) (count int, _ []Stuck, _ error) {
	count, first, err := look(ctx, list, symptoms)
	if err != nil || len(first) == 0 {
		return count, nil, err
	}
	select {
	case <-time.After(reconcileTime):
	case <-ctx.Done():
	}
	type state struct {
		uid      types.UID
		symptom  Symptom
		observed int64
	}
	before := sets.New[state]()
	for _, s := range first {
		before.Insert(state{s.uid, s.Symptom, s.Observed})
	}
	count, second, err := look(ctx, list, symptoms)
	return count, slices.DeleteFunc(second, func(s Stuck) bool { return !before.Has(state{s.uid, s.Symptom, s.Observed}) }), err
}

func look(ctx context.Context, list target.Request, symptoms []Symptom) (count int, found []Stuck, _ error) {
	for page, err := range target.Pages[object](ctx, list) {
		if err != nil {
			return 0, nil, err
		}
		count += len(page.Items)
		for _, obj := range page.Items {
			if s, isStuck := obj.whyStuck(); isStuck && slices.Contains(symptoms, s.Symptom) {
				found = append(found, s)
			}
		}
	}
	return count, found, nil
}
