{{- /* Whoever may view or edit a namespace's Deployments may do the same with our resources in it. */}}
{{- /* Only cluster roles can be joined to those, so a namespaced release has roles to bind by hand. */}}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "get, list, watch, create, update, patch, delete, deletecollection" }}
---
apiVersion: rbac.authorization.k8s.io/v1
{{- if $.Values.namespaced }}
kind: Role
{{ include "inflight.metadata" (list $ (printf "%s-%s" $.Release.Name $role)) }}
{{- else }}
kind: ClusterRole
{{ include "inflight.clusterMetadata" (list $ (printf "%s:%s" (include "inflight.clusterName" $) $role)) }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
{{- end }}
rules:
  - apiGroups: [inflight.dev]
    resources: [inferencedeployments, inferencedeployments/scale, inferencegateways, enginepools, enginepools/scale]
    verbs: [{{ $verbs }}]
{{- end }}
