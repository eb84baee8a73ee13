# One pod, which downloads the model when it starts.
apiVersion: inflight.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: minimal
spec:
  model:
    name: HuggingFaceTB/SmolLM2-135M-Instruct
