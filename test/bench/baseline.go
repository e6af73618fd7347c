package main

import "context"

// markersApart syncs the markers before the first sync of the objects is timed.
const markersApart work = "markers-apart"

// baselineComparisons are with the client of another build of this command, on this one's server.
func baselineComparisons(objects int, program string) []comparison {
	versus := func(w work, d dataset) []job {
		return []job{{Client: "this build", Work: w, Data: d}, {Client: "the baseline", Work: typed, Data: d, Program: program}}
	}
	usual := dataset{Shards: 4, Workspaces: 1000, Objects: objects}
	large := dataset{Shards: 40, Workspaces: 10_000, Objects: 10 * objects, Bulk: true}
	apart := []row{{metric: cpu, ratio: 1 / 1.1}, {metric: requests}, {metric: asks, most: new(0.0)}}
	return []comparison{
		{"baseline", "First sync, against the baseline", versus(typed, usual), firstSync(0, 0)},
		{"baseline-apart", "First sync after the markers, against the baseline", versus(markersApart, usual), apart},
		{"baseline-reads", "Reads with no own write pending, against the baseline", []job{
			{Client: "this build", Work: reads, Data: usual}, {Client: "the baseline", Work: reads, Data: usual, Program: program},
		}, []row{{metric: getTime, ratio: 1 / 1.1}, {metric: listTime}}},
		{"baseline-scale", "The same with ten times the shards, workspaces and objects", versus(markersApart, large), apart},
	}
}

func (r *run) syncMarkers() error {
	if err := r.makeFactory(); err != nil {
		return err
	}
	r.factory.Start(context.Background())
	return until(func() bool { return r.factory.Status().Resources[0].Synced })
}
