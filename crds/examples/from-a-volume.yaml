# A model folder on a claim, at a count that `kubectl scale` sets.
apiVersion: inflight.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: tuned
spec:
  model:
    name: /weights/tuned
    servedName: tuned
  replicas: 2
  engine:
    volumeMounts:
      - {name: weights, mountPath: /weights, readOnly: true}
    resources:
      limits: {cpu: 4, memory: 8Gi}
  pod:
    nodeSelector:
      kubernetes.io/arch: amd64
    volumes:
      - name: weights
        persistentVolumeClaim: {claimName: weights, readOnly: true}
