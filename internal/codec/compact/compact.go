// Package compact makes cached objects smaller by sharing their equal parts.
//
// It remembers recent parts, about as many as there are objects and no more than a
// few thousand. So it holds little that no object uses, and two equal parts far apart in time may stay separate.
package compact

import (
	"cmp"
	"hash/maphash"
	"maps"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const (
	largestGeneration = 4096
	longestString     = 256
	largestMap        = 2048 // bytes of keys and values
)

var seed = maphash.MakeSeed()

// Compactor serves one goroutine. Its zero value is ready.
type Compactor struct {
	strings recent[string, string]
	typed   recent[uint64, map[string]string]
	untyped recent[uint64, map[string]any]
}

// recent is a map that forgets what has not been used for a generation or two.
type recent[K comparable, V any] struct {
	young, old map[K]V
	generation int // the parts in one; zero means the most
}

// Fit says how many objects there are now.
func (c *Compactor) Fit(objects int) {
	c.strings.fit(8*objects + 64)
	c.typed.fit(objects + 8)
	c.untyped.fit(objects + 8)
}

func (r *recent[K, V]) fit(generation int) {
	if r.generation = min(generation, largestGeneration); max(len(r.young), len(r.old)) > 2*generation {
		r.young, r.old = nil, nil
	}
}

// share returns the value remembered under key, which is value if none was.
func (r *recent[K, V]) share(key K, value V) V {
	if known, ok := r.young[key]; ok {
		return known
	}
	if known, ok := r.old[key]; ok {
		value = known
	}
	if r.young == nil || len(r.young) >= cmp.Or(r.generation, largestGeneration) {
		r.young, r.old = map[K]V{}, r.young
	}
	r.young[key] = value
	return value
}

// Metadata drops managedFields and shares the label and annotation maps. Nothing
// may change the object afterwards.
func (c *Compactor) Metadata(obj metav1.Object) {
	u, ok := obj.(*unstructured.Unstructured)
	if !ok {
		obj.SetManagedFields(nil)
		obj.SetLabels(shareMap(&c.typed, obj.GetLabels()))
		obj.SetAnnotations(shareMap(&c.typed, obj.GetAnnotations()))
		return
	}
	metadata, _ := u.Object["metadata"].(map[string]any)
	delete(metadata, "managedFields")
	for _, name := range [...]string{"labels", "annotations"} {
		if m, ok := metadata[name].(map[string]any); ok {
			metadata[name] = shareMap(&c.untyped, m)
		}
	}
	// A map keeps the room that it once needed, and the smallest holds eight.
	if len(metadata) == 8 {
		u.Object["metadata"] = maps.Collect(maps.All(metadata))
	}
}

func shareMap[V comparable](known *recent[uint64, map[string]V], m map[string]V) map[string]V {
	if len(m) == 0 {
		return m
	}
	var sum uint64 // the same in any order
	size := 0
	for key, value := range m {
		text, ok := any(value).(string)
		if size += len(key) + len(text); !ok || size > largestMap {
			return m
		}
		sum += maphash.Comparable(seed, [2]string{key, text})
	}
	if shared := known.share(sum, m); maps.Equal(shared, m) {
		return shared
	}
	return m
}

// Strings shares the string fields of a typed object that was just decoded. An
// unstructured one gets its shared strings from the decoder.
func (c *Compactor) Strings(obj metav1.Object) {
	c.walk(reflect.ValueOf(obj))
}

func (c *Compactor) walk(v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		if s := v.String(); len(s) > 1 && len(s) <= longestString && v.CanSet() {
			v.SetString(c.strings.share(s, s))
		}
	case reflect.Pointer:
		c.walk(v.Elem())
	case reflect.Slice:
		if v.Type().Elem().Kind() != reflect.Uint8 {
			for i := range v.Len() {
				c.walk(v.Index(i))
			}
		}
	case reflect.Struct:
		if v.Type() == reflect.TypeFor[metav1.ObjectMeta]() {
			// The rest is unique, or left to Metadata.
			meta, _ := reflect.TypeAssert[*metav1.ObjectMeta](v.Addr())
			c.walk(reflect.ValueOf(&meta.Namespace))
			c.walk(reflect.ValueOf(&meta.GenerateName))
			c.walk(reflect.ValueOf(&meta.Finalizers))
			c.walk(reflect.ValueOf(&meta.OwnerReferences))
			return
		}
		for i := range v.NumField() {
			if field := v.Field(i); field.CanSet() {
				c.walk(field)
			}
		}
	default:
	}
}
