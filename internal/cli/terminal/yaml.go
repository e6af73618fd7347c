package terminal

import (
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/json"
)

// WriteYAML writes a value as kubectl would, with control and invisible characters escaped. kubectl's own
// printer fails for the whole value if one string in it has a character such as DEL.
func WriteYAML[T any](w io.Writer, value T) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	var tree any
	if err := json.Unmarshal(encoded, &tree); err != nil {
		return err
	}
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := encoder.Encode(withQuotes(tree)); err != nil {
		return err
	}
	_, err = io.WriteString(w, EscapeText(text.String()))
	return err
}

// withQuotes marks the strings of decoded JSON that need double quotes.
func withQuotes(value any) any {
	switch value := value.(type) {
	case map[string]any:
		fields := make(map[any]any, len(value))
		for name, field := range value {
			fields[withQuotes(name)] = withQuotes(field)
		}
		return fields
	case []any:
		for n, item := range value {
			value[n] = withQuotes(item)
		}
	case string:
		// The encoder writes a wrong indent for several lines that begin with white space.
		if EscapeText(value) != value || strings.TrimLeft(value, " \t\n") != value {
			return quoted(value)
		}
	}
	return value
}

// quoted is written in double quotes. There, Go's escapes are YAML's too.
type quoted string

func (q quoted) MarshalYAML() (any, error) {
	return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: string(q)}, nil
}
