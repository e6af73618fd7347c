package main

import (
	"fmt"
	"runtime"
	"slices"
	"strconv"
)

// metric names a figure, with its unit. Less is better in each.
type metric string

const (
	wireSize   metric = "wire, B/object"
	cpu        metric = "CPU, µs/object"
	wall       metric = "wall time, s"
	firstRead  metric = "until the first read, s"
	heap       metric = "live heap, B/object"
	peakRSS    metric = "peak RSS, MiB"
	pacedCPU   metric = "CPU at 5,000/s, µs/event"
	burstCPU   metric = "CPU flat out, µs/event"
	p50        metric = "p50 at 5,000/s, µs"
	p99        metric = "p99 at 5,000/s, µs"
	getTime    metric = "Get, µs"
	listTime   metric = "list by cluster, µs"
	spurious   metric = "events"
	heapGrowth metric = "live heap over steady"
	longest    metric = "others' longest delay, ms"
	unitCPU    metric = "CPU, µs/unit"
	unitHeap   metric = "live heap, B/unit"
	absentTime metric = "two absent Gets, µs"
	indexTime  metric = "one workspace's ByIndex, µs"
	idleCPU    metric = "CPU while waiting, % of a core"
	received   metric = "received, B/object"
	readTime   metric = "Get or decode, µs"
	copyTime   metric = "DeepCopy, µs"
	quietP50   metric = "a quiet stream's p50, µs"
	quietP99   metric = "a quiet stream's p99, µs"
	writeP50   metric = "a routed write's p50, µs"
	writeP99   metric = "a routed write's p99, µs"

	lateP50   metric = "a read after its event, p50, µs"
	lateP99   metric = "a read after its event, p99, µs"
	hiddenCPU metric = "CPU, µs/hidden write"

	requests      metric = "requests"
	asks          metric = "requests for one workspace"
	markerSize    metric = "wire, B/binding"
	deleteP50     metric = "a delete's p50, µs"
	deleteP99     metric = "a delete's p99, µs"
	roundTrip     metric = "a round trip's p50, µs"
	inRoundTrips  metric = "a delete's p50, in round trips"
	asksPerDelete metric = "requests for each delete"

	reconciled   metric = "widgets done"
	totalCPU     metric = "CPU, s"
	totalMemory  metric = "heap and stacks, MB"
	unitMemory   metric = "heap and stacks, B/unit"
	reconcileCPU metric = "CPU, µs/changed widget"

	replicaHeap  metric = "largest live heap, MiB"
	replicaBytes metric = "most received, MiB"
	perReconcile metric = "wall time, ms/reconcile"
	unevenness   metric = "a share off the mean, %"

	leaseRequests metric = "requests a second, of all"
	leaseBytes    metric = "KiB received a second, by all"
	stopGap       metric = "after a stop, s"
	crashGap      metric = "after a crash, s"
)

type figures map[metric]float64

// comparison is jobs side by side. The others are measured against the last.
type comparison struct {
	name, title string
	sides       []job
	rows        []row
}

func (c comparison) String() string { return c.name }

type row struct {
	metric metric
	// The target is a least ratio of the last side to the first, or else a most
	// for the first, or neither. secondRatio is for the second of three sides.
	ratio, secondRatio float64
	most               *float64
}

func firstSync(lessCPU, lessHeap float64) []row {
	return []row{{metric: cpu, ratio: lessCPU}, {metric: wall}, {metric: heap, ratio: lessHeap}, {metric: peakRSS}}
}

func comparisons(objects int) []comparison {
	data := dataset{Shards: 4, Workspaces: 1000, Objects: objects}
	large, builtIn := dataset{Shards: 40, Workspaces: 10_000, Objects: 10 * objects, Bulk: true}, data
	builtIn.BuiltIn = true
	versus := func(w work, d dataset) []job {
		return []job{{Client: ours, Work: w, Data: d}, {Client: peer, Work: w, Data: d}}
	}
	base := job{Client: ours, Work: typed, Data: data}
	base.Data.Bulk = true
	return slices.Concat([]comparison{
		{"floor", "Typed, against reading the bytes and dropping them", []job{{Client: ours, Work: steady, Data: data}, {Client: floor, Data: data}}, []row{
			{metric: wireSize}, {metric: cpu}, {metric: wall}, {metric: pacedCPU},
		}},
		{"typed", "First sync, typed", versus(typed, data), append(firstSync(4, 1), row{metric: requests}, row{metric: asks, most: new(0.0)})},
		{"unstructured", "First sync, unstructured", versus(untyped, data), firstSync(4, 1)},
		{"compaction", "First sync, WithCompaction", versus(compacted, data), firstSync(3, 2)},
		{"handlers", "A handler for each workspace", versus(perWorkspace, data), firstSync(25, 0)},
		{"updates", "Steady updates", versus(steady, data), []row{
			{metric: burstCPU, ratio: 4}, {metric: pacedCPU, ratio: 3}, {metric: p50}, {metric: p99, ratio: 1},
		}},
		{"reads", "Reads during writes", versus(reads, data), []row{{metric: getTime, ratio: 1}, {metric: listTime, ratio: 1}}},
		{"builtin", "First sync, ConfigMaps in protobuf", versus(typed, builtIn), firstSync(1, 0)},
		{"snapshot", "A new snapshot of an unchanged shard", versus(resnapshot, data), []row{
			{metric: spurious, most: new(0.0)}, {metric: heapGrowth, most: new(1.2)}, {metric: longest},
		}},
		{"scale", "Ten times the shards, workspaces and objects, against once", []job{{Client: ours, Work: typed, Data: large}, base},
			append(firstSync(1/1.3, 1/1.3), row{metric: requests}, row{metric: asks, most: new(0.0)})},
		besideComparison(data),
		ownWritesComparison(),
		replicasComparison(objects),
	}, providerComparisons(), groupComparisons(), deleteComparisons(), packingComparisons(data, large), growthComparisons())
}

func printHeading(runs, objects int) {
	fmt.Printf("%d objects; medians of %d runs; %s %s/%s, %d CPUs\n", objects, runs, runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
}

func (c comparison) print(results [][]figures, withRatios bool) {
	if last := results[len(results)-1][0]; c.sides[0].Data.Provider && last[reconciled] < float64(c.sides[0].Data.Objects) {
		defer fmt.Printf("  %s has reached its time limit of %v, so its figures are for a part of the work.\n", peerProvider, providerLimit)
		withRatios = false
	}
	fmt.Printf("\n%s\n  %-30s", c.title, "")
	for _, side := range c.sides {
		fmt.Printf(" %21s", side.Client)
	}
	fmt.Println("  ratio")
	for _, r := range c.rows {
		var values []float64
		fmt.Printf("  %-30s", r.metric)
		for _, runs := range results {
			values = append(values, median(runs, r.metric))
			fmt.Printf(" %21s", rounded(values[len(values)-1]))
		}
		last := values[len(values)-1]
		for side, value := range values[:len(values)-1] {
			if withRatios {
				fmt.Print(r.verdict(value, last, [...]float64{r.ratio, r.secondRatio}[side]))
			}
		}
		fmt.Println()
	}
}

// verdict returns the ratio of the last side to a value, and whether that meets its target.
func (r row) verdict(value, last, ratio float64) (text string) {
	if value > 0 {
		text = fmt.Sprintf("  %.2f", last/value)
	}
	met := map[bool]string{true: "met", false: "MISSED"}
	switch {
	case r.most != nil:
		text += fmt.Sprintf(" (at most %g: %s)", *r.most, met[value <= *r.most])
	case ratio > 0:
		text += fmt.Sprintf(" (target %.3g: %s)", ratio, met[last >= ratio*value])
	}
	return text
}

func median(runs []figures, m metric) float64 {
	var values []float64
	for _, run := range runs {
		values = append(values, run[m])
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

func rounded(value float64) string {
	if value >= 100 {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strconv.FormatFloat(value, 'g', 3, 64)
}
