package controller

import (
	"maps"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"

	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
)

// This file keeps some workers free for others. A reconcile cannot be interrupted, so that has to
// happen before those others have work. It has no lock.

const (
	// slowAfter is how long a reconcile may take before its workspace and its shard count as slow. They stay slow until a
	// reconcile there is quick, or slowFor has passed.
	slowAfter = 5 * time.Second
	slowFor   = 10 * time.Minute
)

// job is one item that a worker has.
type job struct {
	workspace logicalcluster.Path
	shard     string
	began     time.Time
}

// load is what the workers are doing.
type load struct {
	workers int
	// shards and workspaces count those that could have work.
	shards, workspaces int

	jobs        map[*job]struct{}
	onShard     map[string]int
	inWorkspace map[logicalcluster.Path]int
	// These have when each was last found slow.
	slowWorkspaces shrink.Map[logicalcluster.Path, time.Time]
	slowShards     map[string]time.Time
	// These count the jobs there, as of the last call of measure.
	inSlowWorkspaces, onSlowShards int
}

func newLoad() *load {
	return &load{jobs: map[*job]struct{}{}, onShard: map[string]int{}, inWorkspace: map[logicalcluster.Path]int{}, slowShards: map[string]time.Time{}}
}

func (l *load) half() int       { return max(l.workers/2, 1) }
func (l *load) allButAFew() int { return max(l.workers-max(l.workers/8, 1), 1) }

// hasOnlyAFewLeft reports whether only the reserved workers are free. Those may be kept for the shards and workspaces that have
// no worker.
func (l *load) hasOnlyAFewLeft() bool { return len(l.jobs) >= l.allButAFew() }

func (l *load) admitsWorkspace(name logicalcluster.Path) bool {
	isFull := l.workspaces > 1 && l.inWorkspace[name] >= l.half()
	othersHaveNone := l.inWorkspace[name] > 0 && l.workspaces > len(l.inWorkspace)
	mustLeaveTheRest := othersHaveNone && l.inSlowWorkspaces > 0 && l.hasOnlyAFewLeft()
	return !isFull && !mustLeaveTheRest
}

func (l *load) admitsLane(lane laneName) bool {
	_, shardIsSlow := l.slowShards[lane.shard]
	shardIsFull := l.shards > 1 && l.onShard[lane.shard] >= l.allButAFew()
	mustLeaveTheRest := l.shards > len(l.onShard) && l.onShard[lane.shard] > 0 && l.hasOnlyAFewLeft()
	slowShardsAreFull := l.shards > len(l.slowShards) && shardIsSlow && l.onSlowShards >= l.allButAFew()
	slowWorkspacesAreFull := l.workspaces > len(l.slowWorkspaces.M) && lane.slow && l.inSlowWorkspaces >= l.half()
	return !shardIsFull && !mustLeaveTheRest && !slowShardsAreFull && !slowWorkspacesAreFull
}

func (l *load) laneOf(workspace logicalcluster.Path, shard string) laneName {
	_, slow := l.slowWorkspaces.M[workspace]
	return laneName{shard, slow}
}

// measure updates the counts, and must be called before admitsWorkspace and admitsLane. It returns the workspaces that have
// just become slow.
func (l *load) measure() (newlySlow []logicalcluster.Path) {
	now := time.Now()
	for j := range l.jobs {
		if now.Sub(j.began) < slowAfter {
			continue
		}
		if !l.laneOf(j.workspace, j.shard).slow {
			newlySlow = append(newlySlow, j.workspace)
		}
		l.markSlow(j, now)
	}
	l.inSlowWorkspaces, l.onSlowShards = 0, 0
	for shard := range l.slowShards {
		l.onSlowShards += l.onShard[shard]
	}
	if len(l.slowWorkspaces.M) > 0 {
		for workspace, jobs := range l.inWorkspace {
			if l.laneOf(workspace, "").slow {
				l.inSlowWorkspaces += jobs
			}
		}
	}
	return newlySlow
}

func (l *load) markSlow(j *job, now time.Time) {
	l.slowWorkspaces.Put(j.workspace, now)
	l.slowShards[j.shard] = now
}

func (l *load) begin(j *job) {
	l.jobs[j] = struct{}{}
	l.onShard[j.shard]++
	l.inWorkspace[j.workspace]++
}

func (l *load) end(j *job) {
	delete(l.jobs, j)
	takeOne(l.onShard, j.shard)
	takeOne(l.inWorkspace, j.workspace)
	if time.Since(j.began) >= slowAfter {
		l.markSlow(j, time.Now())
		return
	}
	l.slowWorkspaces.Delete(j.workspace)
	delete(l.slowShards, j.shard)
}

func takeOne[K comparable](counts map[K]int, key K) {
	counts[key]--
	if counts[key] == 0 {
		delete(counts, key)
	}
}

// forgive returns the workspaces that no longer count as slow.
func (l *load) forgive() (workspaces []logicalcluster.Path) {
	maps.DeleteFunc(l.slowShards, func(_ string, at time.Time) bool { return time.Since(at) > slowFor })
	for workspace := range l.slowWorkspaces.Keys() {
		if time.Since(l.slowWorkspaces.M[workspace]) > slowFor {
			l.slowWorkspaces.Delete(workspace)
			workspaces = append(workspaces, workspace)
		}
	}
	return workspaces
}
