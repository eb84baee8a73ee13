# Engines that load whichever model has requests.
apiVersion: inflight.dev/v1alpha1
kind: EnginePool
metadata:
  name: engines
spec:
  replicas: 2
