{{- if .Values.customMetrics.enabled }}
{{- if .Values.namespaced }}
{{- fail "customMetrics.enabled serves the whole cluster, so it cannot go with namespaced: use KEDA or prometheus-adapter" }}
{{- end }}
{{- $name := include "inflight.name" . }}

{{- /* The HPA asks one version for all metrics, so a provider of any version leaves no room for ours. */}}
{{- range (lookup "apiregistration.k8s.io/v1" "APIService" "" "").items }}
{{- $service := .spec.service | default dict }}
{{- $ours := and (eq (toString $service.name) $name) (eq (toString $service.namespace) $.Release.Namespace) }}
{{- if and (eq (toString .spec.group) "custom.metrics.k8s.io") (not $ours) }}
{{- fail (printf "APIService %s already provides custom metrics, and a cluster has room for one: leave customMetrics.enabled off, and use that provider or KEDA" .metadata.name) }}
{{- end }}
{{- end }}

{{- $authority := .Values.customMetrics.caBundle | b64enc }}
{{- if not .Values.customMetrics.secretName }}
{{- $secret := print $name "-tls" }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $secret).data }}
{{- if not $data }}
{{- $ca := genCA (print $name "-ca") 3650 }}
{{- $certificate := genSignedCert $name nil (list (printf "%s.%s.svc" $name .Release.Namespace)) 3650 $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $certificate.Cert) "tls.key" (b64enc $certificate.Key) }}
{{- end }}
{{- $authority = get $data "ca.crt" }}
apiVersion: v1
kind: Secret
{{ include "inflight.metadata" (list . $secret) }}
type: kubernetes.io/tls
data: {{- toYaml $data | nindent 2 }}
{{- end }}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
{{ include "inflight.clusterMetadata" (list . "v1beta2.custom.metrics.k8s.io") }}
spec:
  group: custom.metrics.k8s.io
  version: v1beta2
  groupPriorityMinimum: 100
  versionPriority: 200
  service:
    name: {{ $name | quote }}
    namespace: {{ .Release.Namespace | quote }}
    port: 443
  caBundle: {{ required "customMetrics.secretName needs customMetrics.caBundle: the PEM of its CA" $authority }}
---
# To ask whether a caller may read a metric.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "inflight.clusterMetadata" (list . (print (include "inflight.clusterName" .) ":auth-delegator")) }}
{{ include "inflight.grant" (list . "ClusterRole" "system:auth-delegator") }}
---
# To learn the front proxy's CA.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "inflight.metadata" (list . (include "inflight.clusterName" .) "kube-system") }}
{{ include "inflight.grant" (list . "Role" "extension-apiserver-authentication-reader") }}
{{- end }}
