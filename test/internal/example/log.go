package example

import (
	"bytes"
	"io"
	"os/exec"
	"sync"
)

// Log keeps the standard error of several commands.
type Log struct {
	mu   sync.Mutex
	text []byte
}

// Follow adds a command that has yet to start.
func (l *Log) Follow(cmd *exec.Cmd) { cmd.Stderr = io.MultiWriter(cmd.Stderr, l) }

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text = append(l.text, p...)
	return len(p), nil
}

// Count returns how often a text has been written.
func (l *Log) Count(text string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return bytes.Count(l.text, []byte(text))
}
