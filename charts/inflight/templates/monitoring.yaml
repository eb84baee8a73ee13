{{- define "inflight.monitoringMetadata" -}}
{{ include "inflight.metadata" . }}
{{- with (first .).Values.monitoring.labels }}
{{- toYaml . | nindent 4 }}
{{- end }}
{{- end }}

{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "inflight.monitoringMetadata" (list . (include "inflight.name" .)) }}
spec:
  selector:
    matchLabels: {{- include "inflight.selector" . | nindent 6 }}
  podMetricsEndpoints:
    # Its metrics name each resource's namespace, which must not give way to the operator's own.
    - {port: http, honorLabels: true}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "inflight.monitoringMetadata" (list . (print .Release.Name "-models")) }}
spec:
  namespaceSelector: {any: {{ not .Values.namespaced }}}
  selector:
    matchExpressions: [{key: inflight.dev/deployment, operator: Exists}]
  podMetricsEndpoints:
    - port: http
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_label_inflight_dev_deployment], targetLabel: deployment}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "inflight.monitoringMetadata" (list . (print .Release.Name "-gateways")) }}
spec:
  namespaceSelector: {any: {{ not .Values.namespaced }}}
  selector:
    matchLabels: {app.kubernetes.io/component: gateway}
    matchExpressions: [{key: inflight.dev/gateway, operator: Exists}]
  podMetricsEndpoints:
    # A shared gateway gives its metrics the label deployment itself.
    - port: http
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_label_inflight_dev_gateway], targetLabel: gateway}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "inflight.monitoringMetadata" (list . .Release.Name) }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
{{ include "inflight.monitoringMetadata" (list . (print .Release.Name "-dashboard")) }}
    grafana_dashboard: "1"
data:
  inflight.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
