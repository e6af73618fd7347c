package main

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// exportName is the APIExport of manifests/export.yaml.
const exportName = "widgets"

var (
	widgetResource = schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"}
	widgetKind     = widgetResource.GroupVersion().WithKind("Widget")
	secretResource = corev1.SchemeGroupVersion.WithResource("secrets")
)

// Widget asks for units from a warehouse. Its schema is manifests/schema.yaml.
// The type may lack fields of the schema: the client leaves those as they are.
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   WidgetSpec   `json:"spec,omitzero"`
	Status WidgetStatus `json:"status,omitzero"`
}

// WidgetSpec is what a consumer wants.
type WidgetSpec struct {
	// Size is how many units to reserve.
	Size int64 `json:"size"`
}

// WidgetStatus is what the controller has done.
type WidgetStatus struct {
	// Reserved is how many units are reserved.
	Reserved int64 `json:"reserved"`
	// ObservedGeneration is the generation that this status is for.
	ObservedGeneration int64 `json:"observedGeneration"`
	// Conditions has "Ready", which is true once the units are reserved and the Secret has their token.
	Conditions []metav1.Condition `json:"conditions,omitzero"`
}

// DeepCopyObject implements runtime.Object.
func (w *Widget) DeepCopyObject() runtime.Object {
	out := *w
	w.DeepCopyInto(&out.ObjectMeta)
	out.Status.Conditions = slices.Clone(w.Status.Conditions)
	return &out
}
