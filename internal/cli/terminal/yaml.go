package terminal

import (
	"io"

	"go.yaml.in/yaml/v2"
	"k8s.io/apimachinery/pkg/util/json"
)

// WriteYAML writes a value as kubectl would, with control characters escaped. kubectl's own printer
// fails for the whole value if one string in it has a character such as DEL.
func WriteYAML[T any](w io.Writer, value T) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	var tree any
	if err := json.Unmarshal(encoded, &tree); err != nil {
		return err
	}
	if encoded, err = yaml.Marshal(tree); err != nil {
		return err
	}
	_, err = w.Write(encoded)
	return err
}
