# Run with: promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: the last replica stops
    interval: 1m
    input_series:
      - {series: 'shardwatch_source_up', values: 1x10 stale}
    alert_rule_test:
      - {alertname: ShardwatchNotRunning, eval_time: 10m}
      - {alertname: ShardwatchNotRunning, eval_time: 14m}
      - alertname: ShardwatchNotRunning
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of the controller is running, or Prometheus cannot reach any.
  - name: a short failure of the source is quiet, and a long one is not
    interval: 1m
    input_series:
      - {series: 'shardwatch_source_up', values: 0x3 1x5 0x20}
    alert_rule_test:
      - {alertname: ShardwatchCannotFindShards, eval_time: 3m}
      - {alertname: ShardwatchCannotFindShards, eval_time: 13m}
      - alertname: ShardwatchCannotFindShards
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The endpoint slice cannot be watched, so new shards are missed. Check that the token is still renewed.
  - name: a shard fails for changing reasons, and another has no binding
    interval: 1m
    input_series:
      - {series: 'shardwatch_shard_reason{shard="a",resource="widgets",reason="Unreachable"}', values: 1x5 stale}
      - {series: 'shardwatch_shard_reason{shard="a",resource="widgets",reason="ServerError"}', values: _ _ _ _ _ _ 1x20}
      - {series: 'shardwatch_shard_reason{shard="b",resource="widgets",reason="NotBound"}', values: 1x30}
    alert_rule_test:
      - {alertname: ShardwatchCannotWatchShard, eval_time: 9m}
      - alertname: ShardwatchCannotWatchShard
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, shard: a}
            exp_annotations:
              summary: Shard a cannot be watched, so its tenants are not reconciled. Run shardwatch doctor.
  - name: a handover is quiet, and lost Leases are not
    interval: 1m
    input_series:
      - {series: 'shardwatch_unowned_slots{reason="Handover"}', values: 128 stale}
      - {series: 'shardwatch_unowned_slots{reason="LeasesUnavailable"}', values: _ _ _ _ _ 256x20}
    alert_rule_test:
      - {alertname: ShardwatchWorkspacesHaveNoOwner, eval_time: 0m}
      - {alertname: ShardwatchWorkspacesHaveNoOwner, eval_time: 6m}
      - alertname: ShardwatchWorkspacesHaveNoOwner
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: 256 of 256 slots have no replica, so their workspaces are not reconciled.
  - name: a replica cannot use its Leases
    interval: 1m
    input_series:
      - {series: 'shardwatch_replica_reason{reason="LeaseConflict"}', values: 1x20}
    alert_rule_test:
      - {alertname: ShardwatchCannotUseLeases, eval_time: 9m}
      - alertname: ShardwatchCannotUseLeases
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A replica cannot use its Leases, or another replica has its name.
  - name: a long queue is quiet while reconciles end
    interval: 1m
    input_series:
      - {series: 'shardwatch_queue_depth{controller="widgets"}', values: 50x60}
      - {series: 'shardwatch_reconciles_total{controller="widgets",result="success"}', values: 0+10x20 200x40}
      - {series: 'shardwatch_queue_depth{controller="idle"}', values: 0x60}
      - {series: 'shardwatch_reconciles_total{controller="idle",result="success"}', values: 7x60}
    alert_rule_test:
      - {alertname: ShardwatchControllerIsStuck, eval_time: 20m}
      - {alertname: ShardwatchControllerIsStuck, eval_time: 30m}
      - alertname: ShardwatchControllerIsStuck
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, controller: widgets}
            exp_annotations:
              summary: Keys are waiting for the controller widgets, and no reconcile ends.
  - name: a key fails from the second minute
    interval: 1m
    input_series:
      - {series: 'shardwatch_oldest_failing_key_timestamp_seconds{controller="widgets"}', values: _ _ 120x30}
    alert_rule_test:
      - {alertname: ShardwatchKeyKeepsFailing, eval_time: 16m}
      - alertname: ShardwatchKeyKeepsFailing
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, controller: widgets}
            exp_annotations:
              summary: A key of the controller widgets has failed for over 15 minutes. The status page names it.
  - name: the deletes of a move are quiet, and those that stay are not
    interval: 1m
    input_series:
      - {series: 'shardwatch_held_deletes{resource="widgets"}', values: 40 0x4 3x30}
    alert_rule_test:
      - {alertname: ShardwatchDeletesAreHeld, eval_time: 1m}
      - {alertname: ShardwatchDeletesAreHeld, eval_time: 19m}
      - alertname: ShardwatchDeletesAreHeld
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, resource: widgets}
            exp_annotations:
              summary: Deletes of widgets are not reconciled, because a shard is down or a move is stuck.
  - name: an object does not decode
    interval: 1m
    input_series:
      - {series: 'shardwatch_skipped_objects{resource="widgets",shard="a"}', values: 1x20}
      - {series: 'shardwatch_skipped_objects{resource="widgets",shard="b"}', values: 0x20}
    alert_rule_test:
      - {alertname: ShardwatchObjectsAreSkipped, eval_time: 14m}
      - alertname: ShardwatchObjectsAreSkipped
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, resource: widgets, shard: a}
            exp_annotations:
              summary: Objects of widgets on shard a do not decode, or are too large. The status page names them.
  - name: the disk is full
    interval: 1m
    input_series:
      - {series: 'shardwatch_saved_cache_up', values: 1x4 0x20}
    alert_rule_test:
      - {alertname: ShardwatchCannotSaveCache, eval_time: 18m}
      - alertname: ShardwatchCannotSaveCache
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The saved cache cannot be written, so the next start will be slow. Check the volume.
