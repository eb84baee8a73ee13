{{- $name := include "inflight.name" . }}
{{- $kind := .Values.namespaced | ternary "Role" "ClusterRole" }}
{{- $role := .Values.namespaced | ternary $name (include "inflight.clusterName" .) }}
{{- $metadata := include (.Values.namespaced | ternary "inflight.metadata" "inflight.clusterMetadata") (list . $role) -}}
apiVersion: v1
kind: ServiceAccount
{{ include "inflight.metadata" (list . $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ $metadata }}
rules:
  - apiGroups: [inflight.dev]
    resources: [inferencedeployments, inferencegateways, enginepools]
    verbs: [list, watch]
  - apiGroups: [inflight.dev]
    resources: [inferencedeployments/status, inferencegateways/status, enginepools/status]
    verbs: [patch]
  # What an owner reference with blockOwnerDeletion takes, on clusters that check.
  - apiGroups: [inflight.dev]
    resources: [inferencedeployments/finalizers, inferencegateways/finalizers, enginepools/finalizers]
    verbs: [update]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [services, serviceaccounts, configmaps]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
  # For the gateway's one right. Without bind and escalate, the operator can grant nothing that it does not hold.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # Patched for their deletion cost, and to lend a pool's. The pod that tries a change is created and deleted, or joins a ReplicaSet.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [list]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  # Listed for a pod that waits for a node or a volume.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [list, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ $metadata }}
{{ include "inflight.grant" (list . $kind $role) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "inflight.metadata" (list . (print $name "-lease")) }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name | quote }}]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "inflight.metadata" (list . (print $name "-lease")) }}
{{ include "inflight.grant" (list . "Role" (print $name "-lease")) }}
