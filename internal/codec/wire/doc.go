// Package wire turns the bodies of LIST and WATCH responses into objects.
//
// Each object is decoded once, as its bytes arrive, and comes out equal to what
// client-go would have made of it. An object that does not fit the Go type, or is
// past a limit, is reported by its [Meta] and does not end the body.
//
// With [Raw], objects are only named, and [Codec.Decode] decodes them later.
package wire
