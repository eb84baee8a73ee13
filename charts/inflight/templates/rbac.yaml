apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "inflight.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "inflight.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "inflight.clusterName" . }}
  labels: {{- include "inflight.labels" . | nindent 4 }}
rules:
  - apiGroups: [inflight.dev]
    resources: [inferencedeployments]
    verbs: [list, watch]
  - apiGroups: [inflight.dev]
    resources: [inferencedeployments/status]
    verbs: [patch]
  # What an owner reference with blockOwnerDeletion takes, on clusters that check.
  - apiGroups: [inflight.dev]
    resources: [inferencedeployments/finalizers]
    verbs: [update]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "inflight.clusterName" . }}
  labels: {{- include "inflight.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "inflight.clusterName" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "inflight.name" . }}
    namespace: {{ .Release.Namespace | quote }}
