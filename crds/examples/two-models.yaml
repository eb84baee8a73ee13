# The second part of `make demo`: two models on two engines. Either may have both.
apiVersion: inflight.dev/v1alpha1
kind: EnginePool
metadata:
  name: engines
spec:
  replicas: 2
  cache:
    claimName: models
  engine:
    args: [--max-model-len=2048]
    resources:
      requests: {cpu: 100m, memory: 1Gi}
      limits: {cpu: 1, memory: 3Gi}
---
apiVersion: inflight.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: smol-135m
spec:
  model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, servedName: chat}
  pool: {name: engines}
  autoscaling: {minReplicas: 0, maxReplicas: 2, targetRequests: 2}
---
apiVersion: inflight.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: smol-360m
spec:
  model: {name: HuggingFaceTB/SmolLM2-360M-Instruct, servedName: chat}
  pool: {name: engines}
  autoscaling: {minReplicas: 0, maxReplicas: 2, targetRequests: 2}
