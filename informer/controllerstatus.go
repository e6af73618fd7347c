package informer

import (
	"bytes"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/shardwatch/shardwatch/internal/leaf/printable"
)

// ControllerStatus is the state of one running controller of package controller.
type ControllerStatus struct {
	// Name is the controller's name. Further controllers with the same name get the suffixes #2, #3 and so on.
	Name    string `json:"name"`
	Workers int    `json:"workers"`
	// QueueDepth counts the keys that wait for a worker.
	QueueDepth  int `json:"queueDepth"`
	BusyWorkers int `json:"busyWorkers"`
	// Reconciles counts the finished reconciles by result: success, requeue, error, postponed, terminal or dropped.
	Reconciles map[string]uint64 `json:"reconciles"`
	// ReconcileSeconds is the sum of their durations. ReconcileBuckets is a histogram: for each
	// number of seconds, it counts the reconciles that took at most that long.
	ReconcileSeconds float64            `json:"reconcileSeconds"`
	ReconcileBuckets map[float64]uint64 `json:"-"`
	// FailingKeys counts the keys whose last reconcile failed and will be retried. TerminalKeys counts the keys that failed and
	// will not be retried.
	FailingKeys  int `json:"failingKeys"`
	TerminalKeys int `json:"terminalKeys"`
	// StuckKeys has up to 20 failing keys, oldest first, and then up to 20 terminal keys.
	StuckKeys []StuckKey `json:"stuckKeys,omitzero"`
}

// StuckKey is a key whose last reconcile failed.
type StuckKey struct {
	Key string `json:"key"`
	// Since is the time of the first of the consecutive failures. Attempts is the number of those failures.
	Since    time.Time `json:"since"`
	Attempts int       `json:"attempts"`
	// Message is the last error's text.
	Message string `json:"message"`
	// Terminal is true if the key is not retried until its object changes.
	Terminal bool `json:"terminal,omitzero"`
}

// controllers has those that are running. It is safe for concurrent use.
type controllers struct {
	mu  sync.Mutex
	all []*func() ControllerStatus
}

func (c *controllers) add(status func() ControllerStatus) (remove func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.all = append(slices.Clip(c.all), &status)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.all = slices.DeleteFunc(slices.Clone(c.all), func(other *func() ControllerStatus) bool { return other == &status })
	}
}

func (c *controllers) statuses() (list []ControllerStatus) {
	c.mu.Lock()
	all := c.all
	c.mu.Unlock()
	for _, of := range all {
		status := (*of)()
		for plain, n := status.Name, 2; slices.ContainsFunc(list, func(other ControllerStatus) bool { return other.Name == status.Name }); n++ {
			status.Name = fmt.Sprintf("%s#%d", plain, n)
		}
		list = append(list, status)
	}
	return list
}

func (s ControllerStatus) writeTable(out *bytes.Buffer) {
	fmt.Fprintf(out, "\nController %s: %d of %d workers busy, %d keys queued, %d failing, %d terminal\n",
		printable.String(s.Name), s.BusyWorkers, s.Workers, s.QueueDepth, s.FailingKeys, s.TerminalKeys)
	if len(s.StuckKeys) == 0 {
		return
	}
	rows := bytes.NewBufferString("STUCK KEY\tFOR\tATTEMPTS\tERROR\n")
	for _, key := range s.StuckKeys {
		message := printable.String(key.Message)
		if key.Terminal {
			message = "not retried: " + message
		}
		fmt.Fprintf(rows, "%s\t%v\t%d\t%s\n", printable.String(key.Key), time.Since(key.Since).Round(time.Second), key.Attempts, message)
	}
	writeColumns(out, rows)
}
