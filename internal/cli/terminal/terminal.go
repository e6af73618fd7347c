// Package terminal writes output that is safe for a terminal, and adds colour and progress
// only where there is one.
package terminal

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"
)

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

// Colour is an ANSI code.
type Colour int

// The colours. The zero one leaves text as it is.
const (
	Bold   Colour = 1
	Red    Colour = 31
	Green  Colour = 32
	Yellow Colour = 33
)

// Palette colours text. The zero one does not.
type Palette struct{ on bool }

// PaletteFor gives colour only to a terminal, and not if NO_COLOR is set.
func PaletteFor(w io.Writer) Palette { return Palette{isTerminal(w) && os.Getenv("NO_COLOR") == ""} }

// Paint returns text in a colour.
func (p Palette) Paint(colour Colour, text string) string {
	if !p.on || colour == 0 {
		return text
	}
	return fmt.Sprintf("\x1b[%dm%s\x1b[0m", colour, text)
}

// ShowClock counts the seconds on one line of a terminal, which the first call of stop clears.
func ShowClock(w io.Writer, label string) (stop func()) {
	if !isTerminal(w) {
		return func() {}
	}
	var counting sync.WaitGroup
	done := make(chan struct{})
	counting.Go(func() {
		for seconds := 1; ; seconds++ {
			select {
			case <-done:
				fmt.Fprint(w, "\r\x1b[K")
				return
			case <-time.After(time.Second):
				fmt.Fprintf(w, "\r%s, %d s", label, seconds)
			}
		}
	})
	return sync.OnceFunc(func() {
		close(done)
		counting.Wait()
	})
}
