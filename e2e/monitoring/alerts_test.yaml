# For `promtool test rules`. Resource "ill" has every fault from the start, and "well" only what is ordinary.
rule_files: [../../charts/inflight/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'inflight_pool_missing_engines{namespace="n", pool="full"}', values: 1x20}
      - {series: 'inflight_pool_missing_engines{namespace="n", pool="taking-turns"}', values: 1x9 0 1x9}
      - {series: 'inflight_operator_leader{pod="a"}', values: 1+0x10 0+0x20}
      - {series: 'inflight_operator_leader{pod="b"}', values: 0+0x30}
      - {series: 'inflight_deployment_condition{namespace="n", deployment="ill", type="Ready", reason="Crashed"}', values: 0+0x30}
      - {series: 'inflight_deployment_condition{namespace="n", deployment="well", type="Ready", reason="Suspended"}', values: 0+0x30}
      - {series: 'inflight_deployment_condition{namespace="n", deployment="ill", type="RolledOut", reason="Crashed"}', values: 0+0x30}
      - {series: 'inflight_deployment_condition{namespace="n", deployment="well", type="RolledOut", reason="InProgress"}', values: 0+0x30}
      - {series: 'inflight_deployment_condition{namespace="n", deployment="ill", type="SingleWriter", reason="TwoWriters"}', values: 0+0x30}
      - {series: 'inflight_deployment_condition{namespace="n", deployment="well", type="SingleWriter", reason="OneWriter"}', values: 1+0x30}
      # One dips below the maximum for a moment, and the other only touches it.
      - {series: 'inflight_deployment_condition{namespace="n", deployment="ill", type="ScalingLimited", reason="AtMaximum"}', values: 1+0x17 stale 1+0x11}
      - {series: 'inflight_deployment_condition{namespace="n", deployment="well", type="ScalingLimited", reason="AtMaximum"}', values: _x12 1+0x8}
      - {series: 'inflight_deployment_desired_replicas{namespace="n", deployment="ill"}', values: 4+0x30}
      - {series: 'inflight_deployment_desired_replicas{namespace="n", deployment="well"}', values: 4+0x30}
      - {series: 'inflight_deployment_silent_pods{namespace="n", deployment="ill"}', values: 1+0x30}
      - {series: 'inflight_deployment_silent_pods{namespace="n", deployment="well"}', values: 0+0x17 1+0x2 0+0x9}
      - {series: 'inflight_gateway_failures_total{namespace="n", deployment="ill", reason="queue_full"}', values: 0+5x30}
      - {series: 'inflight_gateway_failures_total{namespace="n", deployment="well", reason="unauthorized"}', values: 0+5x30}
      - {series: 'inflight_gateway_failures_total{namespace="n", deployment="well", reason="stream_broken"}', values: 0+0x18 1+0x11}
    promql_expr_test:
      - eval_time: 3m
        expr: ALERTS{alertstate="firing"}
        exp_samples: []
      - eval_time: 10m
        expr: ALERTS{alertname="InflightNoLeader"}
        exp_samples: []
      - eval_time: 20m
        expr: count by (alertname, deployment) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="InflightNoLeader"}', value: 1}
          - {labels: '{alertname="InflightPoolFull"}', value: 1}
          - {labels: '{alertname="InflightNotReady", deployment="ill"}', value: 1}
          - {labels: '{alertname="InflightRolloutStuck", deployment="ill"}', value: 1}
          - {labels: '{alertname="InflightLoadUnknown", deployment="ill"}', value: 1}
          - {labels: '{alertname="InflightAtMaximum", deployment="ill"}', value: 1}
          - {labels: '{alertname="InflightTwoWriters", deployment="ill"}', value: 1}
          - {labels: '{alertname="InflightRequestsFailing", deployment="ill"}', value: 1}
    alert_rule_test:
      - eval_time: 20m
        alertname: InflightRequestsFailing
        exp_alerts:
          - exp_labels: {namespace: "n", deployment: ill, reason: queue_full, severity: warning}
            exp_annotations: {summary: "n/ill keeps failing requests: queue_full."}
