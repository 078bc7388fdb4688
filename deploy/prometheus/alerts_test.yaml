# promtool test rules deploy/prometheus/alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a node that is well, and drops only what its policies ask for
    interval: 1m
    input_series:
      - {series: 'up{job="sluice"}', values: 1+0x20}
      - {series: sluice_build_info, values: 1+0x20}
      - {series: sluice_ready, values: 1+0x20}
      - {series: 'sluice_peer{node_id="2", state="running"}', values: 1+0x20}
      - {series: 'sluice_dependency_up{kind="mesh"}', values: 1+0x20}
      - {series: 'sluice_policies{status="error"}', values: 0+0x20}
      - {series: sluice_spool_bytes, values: 70+0x20}
      - {series: sluice_spool_limit_bytes, values: 100+0x20}
      - {series: 'sluice_messages_dropped_total{reason="rate"}', values: 0+9x20}
      - {series: 'sluice_messages_dropped_total{reason="shed"}', values: 4+0x20}
      - {series: 'sluice_ros2_dropped_total{reason="filtered"}', values: 0+9x20}
      - {series: 'sluice_broker_last_loss_timestamp_seconds{kind="queue_full"}', values: 60+0x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 15m, exp_samples: []}

  - name: everything is wrong
    interval: 1m
    input_series:
      - {series: 'up{job="sluice"}', values: 0+0x20}
      - {series: sluice_ready, values: 0+0x20}
      - {series: 'sluice_peer{node_id="2", state="covered"}', values: 1+0x20}
      - {series: 'sluice_peer{node_id="3", state="away"}', values: 1+0x20}
      - {series: 'sluice_dependency_up{kind="mesh"}', values: 0+0x20}
      - {series: 'sluice_dependency_up{kind="redis"}', values: 0+0x20}
      - {series: 'sluice_policies{status="error"}', values: 1+0x20}
      - {series: 'sluice_policies{status="pending"}', values: 1+0x20}
      - {series: sluice_spool_bytes, values: 90+0x20}
      - {series: sluice_spool_parked_bytes, values: 20+0x20}
      - {series: 'sluice_stale_topics{pattern="robots/#", instance="a"}', values: 2+0x20}
      - {series: 'sluice_stale_topics{pattern="robots/#", instance="b"}', values: 2+0x20}
      - {series: 'sluice_stale_topics{pattern="doors/#", instance="a"}', values: 0+0x20}
      - {series: sluice_spool_limit_bytes, values: 100+0x20}
      - {series: 'sluice_messages_dropped_total{reason="shed"}', values: 0+9x20}
      - {series: 'sluice_messages_dropped_total{reason="no_policy"}', values: 0+9x20}
      - {series: 'sluice_messages_dropped_total{reason="too_large"}', values: _x13 1+0x7}
      - {series: 'sluice_ros2_dropped_total{reason="invalid_payload"}', values: 0+9x20}
      - {series: 'sluice_broker_last_loss_timestamp_seconds{kind="session_gone"}', values: _x13 780+0x7}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="SluiceDown"}', value: 1}
          - {labels: '{alertname="SluiceAbsent"}', value: 1}
          - {labels: '{alertname="SluiceNodeCovered"}', value: 1}
          - {labels: '{alertname="SluiceNodeNotCovered"}', value: 1}
          - {labels: '{alertname="SluiceNotReady"}', value: 1}
          - {labels: '{alertname="SluiceCannotForward"}', value: 1}
          - {labels: '{alertname="SluiceDependencyAway"}', value: 1}
          - {labels: '{alertname="SluicePolicyInError"}', value: 1}
          - {labels: '{alertname="SluiceMessagesParked"}', value: 1}
          - {labels: '{alertname="SluicePolicyPending"}', value: 1}
          - {labels: '{alertname="SluiceSpoolFilling"}', value: 1}
          - {labels: '{alertname="SluiceTopicStale"}', value: 1}
          - {labels: '{alertname="SluiceLosingMessages"}', value: 3}
          - {labels: '{alertname="SluiceBrokerLostMessages"}', value: 1}
          - {labels: '{alertname="SluiceROS2OutputFailing"}', value: 1}
