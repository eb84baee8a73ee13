{{- define "inflight.name" -}}
{{ printf "%s-operator" .Release.Name }}
{{- end }}

{{/* Cluster-wide objects carry the namespace, since release names repeat across namespaces. */}}
{{- define "inflight.clusterName" -}}
{{ printf "%s:%s" .Release.Namespace (include "inflight.name" .) }}
{{- end }}

{{- define "inflight.selector" -}}
app.kubernetes.io/name: inflight
app.kubernetes.io/component: operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "inflight.labels" -}}
{{ include "inflight.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes a list: an image's values, and the chart. */}}
{{- define "inflight.image" -}}
{{ (first .).repository }}:{{ (first .).tag | default (last .).AppVersion }}
{{- end }}
