package cli

import (
	"bytes"
	"io"
	"strings"

	kcpcache "github.com/kcp-dev/apimachinery/v2/pkg/cache"
	"github.com/kcp-dev/logicalcluster/v3"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/cli/terminal"
	"github.com/shardwatch/shardwatch/watchlist"
)

// dataOutput is for programs. What is not an event goes to the log.
type dataOutput struct {
	w      io.Writer
	format string // json or yaml
	log    *zap.Logger
}

// line is one line of JSON, or one document of YAML.
type line struct {
	Type   string                     `json:"type"`
	Key    string                     `json:"key,omitempty"`
	Object *unstructured.Unstructured `json:"object,omitempty"`
	Shard  string                     `json:"shard,omitempty"`
	State  watchlist.State            `json:"state,omitempty"`
	// Error is in every SHARD line, and empty while nothing is wrong.
	Error *string `json:"error,omitempty"`
}

func (o dataOutput) object(change watch.EventType, _, obj *unstructured.Unstructured) error {
	return o.write(line{Type: string(change), Key: keyOf(obj), Object: obj})
}

func (o dataOutput) shard(status informer.ShardStatus) error {
	var message string
	if status.Err != nil {
		message = status.Err.Error()
	}
	return o.write(line{Type: "SHARD", Shard: status.Shard, State: status.State, Error: &message})
}

func (o dataOutput) synced() error { return o.write(line{Type: "SYNCED"}) }

func (o dataOutput) note(n note) error {
	if n.waiting {
		n.text = "waiting " + n.text
	}
	o.log.Warn(n.text)
	return nil
}

func (o dataOutput) narrate(text string) error {
	o.log.Info(strings.ReplaceAll(text, "\n", " "))
	return nil
}

func (o dataOutput) write(l line) error {
	var text bytes.Buffer
	if o.format == "yaml" {
		text.WriteString("---\n")
	}
	if err := writeData(&text, o.format, l); err != nil {
		return err
	}
	_, err := text.WriteTo(o.w)
	return err
}

func keyOf(obj *unstructured.Unstructured) string {
	return kcpcache.ToClusterAwareKey(logicalcluster.From(obj).String(), obj.GetNamespace(), obj.GetName())
}

func newLogger(w io.Writer) *zap.Logger {
	config := zap.NewProductionEncoderConfig()
	config.EncodeTime = zapcore.ISO8601TimeEncoder
	return zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(config), zapcore.Lock(zapcore.AddSync(terminal.EscapeJSON(w))), zap.InfoLevel))
}
