# vLLM as teams deploy it. Try: kubectl inflight convert cli/examples/vllm.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chat
spec:
  replicas: 2
  selector:
    matchLabels: {app: chat}
  template:
    metadata:
      labels: {app: chat}
    spec:
      nodeSelector: {nvidia.com/gpu.present: "true"}
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.30.0
          command: [/bin/sh, -c]
          args:
            - vllm serve Qwen/Qwen3-8B --served-model-name chat --max-model-len 8192 --enforce-eager
          env:
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: hf, key: token}
          ports:
            - containerPort: 8000
          resources:
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: cache, mountPath: /root/.cache/huggingface}
            - {name: shm, mountPath: /dev/shm}
          readinessProbe:
            httpGet: {path: /health, port: 8000}
      volumes:
        - name: cache
          persistentVolumeClaim: {claimName: models}
        - name: shm
          emptyDir: {medium: Memory}
---
apiVersion: v1
kind: Service
metadata:
  name: chat
spec:
  selector: {app: chat}
  ports:
    - {port: 80, targetPort: 8000}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: chat
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: chat}
  maxReplicas: 4
