package syncstate

import "slices"

// recentLimit is how many of a stream's events are remembered. A wait for an earlier
// write has to ask the shard.
const recentLimit = 128

// recentEvents has a stream's last events, in no order.
type recentEvents struct {
	events []keyVersion
	oldest int
}

type keyVersion struct{ key, version string }

func (r *recentEvents) add(key, version string) {
	if len(r.events) < recentLimit {
		r.events = append(r.events, keyVersion{key, version})
		return
	}
	r.events[r.oldest], r.oldest = keyVersion{key, version}, (r.oldest+1)%recentLimit
}

func (r *recentEvents) has(key, version string) bool {
	return slices.Contains(r.events, keyVersion{key, version})
}
