# A model behind the gateway of shared-gateway.yaml.
apiVersion: inflight.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: small
spec:
  model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, servedName: small}
  gateway: {name: llm}
  autoscaling: {minReplicas: 0, maxReplicas: 4}
