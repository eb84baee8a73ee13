# Scales InferenceDeployment "chat" in namespace "default", which must have no `autoscaling` of its own.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: chat
spec:
  scaleTargetRef: {apiVersion: inflight.dev/v1alpha1, kind: InferenceDeployment, name: chat}
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
    - type: metrics-api
      metadata:
        url: http://inflight-operator.inflight-system.svc:8080/load/default/chat
        valueLocation: requests
        targetValue: "8"
