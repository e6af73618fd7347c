package cli

import (
	"fmt"
	"io"
	"reflect"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/cli/terminal"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/watchlist"
)

// textOutput is for people: the time, what happened, to what, and a detail.
type textOutput struct {
	w       io.Writer
	brief   bool // leave out that a shard has begun to sync
	colours terminal.Palette
}

var rowColours = map[string]terminal.Colour{
	string(watch.Added): terminal.Green, string(watch.Deleted): terminal.Red, "SYNCED": terminal.Bold, "waiting": terminal.Yellow, "note": terminal.Yellow,
}

func (o textOutput) object(change watch.EventType, old, obj *unstructured.Unstructured) error {
	var detail string
	switch change {
	case watch.Modified:
		detail = describeChange(old, obj)
	case released:
		detail = "no longer visible from here, and may still exist"
	}
	return o.row(string(change), fmt.Sprintf("%-20s  %s", keyOf(obj), detail))
}

func (o textOutput) shard(status informer.ShardStatus) error {
	text := fmt.Sprintf("%s is %s", status.Shard, strings.ToLower(string(status.State)))
	switch {
	case status.Reason == informer.ReasonNotBound:
		text += ": no workspace on it binds the resource"
	case status.Err != nil:
		text += ": " + strings.TrimPrefix(cause(status.Err), watchlist.ErrUnserved.Error()+": ")
	case status.State == watchlist.Syncing && o.brief:
		return nil
	case status.State == watchlist.Syncing:
		text += " from " + status.URL
	}
	return o.row("shard", text)
}

func (o textOutput) synced() error { return o.row("SYNCED", "from here on, only changes") }

func (o textOutput) note(n note) error {
	if n.waiting {
		return o.row("waiting", n.text)
	}
	return o.row("note", n.text)
}

func (o textOutput) narrate(text string) error {
	_, err := fmt.Fprintf(o.w, "\n# %s\n", strings.ReplaceAll(text, "\n", "\n# "))
	return err
}

func (o textOutput) row(what, text string) error {
	_, err := fmt.Fprintf(o.w, "%s  %s  %s\n", time.Now().Format(time.TimeOnly),
		o.colours.Paint(rowColours[what], fmt.Sprintf("%-8s", what)), strings.TrimRight(printable.String(text), " "))
	return err
}

// describeChange names fields and not their values, which may be long or secret.
func describeChange(old, obj *unstructured.Unstructured) string {
	const most = 4
	switch fields := changedFields("", old.Object, obj.Object); {
	case len(fields) == 0 && old.GetResourceVersion() == obj.GetResourceVersion():
		return "unchanged, and sent again, as after a change of permission claims"
	case len(fields) == 0:
		return "same content, new version"
	case len(fields) > most:
		return fmt.Sprintf("%s and %d more", strings.Join(fields[:most], ", "), len(fields)-most)
	default:
		return strings.Join(fields, ", ")
	}
}

// bookkeeping is the fields that change along with the others.
var bookkeeping = sets.New("metadata.resourceVersion", "metadata.generation", "metadata.managedFields")

func changedFields(prefix string, before, after map[string]any) (paths []string) {
	for _, field := range sets.List(sets.KeySet(before).Union(sets.KeySet(after))) {
		was, wasMap := before[field].(map[string]any)
		is, isMap := after[field].(map[string]any)
		switch path := prefix + field; {
		case bookkeeping.Has(path):
		case wasMap && isMap:
			paths = append(paths, changedFields(path+".", was, is)...)
		case !reflect.DeepEqual(before[field], after[field]):
			paths = append(paths, path)
		}
	}
	return paths
}
