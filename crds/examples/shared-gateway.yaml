# One endpoint for two teams. The Secret has an entry for each:
#   kubectl create secret generic llm-keys --from-file=search=search-keys.txt --from-file=support=support-keys.txt
apiVersion: inflight.dev/v1alpha1
kind: InferenceGateway
metadata:
  name: llm
spec:
  keysSecretRef: {name: llm-keys}
  teams:
    - {name: search, share: 3, maxRequests: 200, models: [small]}
