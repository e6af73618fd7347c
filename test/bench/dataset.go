package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

var (
	widgets    = schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"}
	configMaps = corev1.SchemeGroupVersion.WithResource("configmaps")
)

// Widget is a custom resource of about 1.6 kB.
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              struct {
		Image string `json:"image"`
		// Sent is when an update left the server, in nanoseconds.
		Sent int64 `json:"sent,omitempty"`
		Size int32 `json:"size"`
	} `json:"spec"`
	Status struct {
		ObservedGeneration int64              `json:"observedGeneration"`
		Phase              string             `json:"phase"`
		Conditions         []metav1.Condition `json:"conditions,omitempty"`
	} `json:"status"`
}

// DeepCopyObject implements runtime.Object.
func (w *Widget) DeepCopyObject() runtime.Object {
	c := *w
	w.DeepCopyInto(&c.ObjectMeta)
	c.Status.Conditions = slices.Clone(w.Status.Conditions)
	return &c
}

// dataset is what a server holds. Object n is in workspace n%Workspaces, and
// workspace w is on shard w%Shards.
type dataset struct {
	Shards, Workspaces, Objects int
	// Resources is how many resources a client asks for, each with the same objects.
	Resources int
	BuiltIn   bool // ConfigMaps in place of Widgets
	// Bulk sends a snapshot in one piece. kcp flushes each event by itself.
	Bulk bool
	// Provider has the server for a whole provider, which takes writes.
	Provider bool
	// UpToDate gives its widgets a status that needs no write, as at a restart.
	UpToDate bool
}

func (d dataset) resource() schema.GroupVersionResource {
	if d.BuiltIn {
		return configMaps
	}
	return widgets
}

func (d dataset) shardOf(n int) int { return n % d.Workspaces % d.Shards }

func (d dataset) clusterOf(n int) logicalcluster.Name {
	random := rand.New(rand.NewPCG(1, uint64(n%d.Workspaces)))
	return logicalcluster.Name(fmt.Sprintf("%08x%08x", random.Uint32(), random.Uint32()))
}

func nameOf(n int) string { return "widget-" + strconv.Itoa(n) }

// object is the same for the same arguments.
func (d dataset) object(n, version int, sent int64) runtime.Object {
	random := rand.New(rand.NewPCG(2, uint64(n)))
	created := metav1.NewTime(time.Date(2026, 1, 1, 0, 0, random.IntN(1e7), 0, time.UTC))
	apiVersion := d.resource().GroupVersion().String()
	managed := func(manager, subresource, fields string) metav1.ManagedFieldsEntry {
		return metav1.ManagedFieldsEntry{
			Manager: manager, Operation: metav1.ManagedFieldsOperationApply, APIVersion: apiVersion, Time: &created,
			FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1(fields), Subresource: subresource,
		}
	}
	meta := metav1.ObjectMeta{
		Namespace: "default", Name: nameOf(n), ResourceVersion: strconv.Itoa(version), Generation: 1, CreationTimestamp: created,
		UID:         randomUID(random),
		Annotations: map[string]string{logicalcluster.AnnotationKey: d.clusterOf(n).String()},
		Labels:      map[string]string{"app": "app-" + strconv.Itoa(random.IntN(50)), "tier": []string{"web", "db", "cache"}[random.IntN(3)]},
	}
	image := fmt.Sprintf("images.example/%s:v1.%d", meta.Labels["app"], random.IntN(10))
	const labelFields = `"f:metadata":{"f:labels":{"f:app":{},"f:tier":{}}}`
	if d.BuiltIn {
		meta.ManagedFields = append(meta.ManagedFields, managed("kubectl", "", `{"f:data":{"f:image":{},"f:notes":{}},`+labelFields+`}`))
		return &corev1.ConfigMap{
			TypeMeta: metav1.TypeMeta{APIVersion: apiVersion, Kind: "ConfigMap"}, ObjectMeta: meta,
			Data: map[string]string{"image": image, "notes": fmt.Sprintf("%0210d", random.Int64())},
		}
	}
	meta.ManagedFields = append(meta.ManagedFields,
		managed("kubectl", "", `{`+labelFields+`,"f:spec":{"f:image":{},"f:size":{}}}`),
		managed("widgets", "status", `{"f:status":{"f:conditions":{`+conditionFields("Ready")+`,`+conditionFields("Reserved")+`},"f:observedGeneration":{},"f:phase":{}}}`))
	w := &Widget{TypeMeta: metav1.TypeMeta{APIVersion: apiVersion, Kind: "Widget"}, ObjectMeta: meta}
	w.Spec.Image, w.Spec.Size, w.Spec.Sent = image, random.Int32N(1000), sent
	w.Status.ObservedGeneration, w.Status.Phase = 1, "Ready"
	for _, kind := range []string{"Ready", "Reserved"} {
		w.Status.Conditions = append(w.Status.Conditions, metav1.Condition{
			Type: kind, Status: metav1.ConditionTrue, Reason: "AsRequested", ObservedGeneration: 1,
			LastTransitionTime: metav1.NewTime(created.Add(time.Duration(random.IntN(1e4)) * time.Second)),
			Message:            fmt.Sprintf("%d units are held in bay %d", w.Spec.Size, random.IntN(100)),
		})
	}
	return w
}

func randomUID(random *rand.Rand) types.UID {
	return types.UID(fmt.Sprintf("%08x-%04x-%04x-%04x-%012x", random.Uint32(), random.IntN(1<<16), random.IntN(1<<16), random.IntN(1<<16), random.Int64N(1<<48)))
}

func conditionFields(kind string) string {
	return `"k:{\"type\":\"` + kind + `\"}":{".":{},"f:lastTransitionTime":{},"f:message":{},"f:observedGeneration":{},"f:reason":{},"f:status":{},"f:type":{}}`
}

func mustJSON(obj runtime.Object) []byte {
	text, err := json.Marshal(obj)
	if err != nil {
		panic(err)
	}
	return text
}

func (d dataset) bookmark(meta metav1.ObjectMeta) []byte {
	if d.BuiltIn {
		return d.frame(watch.Bookmark, &corev1.ConfigMap{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, ObjectMeta: meta})
	}
	return d.frame(watch.Bookmark, &Widget{TypeMeta: metav1.TypeMeta{APIVersion: widgets.GroupVersion().String(), Kind: "Widget"}, ObjectMeta: meta})
}

// frame returns a watch event: protobuf for a built-in type, and otherwise JSON.
func (d dataset) frame(event watch.EventType, obj runtime.Object) []byte {
	out := new(bytes.Buffer)
	var err error
	if d.BuiltIn {
		var raw, frame []byte
		if raw, err = runtime.Encode(protobuf.NewSerializer(nil, nil), obj); err == nil {
			frame, err = (&metav1.WatchEvent{Type: string(event), Object: runtime.RawExtension{Raw: raw}}).Marshal()
			_, _ = protobuf.LengthDelimitedFramer.NewFrameWriter(out).Write(frame) // It writes to memory.
		}
	} else {
		err = json.NewEncoder(out).Encode(metav1.WatchEvent{Type: string(event), Object: runtime.RawExtension{Object: obj}})
	}
	if err != nil {
		panic(err)
	}
	return out.Bytes()
}
