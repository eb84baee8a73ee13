# Scales InferenceDeployment "chat", which must have no `autoscaling` of its own, to 8 requests a pod.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: chat
spec:
  scaleTargetRef: {apiVersion: inflight.dev/v1alpha1, kind: InferenceDeployment, name: chat}
  minReplicas: 1
  maxReplicas: 8
  metrics:
    - type: Object
      object:
        describedObject: {apiVersion: inflight.dev/v1alpha1, kind: InferenceDeployment, name: chat}
        metric: {name: inflight_requests}
        target: {type: AverageValue, averageValue: 8}
