# A Prometheus that scrapes as the Prometheus Operator would for the chart's PodMonitors.
apiVersion: v1
kind: ServiceAccount
metadata: {name: prometheus}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: prometheus}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{kind: ServiceAccount, name: prometheus, namespace: default}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: prometheus}
data:
  prometheus.yaml: |
    global: {scrape_interval: 1s}
    scrape_configs:
      - job_name: operator
        honor_labels: true
        kubernetes_sd_configs: [{role: pod, selectors: [{role: pod, label: app.kubernetes.io/component=operator}]}]
        relabel_configs:
          - &http {source_labels: [__meta_kubernetes_pod_container_port_name], regex: http, action: keep}
          - &namespace {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
          - &pod {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
      - job_name: models
        kubernetes_sd_configs: [{role: pod, selectors: [{role: pod, label: inflight.dev/deployment=watched}]}]
        relabel_configs:
          - *http
          - *namespace
          - *pod
          - {source_labels: [__meta_kubernetes_pod_label_inflight_dev_deployment], target_label: deployment}
      - job_name: gateways
        kubernetes_sd_configs: [{role: pod, selectors: [{role: pod, label: inflight.dev/gateway=watched-shared}]}]
        relabel_configs:
          - *http
          - *namespace
          - *pod
          - {source_labels: [__meta_kubernetes_pod_label_inflight_dev_gateway], target_label: gateway}
---
apiVersion: v1
kind: Pod
metadata: {name: prometheus, labels: {app: prometheus}}
spec:
  serviceAccountName: prometheus
  containers:
    - name: prometheus
      image: localhost/inflight-engine:dev
      command: [/cache/prometheus, --config.file=/config/prometheus.yaml, --storage.tsdb.path=/tmp/data]
      volumeMounts: [{name: models, mountPath: /cache, readOnly: true}, {name: config, mountPath: /config}]
  volumes:
    - {name: models, persistentVolumeClaim: {claimName: models}}
    - {name: config, configMap: {name: prometheus}}
---
apiVersion: v1
kind: Service
metadata: {name: prometheus}
spec:
  selector: {app: prometheus}
  ports: [{port: 80, targetPort: 9090}]
