package terminal

import (
	"bufio"
	"fmt"
	"io"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/shardwatch/shardwatch/internal/leaf/printable"
)

// WriteTable writes a table with kubectl's printer. That escapes only some control characters, so this
// first escapes all of them, in place.
func WriteTable(w io.Writer, table *metav1.Table, wide, noHeaders bool) error {
	for n, column := range table.ColumnDefinitions {
		table.ColumnDefinitions[n].Name = printable.String(column.Name)
	}
	for _, row := range table.Rows {
		for n, cell := range row.Cells {
			if cell != nil {
				row.Cells[n] = printable.String(fmt.Sprint(cell))
			}
		}
	}
	buffered := bufio.NewWriter(w) // It keeps the error of a write, which the printer drops.
	if err := printers.NewTablePrinter(printers.PrintOptions{Wide: wide, NoHeaders: noHeaders}).PrintObj(table, buffered); err != nil {
		return err
	}
	return buffered.Flush()
}

// EscapeText escapes the control characters in a template's output, apart from newlines and tabs.
func EscapeText(text string) string {
	var out strings.Builder
	for {
		end := strings.IndexAny(text, "\n\t")
		if end < 0 {
			return out.String() + printable.String(text)
		}
		out.WriteString(printable.String(text[:end]) + text[end:end+1])
		text = text[end+1:]
	}
}
