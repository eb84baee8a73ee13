# The clients and the model hub of the cluster tests.
apiVersion: v1
kind: Pod
metadata: {name: outside, labels: {app: outside}}
spec:
  containers:
    - name: outside
      image: localhost/inflight-stand-in:dev
      args: [--model=outside]
      volumeMounts: [{name: models, mountPath: /cache, readOnly: true}]
  volumes: [{name: models, persistentVolumeClaim: {claimName: models}}]
---
apiVersion: v1
kind: Service
metadata: {name: hub}
spec:
  selector: {app: outside}
  ports: [{port: 80, targetPort: 8000}]
