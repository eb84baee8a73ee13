operator:
  image:
    repository: inflight-operator
    # Empty means the chart's appVersion.
    tag: ""
    pullPolicy: IfNotPresent
  imagePullSecrets: []
  # A RUST_LOG filter.
  logLevel: info,kube_runtime=warn
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

engine:
  # For resources that set no engine.image.
  image:
    repository: inflight-engine
    tag: ""
  # false: a running resource keeps its image until its pods change for another reason.
  # true: every upgrade of the image above rolls every resource that uses it.
  followChartImage: false
