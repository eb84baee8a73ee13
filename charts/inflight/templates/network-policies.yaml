{{- define "inflight.sharedGateways" -}}
matchLabels: {app.kubernetes.io/component: gateway}
matchExpressions: [{key: inflight.dev/gateway, operator: Exists}]
{{- end }}

{{- define "inflight.callers" -}}
- namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
  podSelector:
    matchLabels: {{- include "inflight.selector" . | nindent 6 }}
{{- with concat .Values.networkPolicy.clients .Values.networkPolicy.observers }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "inflight.metadata" (list . (include "inflight.name" .)) }}
spec:
  podSelector:
    matchLabels: {{- include "inflight.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # The API server has no address that a selector could name. Callers prove themselves by certificate.
    - ports: [{port: {{ include "inflight.customMetricsPort" . }}}]
    {{- with $policy.observers }}
    - ports: [{port: 8080}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
{{- range .Values.namespaced | ternary (list .Release.Namespace) $policy.namespaces }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "inflight.metadata" (list $ (print $.Release.Name "-models") .) }}
spec:
  podSelector:
    matchExpressions: [{key: inflight.dev/deployment, operator: Exists}]
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8000}, {port: 8001}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: gateway}
            matchExpressions: [{key: inflight.dev/deployment, operator: Exists}]
        - podSelector: {{- include "inflight.sharedGateways" $ | nindent 12 }}
    - ports: [{port: 8000}]
      from: {{- include "inflight.callers" $ | nindent 8 }}
---
# A pool's engines have the label above only while they are lent.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "inflight.metadata" (list $ (print $.Release.Name "-pools") .) }}
spec:
  podSelector:
    matchExpressions: [{key: inflight.dev/pool, operator: Exists}]
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8000}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: gateway}
        {{- include "inflight.callers" $ | nindent 8 }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "inflight.metadata" (list $ (print $.Release.Name "-gateways") .) }}
spec:
  podSelector: {{- include "inflight.sharedGateways" $ | nindent 4 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8001}]
      from:
        - podSelector: {{- include "inflight.sharedGateways" $ | nindent 12 }}
    # The Service of each resource that has joined leads to a port in this range.
    - ports: [{port: 8000}, {port: 24000, endPort: 29999}]
      from: {{- include "inflight.callers" $ | nindent 8 }}
{{- end }}
{{- end }}
