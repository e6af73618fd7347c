package wire_test

import (
	"encoding/json"
	"fmt"
	"math"
	"net/netip"
	"strings"
	"time"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/randfill"

	"github.com/shardwatch/shardwatch/internal/codec/wire"
)

// builtIn has the types that a shard also sends as protobuf.
var builtIn = map[string]wire.Object{
	"Pod":                new(corev1.Pod),
	"Node":               new(corev1.Node),
	"Service":            new(corev1.Service),
	"Secret":             new(corev1.Secret),
	"ConfigMap":          new(corev1.ConfigMap),
	"Event":              new(corev1.Event),
	"ResourceQuota":      new(corev1.ResourceQuota),
	"ControllerRevision": new(appsv1.ControllerRevision),
	"Lease":              new(coordinationv1.Lease),
	"ClusterRole":        new(rbacv1.ClusterRole),
}

// extensions has kcp's types, and Go shapes that users' own types may have. A
// shape that the streaming decoder refuses goes to the fallback with its whole
// object, so those are kept apart from the rest.
var extensions = map[string]wire.Object{
	"CustomResourceDefinition": new(apiextensionsv1.CustomResourceDefinition),
	"APIBinding":               new(apisv1alpha2.APIBinding),
	"APIExport":                new(apisv1alpha2.APIExport),
	"APIExportEndpointSlice":   new(apisv1alpha1.APIExportEndpointSlice),
	"APIResourceSchema":        new(apisv1alpha1.APIResourceSchema),
	"LogicalCluster":           new(corev1alpha1.LogicalCluster),
	"Shard":                    new(corev1alpha1.Shard),
	"Workspace":                new(tenancyv1alpha1.Workspace),
	"WorkspaceType":            new(tenancyv1alpha1.WorkspaceType),

	"Numbers":     new(custom[numbers]),
	"Times":       new(custom[times]),
	"Untyped":     new(custom[untyped]),
	"Embedding":   new(custom[embedding]),
	"Names":       new(custom[names]),
	"Methods":     new(custom[methods]),
	"Quoted":      new(custom[quoted]),
	"NamedInline": new(custom[namedInline]),
	"Duration":    new(custom[time.Duration]),
	"Array":       new(custom[[2]int]),
	"ByteArray":   new(custom[[2]byte]),
	"NamedBytes":  new(custom[[]octet]),
	"Number":      new(custom[json.Number]),
}

type custom[Spec any] struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec `json:"spec"`
}

func (c *custom[Spec]) DeepCopyObject() runtime.Object { return new(*c) }

type (
	octet   byte
	numbers struct {
		Small    int8              `json:"small"`
		Large    *int64            `json:"large"`
		Unsigned uint64            `json:"unsigned"`
		Single   float32           `json:"single"`
		Double   []float64         `json:"double"`
		ByNumber map[int32]string  `json:"byNumber"`
		Amount   resource.Quantity `json:"amount"`
		Bytes    []byte            `json:"bytes"`
	}
	times struct {
		Time     metav1.Time            `json:"time"`
		Optional *metav1.Time           `json:"optional"`
		ByName   map[string]metav1.Time `json:"byName"`
		Micro    metav1.MicroTime       `json:"micro"`
		Plain    time.Time              `json:"plain"`
		Period   metav1.Duration        `json:"period"`
	}
	untyped struct {
		Value    any                        `json:"value"`
		Values   map[string]any             `json:"values"`
		Raw      json.RawMessage            `json:"raw"`
		Extended runtime.RawExtension       `json:"extended"`
		Object   *unstructured.Unstructured `json:"object"`
	}
	Inner struct {
		Shadowed string `json:"shadowed"`
		Promoted []int  `json:"promoted"`
	}
	Optional struct {
		Present bool `json:"present"`
	}
	hidden struct {
		Visible string `json:"visible"`
	}
	Tagged    struct{ Nested string }
	embedding struct {
		Inner `json:",inline"`
		*Optional
		hidden
		Tagged   `json:"tagged"`
		Shadowed int `json:"shadowed"`
	}
	names struct {
		Untagged string
		Lower    string `json:"name"`
		Upper    string `json:"Name"`
		Snake    string `json:"snake_case,omitempty"`
		Dotted   string `json:"kcp.io/$ref,omitzero"`
		Ignored  string `json:"-"`
	}
	methods struct {
		Port    intstr.IntOrString     `json:"port"`
		Address netip.Addr             `json:"address"`
		Shouts  []shout                `json:"shouts"`
		ByText  map[netip.Addr]*string `json:"byText"`
	}
	quoted struct {
		Number int64 `json:"number,string"`
		Flag   bool  `json:"flag,string,omitempty"`
	}
	namedInline struct {
		Inner Inner `json:",inline"`
	}
	// shout keeps the bytes that its method was given.
	shout string
)

func (s *shout) UnmarshalJSON(raw []byte) error {
	*s = shout(strings.ToUpper(string(raw)))
	return nil
}

// newFiller fills any of the types above with values that encode.
func newFiller(seed int64) *randfill.Filler {
	marshal := func(c randfill.Continue) []byte {
		raw, _ := json.Marshal(map[string]any{"f:spec": randomValue(c, 2)})
		return raw
	}
	return randfill.NewWithSeed(seed).NilChance(0.4).NumElements(0, 2).MaxDepth(14).Funcs(
		func(q *resource.Quantity, c randfill.Continue) {
			suffix := []string{"", "m", "n", "k", "Gi", "E", "e3", ".5", ".001Ki"}
			*q = resource.MustParse(fmt.Sprint(c.Int63()>>c.Intn(63), suffix[c.Intn(len(suffix))]))
		},
		func(t *time.Time, c randfill.Continue) {
			*t = time.Unix(c.Int63n(1<<33), c.Int63n(1e9)).In(time.FixedZone("", c.Intn(3)*1800))
		},
		func(v *intstr.IntOrString, c randfill.Continue) {
			if *v = intstr.FromInt32(int32(c.Uint32())); c.Bool() {
				*v = intstr.FromString(c.String(0))
			}
		},
		func(a *netip.Addr, c randfill.Continue) { *a = netip.AddrFrom4([4]byte{192, 0, 2, byte(c.Intn(256))}) },
		func(n *json.Number, c randfill.Continue) { *n = json.Number(fmt.Sprint(c.Uint64())) },
		func(v *any, c randfill.Continue) { *v = randomValue(c, 3) },
		func(raw *json.RawMessage, c randfill.Continue) { *raw = marshal(c) },
		func(e *runtime.RawExtension, c randfill.Continue) { e.Raw = marshal(c) },
		func(j *apiextensionsv1.JSON, c randfill.Continue) { j.Raw = marshal(c) },
		func(f *metav1.FieldsV1, c randfill.Continue) { _ = f.UnmarshalJSON(marshal(c)) },
		func(u *unstructured.Unstructured, c randfill.Continue) {
			u.Object = map[string]any{"apiVersion": "v1", "kind": "Part", "spec": randomValue(c, 2)}
		},
	)
}

func randomValue(c randfill.Continue, depth int) any {
	switch c.Intn(6 + 3*min(depth, 1)) {
	case 0:
		return nil
	case 1:
		return c.Bool()
	case 2:
		return c.String(0)
	case 3:
		return int64(c.Uint64()) >> c.Intn(64)
	case 4:
		return c.Uint64()
	case 5:
		return c.NormFloat64() * math.Pow10(c.Intn(60)-30)
	case 6:
		list := make([]any, c.Intn(4))
		for i := range list {
			list[i] = randomValue(c, depth-1)
		}
		return list
	}
	object := map[string]any{}
	for range c.Intn(4) {
		object[c.String(0)] = randomValue(c, depth-1)
	}
	return object
}
