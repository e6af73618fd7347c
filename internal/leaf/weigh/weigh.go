// Package weigh estimates how much of the heap objects take.
package weigh

import (
	"reflect"
	"sync"
	"sync/atomic"
	"time"
)

// deepest ends a cycle, which a transform could make.
const deepest = 64

// Value returns the bytes that a value points to. It counts a part twice if two others
// point to it.
func Value[T any](value T) int { return below(reflect.ValueOf(value), deepest) }

func below(v reflect.Value, depth int) (size int) {
	if depth--; depth < 0 || !v.IsValid() {
		return 0
	}
	switch t := v.Type(); v.Kind() {
	case reflect.String:
		return v.Len()
	case reflect.Pointer:
		if v.IsNil() || t == reflect.TypeFor[*time.Location]() {
			return 0
		}
		return int(t.Elem().Size()) + below(v.Elem(), depth)
	case reflect.Interface:
		return below(v.Elem(), depth)
	case reflect.Struct:
		for n := range v.NumField() {
			size += below(v.Field(n), depth)
		}
	case reflect.Slice:
		size = v.Cap() * int(t.Elem().Size())
		for n := 0; n < v.Len() && t.Elem().Kind() != reflect.Uint8; n++ {
			size += below(v.Index(n), depth)
		}
	case reflect.Map:
		if v.IsNil() {
			return 0
		}
		// A map has a header, and room for eight at least. Its keys are mostly shared.
		size = 48 + max(8, v.Len()*3/2)*int(t.Key().Size()+t.Elem().Size()+1)
		for _, value := range v.Seq2() {
			size += below(value, depth)
		}
	default:
	}
	return size
}

const (
	// All of the first objects are weighed, and then one in every.
	first, every = 64, 61
	// The average follows about this many of the last.
	window = 256
)

// Average is the mean size of recent objects. It is safe for concurrent use, and its zero
// value is ready.
type Average struct {
	offered atomic.Uint64

	mu      sync.Mutex
	weighed float64
	mean    float64
}

// Offer calls weigh for some objects.
func (a *Average) Offer(weigh func() int) {
	if n := a.offered.Add(1); n > first && n%every != 0 {
		return
	}
	size := weigh()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.weighed = min(a.weighed+1, window)
	a.mean += (float64(size) - a.mean) / a.weighed
}

// Times returns the size of that many objects.
func (a *Average) Times(objects int) int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return int64(a.mean * float64(objects))
}
