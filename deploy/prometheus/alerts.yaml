# For a scrape job named "sluice". alerts_test.yaml tests each rule.
groups:
  - name: sluice
    rules:
      - alert: SluiceDown
        expr: up{job="sluice"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Unless another node covers for it, the broker queues its messages, up to its own limit."

      - alert: SluiceAbsent
        expr: absent(sluice_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus sees no node of Sluice. Start one, or mend the scrape configuration."

      - alert: SluiceNodeCovered
        expr: max by (node_id) (sluice_peer{state="covered"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node_id }} is away, and the others cover for it. What it has spooled waits. Start it, or run sluice retire."

      - alert: SluiceNodeNotCovered
        expr: max by (node_id) (sluice_peer{state="away"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Node {{ $labels.node_id }} is away or cut off from the mesh, and messages wait for it. Start it, mend its link, or run sluice retire."

      - alert: SluiceNotReady
        expr: sluice_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has not become ready. Its log says what it waits for."

      - alert: SluiceCannotForward
        expr: sluice_dependency_up{kind=~"broker|mesh|disk"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.kind }} of {{ $labels.instance }} is not well. /api/v1/status gives the cause."

      - alert: SluiceDependencyAway
        expr: sluice_dependency_up{kind=~"store|redis"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.kind }} of {{ $labels.instance }} is not well. Forwarding goes on under the last good policies, if there are any. /api/v1/status gives the cause."

      - alert: SluicePolicyInError
        expr: sluice_policies{status="error"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A policy on {{ $labels.instance }} is in error. Its messages are parked until they fill a quarter of the spool, and then the oldest are lost. Its status_detail says what to mend."

      - alert: SluiceMessagesParked
        expr: sluice_spool_parked_bytes > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Messages are parked on {{ $labels.instance }}. Mend the policy that is in error, or put back the bridge that they came from."

      - alert: SluicePolicyPending
        expr: sluice_policies{status="pending"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A policy on {{ $labels.instance }} is still not in force. Its status_detail says what it waits for."

      - alert: SluiceSpoolFilling
        expr: sluice_spool_bytes / sluice_spool_limit_bytes > 0.8
        labels: {severity: critical}
        annotations:
          summary: "The spool of {{ $labels.instance }} is nearly full, and then acknowledgements stop. Bring the mesh back, or raise spool.max_size."

      # A counter of drops appears with its first one, which increase() alone would miss.
      - alert: SluiceLosingMessages
        expr: |
          increase(sluice_messages_dropped_total{reason=~"no_policy|policy_error|no_identity|too_large|expired|shed|invalid_topic|invalid_payload|name_collision|too_many_topics|refused|unknown_name"}[5m]) > 0
          or
          (sluice_messages_dropped_total{reason=~"no_policy|policy_error|no_identity|too_large|expired|shed|invalid_topic|invalid_payload|name_collision|too_many_topics|refused|unknown_name"} > 0
            unless last_over_time(sluice_messages_dropped_total[1h] offset 5m))
        labels: {severity: warning}
        annotations:
          summary: "Messages of {{ $labels.pattern }} are dropped as {{ $labels.reason }}. The console lists the recent drops."

      # A loss is often found at a start, before the first scrape, so this goes by its time and not by the counter.
      - alert: SluiceBrokerLostMessages
        expr: time() - sluice_broker_last_loss_timestamp_seconds < 600
        labels: {severity: critical}
        annotations:
          summary: "The broker of bridge {{ $labels.bridge }} has lost or reordered messages before Sluice had them ({{ $labels.kind }}). The rows' status_detail says what to set."

      - alert: SluiceROS2OutputFailing
        expr: |
          increase(sluice_ros2_dropped_total{reason!="filtered"}[5m]) > 0
          or
          (sluice_ros2_dropped_total{reason!="filtered"} > 0
            unless last_over_time(sluice_ros2_dropped_total[1h] offset 5m))
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.type }} output of {{ $labels.pattern }} drops messages as {{ $labels.reason }}. Try one with sluice explain."

      # Nodes agree on the stale topics, so their counts are not added up.
      - alert: SluiceTopicStale
        expr: max by (job, namespace, pattern) (sluice_stale_topics) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} topics of {{ $labels.pattern }} have fallen silent. The console's Stale filter names them, and dismisses a device that is gone for good."
