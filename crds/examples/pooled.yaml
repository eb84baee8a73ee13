# It borrows engines from the pool in pool.yaml, and holds none while it has no requests.
apiVersion: inflight.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: pooled
spec:
  model:
    name: HuggingFaceTB/SmolLM2-135M-Instruct
  pool:
    name: engines
  autoscaling:
    minReplicas: 0
    maxReplicas: 2
