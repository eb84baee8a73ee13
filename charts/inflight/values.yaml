# An unknown value or a wrong type is refused. `make docs` makes the reference from the comments below.
operator:
  # -- One holds a Lease and reconciles. The others take over, and all answer for metrics
  replicas: 2
  image:
    # -- The image of the operator and of the gateways
    repository: inflight-operator
    # -- Empty means the chart's `appVersion`
    tag: ""
    # -- As in a container
    pullPolicy: IfNotPresent
  # -- As in a Pod
  imagePullSecrets: []
  # -- A `RUST_LOG` filter
  logLevel: info,kube_runtime=warn
  # -- As in a container
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}
  # -- Further labels of its pods
  podLabels: {}
  # -- Its pods' annotations
  podAnnotations: {}
  # -- As in a Pod
  priorityClassName: ""
  # -- As in a Pod
  nodeSelector: {}
  # -- As in a Pod
  tolerations: []
  # -- As in a Pod
  affinity: {}

engine:
  image:
    # -- The image of resources that set no `engine.image`
    repository: inflight-engine
    # -- Empty means the chart's `appVersion`
    tag: ""
  vllmImage:
    # -- The same for `runtime: VLLM`
    repository: docker.io/vllm/vllm-openai
    # -- A version of 0.18 or later
    tag: v0.35.0
  # -- `false`: a resource keeps its image until its pods change for another reason. `true`: all move to the chart's at once
  followChartImage: false
  # -- Whether engine pods get `fsGroup: 65532`: `set`, `omit`, or `auto`, which omits it on OpenShift
  fsGroup: auto

crds:
  # -- Whether the release carries the resources' definitions. They are upgraded with it, and stay when it is uninstalled
  install: true

# -- Manage only the release's namespace, with no rights outside it
namespaced: false

# -- Let an idle pod also yield its device to a resource in another namespace
yieldAcrossNamespaces: false

customMetrics:
  # -- Serve `custom.metrics.k8s.io`, for an HPA. A cluster has room for one provider of it
  enabled: false
  # -- Where the API server reaches the pods. The NetworkPolicy follows it. A private GKE cluster opens only 443 and 10250
  port: 10250
  # -- A `kubernetes.io/tls` Secret for `RELEASE-operator.NAMESPACE.svc`. Without one the chart makes a certificate and
  # keeps it over upgrades, which tools that render with `helm template` cannot do
  secretName: ""
  # -- That Secret's CA, in PEM
  caBundle: ""

networkPolicy:
  # -- Limit who may connect to the operator and the models
  enabled: false
  # -- Where resources live. Each gets policies for its engines and gateways
  namespaces: []
  # -- Who may call a model, as a NetworkPolicy's `from`. By default, pods in the model's own namespace
  clients:
    - podSelector: {}
  # -- Who may read metrics and totals, such as Prometheus and KEDA
  observers: []

monitoring:
  # -- PodMonitors for the operator, all models and all shared gateways. They need the Prometheus Operator
  podMonitor: false
  # -- A PrometheusRule with alerts. It needs the Prometheus Operator
  alerts: false
  # -- A ConfigMap with a dashboard, which Grafana's sidecar picks up
  dashboard: false
  # -- Further labels on those objects, for selectors that look for them
  labels: {}
