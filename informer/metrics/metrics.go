// Package metrics exports an informer factory's status to Prometheus. It is a package of its own so that only its importers
// link Prometheus.
//
// Each name starts with shardwatch_, and each metric's help text describes it. Series are labelled by resource, shard and
// controller, and are removed with their shard, informer or controller. Only shardwatch_workspace_owner has a series for each
// workspace, and only while the replica owns at most 2,000. For several factories, use [NewCollectorForFactories].
//
// The resource "workspaces" stands for [informer.Status.Workspaces]. It has only the series that are labelled by shard.
package metrics

import (
	"errors"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Collector reads the status of one factory, or of several, at each scrape.
type Collector struct {
	factory *informer.Factory
	several []prometheus.Collector
}

// NewCollector returns a collector to pass to a registry's Register.
func NewCollector(factory *informer.Factory) *Collector { return &Collector{factory: factory} }

// NewCollectorForFactories returns one collector for several factories. Each series has its
// factory's name in the label "factory".
func NewCollectorForFactories(factories informer.Factories) *Collector {
	all := make([]prometheus.Collector, 0, len(factories)) // not nil, even for no factories
	for name, f := range factories {
		all = append(all, prometheus.WrapCollectorWith(prometheus.Labels{"factory": printable.String(name)}, NewCollector(f)))
	}
	return &Collector{several: all}
}

var descs []*prometheus.Desc

func describe(name, help string, labels ...string) *prometheus.Desc {
	desc := prometheus.NewDesc("shardwatch_"+name, help, labels, nil)
	descs = append(descs, desc)
	return desc
}

var (
	sourceUp     = describe("source_up", "Whether the source of shards has responded and is not failing.")
	endpoints    = describe("source_endpoints", "Endpoints that the source last named.")
	synced       = describe("synced", "Whether the informer has synced.", "resource")
	handlers     = describe("handlers", "Handlers of the informer.", "resource")
	backlog      = describe("handler_backlog", "Events that wait for the informer's handlers.", "resource")
	state        = describe("shard_state", "1 for the state that the informer is in on the shard, else 0.", "resource", "shard", "state")
	reason       = describe("shard_reason", "1 for the informer's present reason on the shard. Absent while there is none. NotBound is normal.", "resource", "shard", "reason")
	shardInfo    = describe("shard_info", "1, with the name of the shard's Shard object. Absent unless the factory may list those.", "shard", "kcp_name")
	held         = describe("held_deletes", "Cached objects that have left their shard, and may have moved.", "resource")
	objects      = describe("objects", "Objects that the shard holds.", "resource", "shard")
	skipped      = describe("skipped_objects", "Objects on the shard that do not decode or transform, or are past a limit.", "resource", "shard")
	events       = describe("events_total", "Changes received after a snapshot.", "resource", "shard")
	retries      = describe("retries_total", "Attempts that failed or found the resource unserved.", "resource", "shard")
	snapshots    = describe("snapshots_total", "Snapshots completed.", "resource", "shard")
	lastProgress = describe("last_progress_timestamp_seconds",
		"Unix time of the last snapshot, event or bookmark. Absent before the first. A healthy stream can be quiet for minutes.", "resource", "shard")

	cacheBytes = describe("cache_bytes", "An estimate of the heap that the informer's objects take.", "resource")
	resumed    = describe("shard_resumed", "Whether the informer started from the saved cache on the shard. Absent without one.", "resource", "shard")
	savedUp    = describe("saved_cache_up", "Whether the last write of the saved cache worked. Absent without one.")

	reconciles    = describe("reconciles_total", "Reconciles that have ended, by result.", "controller", "result")
	durations     = describe("reconcile_duration_seconds", "How long reconciles took.", "controller")
	queueDepth    = describe("queue_depth", "Keys that wait for a worker.", "controller")
	busyWorkers   = describe("busy_workers", "Workers that are reconciling.", "controller")
	failingKeys   = describe("failing_keys", "Keys whose last reconcile failed, and that are tried again.", "controller")
	terminalKeys  = describe("terminal_keys", "Keys whose last reconcile failed, and that wait for their object to change.", "controller")
	oldestFailure = describe("oldest_failing_key_timestamp_seconds",
		"Unix time since when the oldest failing key has failed. Absent while none does. The status page names the key.", "controller")

	replicas        = describe("replicas", "Running replicas that this one knows of.")
	replicaReason   = describe("replica_reason", "1 for the reason why this replica cannot use the Leases. Absent while nothing is wrong.", "reason")
	ownedWorkspaces = describe("owned_workspaces", "Workspaces that this replica owns.")
	owner           = describe("workspace_owner", "1 for each workspace that this replica owns. Absent while it has more than 2,000.", "workspace", "replica")
	unowned         = describe("unowned_slots", "Slots that have no known owner, by the reason. Absent while all have one.", "reason")
)

var states = []watchlist.State{watchlist.Syncing, watchlist.Synced, watchlist.Unserved, watchlist.Failing, watchlist.Stale}

// Describe implements prometheus.Collector.
func (c *Collector) Describe(out chan<- *prometheus.Desc) {
	if c.several != nil {
		for _, each := range c.several {
			each.Describe(out)
		}
		return
	}
	for _, desc := range descs {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	if c.several != nil {
		for _, each := range c.several {
			each.Collect(out)
		}
		return
	}
	if c.factory == nil {
		out <- prometheus.NewInvalidMetric(sourceUp, errors.New("the collector's factory is nil"))
		return
	}
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	counter := func(desc *prometheus.Desc, value uint64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), labels...)
	}
	status := c.factory.Status()
	gauge(sourceUp, oneIf(status.Source.Answered && status.Source.Err == nil))
	gauge(endpoints, float64(status.Source.Endpoints))
	if status.Replicas != nil {
		collectReplicas(status.Replicas, gauge)
	}
	if status.SavedCache != nil {
		gauge(savedUp, oneIf(status.SavedCache.Err == nil))
	}
	for _, s := range status.Controllers {
		name, total := printable.String(s.Name), uint64(0)
		for result, count := range s.Reconciles {
			counter(reconciles, count, name, result)
			total += count
		}
		out <- prometheus.MustNewConstHistogram(durations, total, s.ReconcileSeconds, s.ReconcileBuckets, name)
		gauge(queueDepth, float64(s.QueueDepth), name)
		gauge(busyWorkers, float64(s.BusyWorkers), name)
		gauge(failingKeys, float64(s.FailingKeys), name)
		gauge(terminalKeys, float64(s.TerminalKeys), name)
		if s.FailingKeys > 0 {
			gauge(oldestFailure, float64(s.StuckKeys[0].Since.UnixMilli())/1000, name)
		}
	}
	for _, r := range status.Resources {
		gauge(cacheBytes, float64(r.CacheBytes), r.Resource)
		gauge(synced, oneIf(r.Synced), r.Resource)
		gauge(handlers, float64(r.Handlers), r.Resource)
		gauge(backlog, float64(r.Backlog), r.Resource)
		gauge(held, float64(r.HeldDeletes), r.Resource)
	}
	named := map[string]string{}
	for _, r := range append(status.Resources, status.Workspaces) {
		for _, s := range r.Shards {
			shard := printable.String(s.Shard) // A label must be valid UTF-8.
			if s.KCPName != "" {
				named[shard] = printable.String(s.KCPName)
			}
			for _, each := range states {
				gauge(state, oneIf(s.State == each), r.Resource, shard, string(each))
			}
			if s.Reason != "" {
				gauge(reason, 1, r.Resource, shard, string(s.Reason))
			}
			if status.SavedCache != nil {
				gauge(resumed, oneIf(s.Resumed), r.Resource, shard)
			}
			gauge(objects, float64(s.Objects), r.Resource, shard)
			gauge(skipped, float64(len(s.Skipped)), r.Resource, shard)
			counter(events, s.Events, r.Resource, shard)
			counter(retries, s.Retries, r.Resource, shard)
			counter(snapshots, s.Snapshots, r.Resource, shard)
			if !s.LastProgress.IsZero() {
				gauge(lastProgress, float64(s.LastProgress.UnixMilli())/1000, r.Resource, shard)
			}
		}
	}
	for shard, name := range named {
		gauge(shardInfo, 1, shard, name)
	}
}

func collectReplicas(status *informer.ReplicaStatus, gauge func(*prometheus.Desc, float64, ...string)) {
	gauge(replicas, float64(len(status.Members)))
	if status.Reason != "" {
		gauge(replicaReason, 1, string(status.Reason))
	}
	var owned []logicalcluster.Name
	slots := map[informer.Reason]int{}
	for _, a := range status.Assignments {
		switch a.Owner {
		case status.Identity:
			owned = append(owned, a.Workspaces...)
		case "":
			slots[a.Reason] += len(a.Slots)
		}
	}
	gauge(ownedWorkspaces, float64(len(owned)))
	for reason, count := range slots {
		gauge(unowned, float64(count), string(reason))
	}
	if len(owned) <= mostWorkspaceSeries {
		for _, name := range owned {
			gauge(owner, 1, printable.String(name.String()), printable.String(status.Identity))
		}
	}
}

// mostWorkspaceSeries keeps a large installation from flooding Prometheus.
const mostWorkspaceSeries = 2000

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
