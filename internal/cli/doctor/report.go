package doctor

import (
	"fmt"
	"io"
	"strings"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/cli/terminal"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
)

// Report is also the JSON output.
type Report struct {
	// OK says that no check has failed.
	OK     bool    `json:"ok"`
	Checks []Check `json:"checks"`
}

// Result is how a check ended.
type Result string

// The results. A note is a problem that is not the provider's, or that may be none. A check is
// skipped if doctor may not read what a controller would not need either.
const (
	Passed  Result = "ok"
	Failed  Result = "failed"
	Note    Result = "note"
	Skipped Result = "skipped"
)

// Check is one step between a controller and its objects.
type Check struct {
	Name     string          `json:"check"`
	Shard    string          `json:"shard,omitempty"`
	Resource string          `json:"resource,omitempty"`
	Result   Result          `json:"result"`
	Reason   informer.Reason `json:"reason,omitempty"`
	Detail   string          `json:"detail,omitempty"`
	// Fix may have several lines.
	Fix string `json:"fix,omitempty"`
	// Workspaces has all those concerned. Detail names only a few.
	Workspaces []string `json:"workspaces,omitempty"`
}

// checklist collects the checks of one shard, or those of none.
type checklist struct {
	shard  string
	checks []Check
}

// add reports whether the chain goes on.
func (l *checklist) add(c Check) bool {
	c.Shard = l.shard
	l.checks = append(l.checks, c)
	return c.Result != Failed
}

func passed(name, detail string) Check { return Check{Name: name, Result: Passed, Detail: detail} }
func skipped(name, why string) Check   { return Check{Name: name, Result: Skipped, Detail: why} }
func failed(name, cause, fix string) Check {
	return Check{Name: name, Result: Failed, Detail: cause, Fix: fix}
}

func note(name, detail, fix string) Check { return failed(name, detail, fix).asNote() }

func (c Check) asNote() Check {
	c.Result = Note
	return c
}

func (c Check) of(resource string) Check {
	c.Resource = resource
	return c
}

func (c Check) because(reason informer.Reason) Check {
	c.Reason = reason
	return c
}

// isPlain reports whether a check can share a line with others.
func (c Check) isPlain() bool { return c.Result == Passed && c.Detail == "" }

var marks = map[Result]struct {
	text   string
	colour terminal.Colour
}{Passed: {"ok  ", terminal.Green}, Failed: {"FAIL", terminal.Red}, Note: {"note", terminal.Yellow}, Skipped: {"skip", terminal.Yellow}}

const notChecked = "doctor cannot see a refused write or a reconcile that fails. The controller's status page and log name those."

// WriteText writes the checklist. A fix that is the same as the last one is not repeated.
func (r Report) WriteText(w io.Writer, colours terminal.Palette) error {
	var out strings.Builder
	var shard, lastFix string
	for n := 0; n < len(r.Checks); n++ {
		c := r.Checks[n]
		if c.Shard != shard {
			if shard = c.Shard; shard == "" {
				out.WriteString("\n")
			} else {
				fmt.Fprintf(&out, "\n%s\n", colours.Paint(terminal.Bold, "Shard "+printable.String(shard)))
			}
		}
		for ; c.isPlain() && n+1 < len(r.Checks) && r.Checks[n+1].isPlain() && r.Checks[n+1].Shard == shard; n++ {
			c.Name += ", " + r.Checks[n+1].Name
		}
		if c.Resource != "" {
			c.Detail = c.Resource + ": " + c.Detail
		}
		if c.Reason != "" {
			c.Detail += " (" + string(c.Reason) + ")"
		}
		fmt.Fprintf(&out, "%s  %s\n", colours.Paint(marks[c.Result].colour, marks[c.Result].text),
			strings.TrimRight(fmt.Sprintf("%-11s  %s", c.Name, printable.String(c.Detail)), " "))
		if c.Fix != "" && c.Fix == lastFix {
			c.Fix = "The same as above."
		} else if c.Fix != "" {
			lastFix = c.Fix
		}
		label := "Fix:"
		for line := range strings.Lines(c.Fix) {
			fmt.Fprintf(&out, "%17s  %s\n", label, printable.String(strings.TrimSuffix(line, "\n")))
			label = ""
		}
	}
	fmt.Fprintf(&out, "\n%s\n", colours.Paint(r.summary()))
	if r.OK {
		out.WriteString(notChecked + "\n")
	}
	_, err := io.WriteString(w, out.String())
	return err
}

func (r Report) summary() (terminal.Colour, string) {
	results := map[Result]int{}
	for _, c := range r.Checks {
		results[c.Result]++
	}
	switch {
	case results[Failed] > 0:
		return terminal.Red, count(results[Failed], "check") + " failed."
	case results[Note] > 0:
		return terminal.Yellow, "No check failed, but see " + count(results[Note], "note") + " above."
	}
	return terminal.Green, "Nothing is wrong, as far as could be checked."
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// some lists the first few.
func some(names []string) string {
	const most = 5
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
