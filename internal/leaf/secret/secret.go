// Package secret takes credentials out of text that someone else wrote.
package secret

import (
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Shortest is the length below which a secret cannot be told from ordinary words.
const Shortest = 8

// run is how many bytes in a row must be a secret's for them to count as a part of it. Fewer
// could be an ordinary word, such as the user's name.
const run = 12

// Hide overwrites each secret in text with stars. It also hides long parts of one, so a secret that
// was cut short, wrapped or escaped is covered too. The length stays, as protobuf depends on it.
func Hide(text string, secrets ...string) string {
	hidden := []byte(text)
	for _, secret := range secrets {
		size := min(len(secret), run)
		parts := map[string]bool{}
		for start := 0; start+size <= len(secret); start++ {
			parts[secret[start:start+size]] = true
		}
		for start := 0; start+size <= len(text); start++ {
			if parts[text[start:start+size]] {
				copy(hidden[start:start+size], "************")
			}
		}
	}
	return string(hidden)
}

// HideIn is [Hide] for the text of an error, and for the message of the API status in it. It takes nil too.
func HideIn(err error, secrets ...string) error {
	if err == nil {
		return nil
	}
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		if message := Hide(status.ErrStatus.Message, secrets...); message != status.ErrStatus.Message {
			status.ErrStatus.Message = message
		}
	}
	if text := Hide(err.Error(), secrets...); text != err.Error() {
		return hidden{text, err}
	}
	return err
}

// hidden has no Unwrap, as the cause still has the secret in its text.
type hidden struct {
	text  string
	cause error
}

func (h hidden) Error() string        { return h.text }
func (h hidden) Is(target error) bool { return errors.Is(h.cause, target) }
func (h hidden) As(target any) bool   { return errors.As(h.cause, target) }
