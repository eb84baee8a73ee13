groups:
  - name: inflight
    rules:
      - alert: InflightNoLeader
        expr: absent(inflight_operator_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No operator leads. Models keep serving, but do not scale or wake.
      - alert: InflightNotReady
        expr: max by (namespace, deployment) (inflight_deployment_condition{type="Ready", reason!="Suspended"}) == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.deployment }} does not serve. `kubectl describe idep` says why."
      - alert: InflightRolloutStuck
        expr: max by (namespace, deployment) (inflight_deployment_condition{type="RolledOut", reason!~"InProgress|Suspended"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.deployment }} has pods that cannot start."
      - alert: InflightLoadUnknown
        expr: max by (namespace, deployment) (inflight_deployment_silent_pods) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.deployment }} has pods whose load is unknown, and cannot shrink."
      - alert: InflightAtMaximum
        expr: avg by (namespace, deployment) (sum_over_time(inflight_deployment_condition{reason="AtMaximum"}[15m]))
          / avg by (namespace, deployment) (count_over_time(inflight_deployment_desired_replicas[15m])) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.deployment }} needs more pods than maxReplicas."
      - alert: InflightTwoWriters
        expr: max by (namespace, deployment) (inflight_deployment_condition{type="SingleWriter"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Two things set the replicas of {{ $labels.namespace }}/{{ $labels.deployment }}."
      - alert: InflightRequestsFailing
        expr: sum by (namespace, deployment, reason) (rate(inflight_gateway_failures_total{reason!="unauthorized"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.deployment }} keeps failing requests: {{ $labels.reason }}."
      - alert: InflightPoolFull
        expr: max by (namespace, pool) (inflight_pool_missing_engines) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.namespace }}/{{ $labels.pool }} has fewer engines than its resources need."
