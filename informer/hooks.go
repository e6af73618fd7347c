package informer

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"k8s.io/client-go/tools/cache"

	merged "github.com/shardwatch/shardwatch/internal/core/cache"
	"github.com/shardwatch/shardwatch/watchlist"
)

// hooks is the user's code that an informer's streams call.
type hooks[T watchlist.Object] struct {
	transforms []func(T) (T, error)
	// These come from the setters of client-go's interface.
	setTransform cache.TransformFunc
	ignore       func(any) bool
	onError      cache.WatchErrorHandlerWithContext
}

// typed returns the hooks of the informer with that name.
func (h hooks[T]) typed(name string) (typed merged.Hooks[T]) {
	if len(h.transforms) > 0 || h.setTransform != nil {
		typed.Transform = h.transform
	}
	if h.ignore != nil {
		typed.Ignore = func(obj T) bool { return h.ignore(obj) }
	}
	if h.onError != nil {
		typed.OnError = func(ctx context.Context, shard string, err error) {
			// Handlers read the reflector's name, so it has to be a real one.
			names := cache.ReflectorOptions{Name: name + " on " + shard, TypeDescription: name}
			h.onError(ctx, cache.NewReflectorWithOptions(&cache.ListWatch{}, nil, nil, names), err)
		}
	}
	return typed
}

func (h hooks[T]) transform(obj T) (_ T, err error) {
	for _, transform := range h.transforms {
		if obj, err = transform(obj); err != nil {
			return obj, err
		}
		if isNil(obj) {
			break
		}
	}
	if h.setTransform != nil && !isNil(obj) {
		result, err := h.setTransform(obj)
		if err != nil {
			return obj, err
		}
		var ok bool
		if obj, ok = result.(T); !ok {
			return obj, fmt.Errorf("it returned a %T, not a %T", result, obj)
		}
	}
	if isNil(obj) {
		return obj, errors.New("it returned nil")
	}
	return obj, nil
}

func isNil[T any](value T) bool {
	v := reflect.ValueOf(value)
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}
