// Package sealed lets one public package pass a value to another, with no exported name for it.
package sealed

import "reflect"

// Value makes a [Holder] of the type that embeds it. Embed it under an alias that is not exported.
type Value[T any] struct{ value T }

// New wraps a value.
func New[T any](value T) Value[T] { return Value[T]{value} }

func (v *Value[T]) sealed() T { return v.value }

// Holder is a pointer to a type that embeds a [Value].
type Holder[T any] interface{ sealed() T }

// Of returns the zero value for a holder that is nil.
func Of[T any](holder Holder[T]) (value T) {
	if holder == nil || reflect.ValueOf(holder).IsZero() {
		return value
	}
	return holder.sealed()
}
