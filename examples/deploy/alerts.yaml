# Prometheus rules for a controller that exports the metrics of package informer/metrics. For the Prometheus
# Operator, put this under the spec of a PrometheusRule.
#
# A shard's reason can change from one attempt to the next, which would restart the time in "for". So
# the rules drop that label. The replica's status page has the reason, and says what to do.
groups:
  - name: shardwatch
    rules:
      - alert: ShardwatchNotRunning
        # With several controllers, copy this rule for each, and select its job.
        expr: absent(shardwatch_source_up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the controller is running, or Prometheus cannot reach any.
      - alert: ShardwatchCannotFindShards
        expr: shardwatch_source_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The endpoint slice cannot be watched, so new shards are missed. Check that the token is still renewed.
      - alert: ShardwatchCannotWatchShard
        expr: count without (reason, resource) (shardwatch_shard_reason{reason!="NotBound"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Shard {{ $labels.shard }} cannot be watched, so its tenants are not reconciled. Run shardwatch doctor.
      - alert: ShardwatchWorkspacesHaveNoOwner
        expr: sum without (reason) (shardwatch_unowned_slots)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} of 256 slots have no replica, so their workspaces are not reconciled."
      - alert: ShardwatchCannotUseLeases
        expr: count without (reason) (shardwatch_replica_reason)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A replica cannot use its Leases, or another replica has its name.
      - alert: ShardwatchControllerIsStuck
        expr: >-
          shardwatch_queue_depth > 0
          unless sum without (result) (rate(shardwatch_reconciles_total[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Keys are waiting for the controller {{ $labels.controller }}, and no reconcile ends.
      - alert: ShardwatchKeyKeepsFailing
        expr: time() - shardwatch_oldest_failing_key_timestamp_seconds > 900
        labels: {severity: warning}
        annotations:
          summary: A key of the controller {{ $labels.controller }} has failed for over 15 minutes. The status page names it.
      - alert: ShardwatchDeletesAreHeld
        expr: shardwatch_held_deletes > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Deletes of {{ $labels.resource }} are not reconciled, because a shard is down or a move is stuck.
      - alert: ShardwatchObjectsAreSkipped
        expr: shardwatch_skipped_objects > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Objects of {{ $labels.resource }} on shard {{ $labels.shard }} do not decode, or are too large. The status page names them.
      - alert: ShardwatchCannotSaveCache
        expr: shardwatch_saved_cache_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The saved cache cannot be written, so the next start will be slow. Check the volume.
