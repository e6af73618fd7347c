package wire

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// protoMessage is a type with generated protobuf code.
type protoMessage interface {
	Unmarshal([]byte) error
}

// protoMagic starts each object that Kubernetes encodes as protobuf.
var protoMagic = []byte("k8s\x00")

// protoReader reads a protobuf watch: each frame is a length and a WatchEvent,
// which wraps an Unknown, which wraps the object. The wrappers and their
// buffers serve every frame.
type protoReader[T Object] struct {
	codec    *Codec[T]
	body     *bufio.Reader
	length   [4]byte
	buf      []byte
	event    metav1.WatchEvent
	envelope runtime.Unknown
}

func (r *protoReader[T]) frame(f *Frame[T]) error {
	if err := r.unwrap(); err != nil {
		return err
	}
	f.Type = watch.EventType(r.event.Type)
	if f.Type == watch.Error {
		failure := new(apierrors.StatusError)
		if err := failure.ErrStatus.Unmarshal(r.envelope.Raw); err != nil {
			return notProtobuf(err)
		}
		return failure
	}
	if err := r.codec.fits(r.envelope.Kind); err != nil {
		return err
	}
	obj := r.codec.New()
	message, _ := runtime.Object(obj).(protoMessage)
	if len(r.buf) > r.codec.limit {
		f.Err = tooLarge(r.codec.limit)
	} else {
		f.Err = message.Unmarshal(r.envelope.Raw)
	}
	if f.Err != nil {
		// The metadata is the first field of every type.
		var head metav1.PartialObjectMetadata
		if err := head.Unmarshal(r.envelope.Raw); err != nil {
			return notProtobuf(err)
		}
		f.Meta = metaOf(&head)
		return nil
	}
	f.Meta = metaOf(obj)
	if f.Type == watch.Bookmark {
		f.End = isEnd(obj.GetAnnotations())
	} else {
		f.Object, f.Checksum = obj, checksum(r.envelope.Raw)
	}
	return nil
}

func (r *protoReader[T]) unwrap() error {
	if cap(r.buf) > maxRead {
		r.buf, r.event.Object.Raw, r.envelope.Raw = nil, nil, nil
	}
	if _, err := io.ReadFull(r.body, r.length[:]); err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(r.length[:])
	if int64(size) > int64(r.codec.limit)*skipFactor {
		return &endlessError{cause: tooLarge(r.codec.limit), read: r.codec.limit * skipFactor}
	}
	r.buf = slices.Grow(r.buf[:0], int(size))[:size]
	if _, err := io.ReadFull(r.body, r.buf); errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	} else if err != nil {
		return err
	}

	r.event = metav1.WatchEvent{Object: runtime.RawExtension{Raw: r.event.Object.Raw[:0]}}
	if err := r.event.Unmarshal(r.buf); err != nil {
		return notProtobuf(err)
	}
	wrapped, ok := bytes.CutPrefix(r.event.Object.Raw, protoMagic)
	if !ok {
		return notProtobuf(errors.New("an object lacks the Kubernetes prefix"))
	}
	r.envelope = runtime.Unknown{Raw: r.envelope.Raw[:0]}
	if err := r.envelope.Unmarshal(wrapped); err != nil {
		return notProtobuf(err)
	}
	return nil
}

func notProtobuf(err error) error {
	return fmt.Errorf("%w: not valid protobuf: %w", ErrMalformed, err)
}
