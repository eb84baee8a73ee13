# What `make demo` applies: up to four pods, small enough to share two cores.
apiVersion: inflight.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: chat
spec:
  model:
    name: HuggingFaceTB/SmolLM2-135M-Instruct
    servedName: chat
    cache:
      claimName: models
  engine:
    args: [--max-model-len=2048]
    resources:
      requests: {cpu: 100m, memory: 512Mi}
      limits: {cpu: 1, memory: 2Gi}
  autoscaling:
    minReplicas: 1
    maxReplicas: 4
    targetRequests: 2
    scaleDownDelaySeconds: 5 # short, so that the fall can be watched
