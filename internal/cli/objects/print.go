package objects

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/shardwatch/shardwatch/internal/cli/terminal"
)

// Formats are the values of -o. The first is the default.
var Formats = []string{"table", "wide", "yaml", "json", "name", "jsonpath", "jsonpath-as-json", "go-template"}

// PrintFlags is kubectl's flags for the output, apart from -o.
type PrintFlags struct {
	noHeaders, showLabels, showManagedFields bool
	labelColumns                             []string
}

// AddTo defines the flags.
func (f *PrintFlags) AddTo(cmd *cobra.Command) {
	set := cmd.Flags()
	set.BoolVar(&f.noHeaders, "no-headers", false, "leave out the table's first line")
	set.BoolVar(&f.showLabels, "show-labels", false, "add a column with all labels")
	set.StringSliceVarP(&f.labelColumns, "label-columns", "L", nil, "add a column for each of these `LABELS`")
	set.BoolVar(&f.showManagedFields, "show-managed-fields", false, "keep the managedFields in YAML and JSON")
}

// Printer writes a [Result] in one format. It escapes control characters in all of them.
type Printer struct {
	PrintFlags
	format, template string
	// kubectl is nil for a table.
	kubectl printers.ResourcePrinter
}

// Printer takes one of [Formats], and the text after its "=".
func (f PrintFlags) Printer(format, argument string) (_ *Printer, err error) {
	p := &Printer{PrintFlags: f, format: format, template: argument}
	if p.NeedsTable() {
		return p, nil
	}
	if argument != "" {
		format += "=" + argument
	}
	flags := genericclioptions.NewPrintFlags("").WithDefaultOutput(format)
	flags.JSONYamlPrintFlags.ShowManagedFields = true // Print removes them.
	if p.kubectl, err = flags.ToPrinter(); err != nil {
		return nil, fmt.Errorf("-o %s: %w", p.format, err)
	}
	return p, nil
}

// NeedsTable is the value for [Query.AsTable].
func (p *Printer) NeedsTable() bool { return p.format == "table" || p.format == "wide" }

// ErrNotForList means that a template has printed nothing, and seems to expect one object where it gets a List.
var ErrNotForList = errors.New("the template printed nothing")

// Print writes the result of a query. Apart from a table it is a List, unless the query can match only one object.
func (p *Printer) Print(w io.Writer, result Result, q Query) error {
	if p.NeedsTable() {
		return terminal.WriteTable(w, p.table(result, q.Namespace == ""), p.format == "wide", p.noHeaders)
	}
	list := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "v1", "kind": "List", "metadata": map[string]any{"resourceVersion": ""}}}
	for _, item := range result.Items {
		if !p.showManagedFields {
			item.Object.SetManagedFields(nil)
		}
		list.Items = append(list.Items, *item.Object)
	}
	var output runtime.Object = list
	if q.isForOneObject() && len(list.Items) == 1 {
		output = &list.Items[0]
	}
	if p.format == "yaml" {
		return terminal.WriteYAML(w, output)
	}
	var text bytes.Buffer
	if err := p.kubectl.PrintObj(output, &text); err != nil {
		return err
	}
	if text.Len() == 0 && len(list.Items) > 0 && output == list && !strings.Contains(p.template, "items") {
		return ErrNotForList
	}
	if p.format == "json" || p.format == "jsonpath-as-json" {
		_, err := terminal.EscapeJSON(w).Write(text.Bytes())
		return err
	}
	_, err := io.WriteString(w, terminal.EscapeText(text.String()))
	return err
}

// column is one of the table. It is shown only with -o wide if its priority is above zero.
type column struct {
	name     string
	priority int32
	cell     func(Item) any
}

func (p *Printer) columns(result Result, withNamespace bool) []column {
	all := []column{{"Workspace", 0, func(item Item) any { return item.Workspace }}}
	if withNamespace && slices.ContainsFunc(result.Items, func(item Item) bool { return item.Object.GetNamespace() != "" }) {
		all = append(all, column{"Namespace", 0, func(item Item) any { return item.Object.GetNamespace() }})
	}
	all = append(all, serverColumns(result.Columns)...)
	all = append(all,
		column{"Cluster", 1, func(item Item) any { return logicalcluster.From(item.Object).String() }},
		column{"Shard", 1, func(item Item) any { return item.Shard }})
	for _, label := range p.labelColumns {
		all = append(all, column{label, 0, func(item Item) any { return item.Object.GetLabels()[label] }})
	}
	if p.showLabels {
		all = append(all, column{"Labels", 0, func(item Item) any { return labels.FormatLabels(item.Object.GetLabels()) }})
	}
	return all
}

// serverColumns returns the name and the age if the server has sent only names, as a virtual workspace does for Kubernetes' own types.
func serverColumns(definitions []metav1.TableColumnDefinition) (all []column) {
	if len(definitions) <= 1 {
		return []column{
			{"Name", 0, func(item Item) any { return item.Object.GetName() }},
			{"Age", 0, func(item Item) any {
				return duration.HumanDuration(time.Since(item.Object.GetCreationTimestamp().Time))
			}},
		}
	}
	for n, definition := range definitions {
		all = append(all, column{definition.Name, definition.Priority, func(item Item) any {
			if n < len(item.Cells) {
				return item.Cells[n]
			}
			return nil
		}})
	}
	return all
}

func (p *Printer) table(result Result, withNamespace bool) *metav1.Table {
	columns, table := p.columns(result, withNamespace), &metav1.Table{Rows: make([]metav1.TableRow, len(result.Items))}
	for _, c := range columns {
		table.ColumnDefinitions = append(table.ColumnDefinitions, metav1.TableColumnDefinition{Name: c.name, Priority: c.priority})
		for n, item := range result.Items {
			table.Rows[n].Cells = append(table.Rows[n].Cells, c.cell(item))
		}
	}
	return table
}
