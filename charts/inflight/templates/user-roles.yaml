{{- /* Whoever may view or edit a namespace's Deployments may do the same with its InferenceDeployments. */}}
{{- if not .Values.namespaced }}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "create, update, patch, delete, deletecollection" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "inflight.clusterMetadata" (list $ (printf "%s:%s" (include "inflight.clusterName" $) $role)) }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - apiGroups: [inflight.dev]
    resources: [inferencedeployments, inferencedeployments/scale]
    verbs: [{{ $verbs }}]
{{- end }}
{{- end }}
