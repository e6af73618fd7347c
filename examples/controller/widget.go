package main

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// exportName is the APIExport of manifests/export.yaml.
const exportName = "widgets"

var widgetResource = schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"}

// Widget asks for units from a warehouse. Its schema is manifests/schema.yaml.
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
	// ObservedGeneration is the generation that this status answers.
	ObservedGeneration int64 `json:"observedGeneration"`
}

// DeepCopy returns a copy that may be changed.
func (w *Widget) DeepCopy() *Widget {
	out := *w
	w.DeepCopyInto(&out.ObjectMeta)
	return &out
}

// DeepCopyObject implements runtime.Object.
func (w *Widget) DeepCopyObject() runtime.Object { return w.DeepCopy() }
