package fake

import (
	"iter"
	"reflect"

	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// setStatus writes a status only if it differs from the one that it was last given. So a test can
// change a status to act out a fault, and that lasts until there is news.
func setStatus[S any](r ref, status *S) error {
	old := r.get()
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(status)
	if err != nil || old == nil || reflect.DeepEqual(fields, r.ws.statuses[old.uid()]) {
		return err
	}
	r.ws.statuses[old.uid()] = fields
	doc := old.doc.fork()
	doc["status"] = withTimes(fields, old.doc)
	_, err = r.ws.update(r.api, old, doc)
	return err
}

// createWithStatus saves watchers from seeing the object without one.
func createWithStatus[S any](r ref, obj runtime.Object, status *S) error {
	doc, err := documentOf(obj)
	if err != nil {
		return err
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(status)
	if err != nil {
		return err
	}
	doc.meta().SetGroupVersionKind(r.api.gvk())
	doc["status"] = withTimes(fields, nil)
	o, err := r.ws.submit(r.api, doc)
	if err == nil {
		r.ws.statuses[o.uid()] = fields
	}
	return err
}

// withTimes returns a copy of a status in which each condition has the time since when it has had its value.
func withTimes(status map[string]any, old document) map[string]any {
	status = runtime.DeepCopyJSON(status)
	oldStatus, _ := old["status"].(map[string]any)
	for condition := range conditionsOf(status) {
		condition["lastTransitionTime"] = metav1.Now().ToUnstructured()
		for earlier := range conditionsOf(oldStatus) {
			if earlier["type"] == condition["type"] && earlier["status"] == condition["status"] {
				condition["lastTransitionTime"] = earlier["lastTransitionTime"]
			}
		}
	}
	return status
}

func conditionsOf(status map[string]any) iter.Seq[map[string]any] {
	return func(yield func(map[string]any) bool) {
		all, _ := status["conditions"].([]any)
		for _, condition := range all {
			if fields, ok := condition.(map[string]any); ok && !yield(fields) {
				return
			}
		}
	}
}

// problem is why a condition is False. The zero value is none.
type problem struct{ reason, message string }

func (p problem) as(kinds ...conditionsv1alpha1.ConditionType) (all conditionsv1alpha1.Conditions) {
	for _, kind := range kinds {
		condition := conditionsv1alpha1.Condition{Type: kind, Status: corev1.ConditionTrue}
		if p.reason != "" {
			condition.Status, condition.Severity = corev1.ConditionFalse, conditionsv1alpha1.ConditionSeverityError
			condition.Reason, condition.Message = p.reason, p.message
		}
		all = append(all, condition)
	}
	return all
}
